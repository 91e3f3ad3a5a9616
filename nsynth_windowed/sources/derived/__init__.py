"""Sources that are made from prepared data, Python objects or a function."""
