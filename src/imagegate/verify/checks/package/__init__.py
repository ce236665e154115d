"""`check: package`."""
