"""An engine's image store: reading layers out of it, loading images into it, and what takes room there."""
