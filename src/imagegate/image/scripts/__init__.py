"""Running the scripts of `run` edits in an image, and turning what they change into steps."""
