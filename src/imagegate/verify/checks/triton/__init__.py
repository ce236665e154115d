"""`check: triton`."""
