"""Commands that work on files alone, and need no image."""
