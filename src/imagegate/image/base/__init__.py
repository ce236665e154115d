"""Resolving a base image to a pin, and pulling it or building it from a recipe."""
