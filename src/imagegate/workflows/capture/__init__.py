"""Editing files in a running image, and keeping the edits as an overlay."""
