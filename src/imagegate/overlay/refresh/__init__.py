"""Carrying diffs and whole files over to a new base, by a three-way merge."""
