"""Building: idempotent tasks in a staging folder, then one commit."""
