"""Rendering, parsing and writing Dockerfiles."""
