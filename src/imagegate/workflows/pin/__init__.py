"""Making and checking pins, and previewing a move to another base."""
