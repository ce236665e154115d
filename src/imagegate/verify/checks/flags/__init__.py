"""`check: flags`."""
