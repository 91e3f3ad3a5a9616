"""Decoding audio files, and converting their samples."""
