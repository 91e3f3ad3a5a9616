"""One self-contained page for choosing a window and a threshold by eye and ear."""
