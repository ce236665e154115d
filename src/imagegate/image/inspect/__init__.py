"""Asking an image's own Python where its files and packages are."""
