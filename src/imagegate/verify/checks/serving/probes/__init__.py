"""The client of a serving stage, which runs under the image's Python."""
