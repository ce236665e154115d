"""`check: imports`."""
