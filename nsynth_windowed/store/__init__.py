"""The stored format, from the bytes of a record to a folder of datasets. See docs/format.md."""
