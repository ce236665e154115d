"""Symbolic links and folders as contents, so that they are hashed, pinned and compared as files are.

Probes use this module too, so it imports only the standard library.
"""

import os
from typing import NamedTuple

_LINK = b"[imagegate] a symbolic link to "


class Special(bytes):
    """What is no regular file. Its bytes are a line that describes it, which is also what a diff shows."""


class Link(Special):
    """A symbolic link."""

    @classmethod
    def to(cls, target: str | bytes) -> "Link":
        """Returns the link that leads to `target`."""
        return cls(_LINK + os.fsencode(target) + b"\n")

    @property
    def target(self) -> str:
        """Returns where the link leads, as it is written."""
        return os.fsdecode(self[len(_LINK) : -1])


FOLDER = Special(b"[imagegate] a folder\n")


class Permissions(NamedTuple):
    """A file's permission bits and owner."""

    mode: int
    uid: int
    gid: int


def special_at(path: "str | os.PathLike[str]") -> Special | None:
    """Returns the link or the folder at `path`, and None for anything else."""
    if os.path.islink(path):
        return Link.to(os.readlink(path))
    return FOLDER if os.path.isdir(path) else None
