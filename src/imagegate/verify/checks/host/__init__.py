"""`check: host`."""
