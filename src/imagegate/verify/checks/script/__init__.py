"""`check: script`."""
