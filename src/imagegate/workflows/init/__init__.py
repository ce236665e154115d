"""Starting a release repository."""
