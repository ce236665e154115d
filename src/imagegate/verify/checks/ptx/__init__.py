"""`check: ptx`."""
