"""`check: modules`."""
