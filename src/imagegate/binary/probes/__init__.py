"""Readers that also run inside an image, on its standard library alone."""
