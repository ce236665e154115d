"""`check: service`."""
