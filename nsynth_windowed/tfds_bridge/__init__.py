"""All that knows TFDS. Only `data_dirs` can be imported without it."""
