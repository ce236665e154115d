"""Images as a config and a list of layers, which are written, loaded and pushed with no builder."""
