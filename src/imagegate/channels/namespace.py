"""A release repository's own corner of the embedded registry, which all of a machine's repositories share."""

import itertools
import re
from pathlib import Path

from imagegate.hashing import sha256
from imagegate.host import storage
from imagegate.registry import embedded

_NAME = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")


def find(root: Path) -> str:
    """Returns the namespace that the folder remembers, so that it can be moved, or else one made from its path.

    A copy of a folder remembers the same name as its original, and is given another.
    """
    words = "-".join(re.findall(r"[a-z0-9]+", root.name.lower()[:30]))
    derived = "-".join(filter(None, [words, sha256(bytes(root.resolve()))[:8]]))
    names = itertools.chain([_remembered(root), derived], (f"{derived}-{n}" for n in itertools.count(2)))
    return next(name for name in names if name and not _is_anothers(name, root))


def claim(root: Path) -> str:
    """Returns the folder's namespace, and records it as the folder's own."""
    name = find(root)
    if _remembered(root) != name:
        storage.write_atomically(root / ".imagegate" / ".gitignore", b"*\n")
        storage.write_atomically(_memory(root), f"{name}\n".encode())
    if _owner(name) != root.resolve():
        storage.write_atomically(_owner_file(name), bytes(root.resolve()))
    return name


def _is_anothers(name: str, root: Path) -> bool:
    owner = _owner(name)
    return owner is not None and owner != root.resolve() and _remembered(owner) == name


def _memory(root: Path) -> Path:
    return root / ".imagegate" / "namespace"


def _remembered(root: Path) -> str | None:
    name = (_read(_memory(root)) or "").strip()
    return name if _NAME.fullmatch(name) else None


def _owner_file(name: str) -> Path:
    return embedded.folder() / "owners" / name


def _owner(name: str) -> Path | None:
    path = _read(_owner_file(name))
    return Path(path).resolve() if path else None


def _read(path: Path) -> str | None:
    try:
        return path.read_text(errors="surrogateescape")
    except (FileNotFoundError, NotADirectoryError):
        return None
