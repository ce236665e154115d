"""Unpatched copies of patched files: under another search path than the overlays', or in another environment."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from imagegate.image.inspect.probes import folders, locate
from imagegate.verify.checks.files.probes.pinned_file import (
    bytecode_problems,
    difference,
    digest,
    is_pinned_special,
)

# A file of the `files` request, and `name`, which is its path as an import has it, or None if it has none.
File = dict[str, Any]


def import_name(path: str) -> str | None:
    """Returns `demo/core.py` for a path to that module, and None for a file outside packages and site folders."""
    if not os.path.isabs(path):
        return path
    for site in folders.SITE_FOLDERS:
        if f"/{site}/" in path:
            return path.rpartition(f"/{site}/")[2]
    root = os.path.dirname(path)
    while root != "/" and os.path.exists(f"{root}/__init__.py"):
        root = os.path.dirname(root)
    return os.path.relpath(path, root) if root != os.path.dirname(path) else None


def is_in_reach(name: str) -> bool:
    """Returns whether this Python finds the module, or the top-level package, that the file belongs to."""
    top = name.split("/")[0]
    if top == name or locate.rival(name):
        return bool(locate.rival(name)) or os.path.exists(locate.locate(name))
    # Any folder of that name is a namespace package to Python, but holds no copy unless it leads to the file.
    is_regular = any(os.path.exists(f"{folder}/__init__.py") for folder in locate.package_folders(top))
    return is_regular or os.path.exists(locate.locate(name))


def imported_problems(file: File, pinned: Collection[str]) -> Iterator[str]:
    """Yields what is wrong with the copy that this Python imports. `pinned` are copies with pins of their own."""
    located = locate.locate(file["name"])
    if file["sha256"] and (rival := locate.rival(file["name"])):
        yield f"{rival} wins the import"
    elif problem := _unpatched(file, located, pinned):
        yield problem
    elif file["sha256"] and located.endswith(".py") and os.path.isfile(located):
        yield from bytecode_problems(located, Path(located).read_bytes(), is_patched=True)


def in_other_environments(
    files: Sequence[File], pinned: Collection[str], mounts: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yields each folder of another environment that holds an unpatched copy, with its first problem."""
    own = {os.path.realpath(entry) for entry in sys.path}
    if sys.prefix != sys.base_prefix:
        # What a virtual environment borrows is the system's own, where no copy of ours comes first.
        own = {entry for entry in own if not entry.startswith(f"{sys.base_prefix}/lib")}
    for site, names in folders.walk(mounts):
        for folder in _with_editables(site, names) if os.path.basename(site) in folders.SITE_FOLDERS else ():
            for file in files if folder not in own else ():
                copy, top = f"{folder}/{file['name']}", f"{folder}/{file['name'].split('/')[0]}"
                is_held = os.path.exists(copy) or os.path.exists(f"{top}/__init__.py")
                if is_held and (problem := _unpatched(file, copy, pinned)):
                    yield folder, f"{file['path']}: {problem}"
                    break


def _with_editables(site: str, names: Sequence[str]) -> Iterator[str]:
    yield site
    for name in (name for name in names if name.endswith(".pth")):
        with contextlib.suppress(OSError):
            lines = Path(site, name).read_text(encoding="utf-8-sig", errors="replace").splitlines()
            paths = (os.path.join(site, line.strip()) for line in lines if line.strip())
            yield from map(os.path.realpath, filter(os.path.isdir, paths))


def _unpatched(file: File, copy: str, pinned: Collection[str]) -> str | None:
    if os.path.realpath(copy) in pinned:
        return None
    if file["sha256"] is None:
        return f"{copy} exists, which the overlays delete" if os.path.exists(copy) else None
    if is_pinned_special(copy, file["sha256"]):
        return None
    try:
        data = Path(copy).read_bytes()
    except OSError as error:
        return f"{copy} is of another copy of the package, and cannot be read: {error.strerror}"
    is_patched = digest(data) == file["sha256"]
    return None if is_patched else f"{copy} {difference(data, file['sha256'], file['before'])}"
