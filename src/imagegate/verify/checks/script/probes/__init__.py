"""The helpers of this check's probe. They run inside the image: standard library only."""
