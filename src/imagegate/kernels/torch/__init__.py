"""Kernels with `binding: torch`, which are extension modules for the image's own torch and Python."""
