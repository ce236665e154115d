"""`check: files`."""
