"""The paths that an overlay names: in the image, and in its own folder."""

import os
import posixpath
import re
from pathlib import Path, PurePosixPath

from imagegate.config.reading.checkout import is_litter
from imagegate.config.reading.text import shown
from imagegate.errors import BadInput

# Tools keep these beside a team's files. Bytecode could win over its source, and git's folder holds logins.
NEVER_COPIED = frozenset({"__pycache__", ".git"})


def in_image(path: str) -> str:
    """Returns the normal form of a file's path in the image: absolute, or as Python imports it."""
    normal = re.sub("^//", "/", posixpath.normpath(path))
    if ".." in path.split("/") or normal in (".", "/") or re.search(r"[\x00-\x1f\\\ud800-\udfff]", path):
        raise BadInput(
            f"{path!r} is not a file's path inside the image",
            remedy="Write it in UTF-8, as Python imports it (demo/core.py) or from /, "
            "with no '..' and no backslash.",
        )
    return normal


def own_file(folder: Path, name: str) -> Path:
    """Returns the path of a file or folder that exists, and that no link takes out of `folder`."""
    path = folder / name
    if "\0" in name or not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
        raise BadInput(
            f"{name} leads out of {shown(folder)}", remedy="Put the file itself into that folder, not a link."
        )
    if path.is_file() or path.is_dir():
        return path
    if os.path.lexists(path):
        raise BadInput(
            f"{shown(path)} is a link that leads nowhere, a pipe or a device",
            remedy="Put a regular file there, or remove it.",
        )
    raise BadInput(
        f"{shown(path)} does not exist",
        remedy=f"Create it, or correct the path, which starts at {shown(folder)}",
    )


def is_left_behind(path: str) -> bool:
    """Returns whether a desktop, Python or git made this file, which is then no part of a change."""
    return is_litter(PurePosixPath(path)) or not NEVER_COPIED.isdisjoint(path.split("/"))
