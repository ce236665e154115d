"""From what a check found to a stage's verdict."""
