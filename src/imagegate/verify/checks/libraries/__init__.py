"""`check: libraries`."""
