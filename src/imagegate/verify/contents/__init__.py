"""Searching what a variant added to its base, for secrets and for size."""
