"""Files that a checkout holds and an image must not."""

import re
from pathlib import PurePath

from imagegate.errors import BadInput

# The specification keeps a pointer under this size.
LONGEST_LFS_POINTER = 1024
_LFS_POINTER = re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n(.+\n)*?oid sha256:")


def is_litter(path: PurePath) -> bool:
    """Returns whether a desktop left this file, or a folder above it, behind."""
    return any(part.startswith("._") or part in (".DS_Store", "__MACOSX", "Thumbs.db") for part in path.parts)


def refuse_lfs_pointer(name: str, start: bytes) -> None:
    """Raises BadInput if `start`, the first bytes of the file `name`, are a Git LFS pointer."""
    if _LFS_POINTER.match(start[:LONGEST_LFS_POINTER]):
        raise BadInput(
            f"{name} is a Git LFS pointer, and not the file that it stands for",
            remedy="Run `git lfs pull`. In GitHub Actions, check out with `lfs: true`.",
        )
