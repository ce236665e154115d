"""Reading, applying and writing unified diffs."""
