"""Which windows exist, and in what order. Array code that knows nothing of files or TFDS."""
