"""Reading the files that users write: YAML, requirements and checksums."""
