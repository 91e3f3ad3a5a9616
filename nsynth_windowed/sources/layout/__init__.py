"""How a folder of files gives recordings their labels and splits."""
