"""Installing wheels into an image that has no pip and no network."""
