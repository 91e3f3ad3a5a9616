"""What is done with prepared folders: push, pull, remove, verify and info."""
