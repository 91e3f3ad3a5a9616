"""`nw.windows`: selections of windows and their batches. Nothing here builds or downloads."""
