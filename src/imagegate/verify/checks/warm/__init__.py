"""`check: warm`."""
