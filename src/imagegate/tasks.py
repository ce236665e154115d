"""`namespace` is the Invoke collection of all commands, for a release repository's `tasks.py`."""

from imagegate.cli.namespace import namespace

__all__ = ["namespace"]
