"""`check: serving`."""
