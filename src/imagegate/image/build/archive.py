"""Files for many folders as one tar, which one ADD unpacks into one layer.

The tar names real paths, and no folder that the image has already. So, unlike a tree that is copied onto /,
it replaces no link and resets no folder's owner or mode. Every builder reads it, with or without BuildKit.
"""

import io
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from imagegate.hashing import fingerprint
from imagegate.host import blobs
from imagegate.image.build.context import File

_EARLIEST_TIME = 1_000_000_000


@dataclass(frozen=True)
class Member:
    # None for a new folder.
    file: File | None
    uid: int
    gid: int


def size_of(file: File) -> int:
    """Returns how many bytes the file has."""
    return file.content.stat().st_size if isinstance(file.content, Path) else len(file.content)


def archive(members: Mapping[str, Member]) -> tuple[str, File]:
    """Returns a name that follows the content, and the tar of these members, given by their absolute paths."""
    described = {path: (m.file and (m.file.hash, m.file.mode), m.uid, m.gid) for path, m in members.items()}
    name = f"{fingerprint(described)[:12]}.tar"
    if sum(size_of(member.file) for member in members.values() if member.file) <= blobs.HELD_TOGETHER:
        held = io.BytesIO()
        _write(members, held)
        return name, File(held.getvalue())
    with blobs.draft() as path:
        with path.open("wb") as stream:
            _write(members, stream)
        return name, File(blobs.keep(path).path)


def _write(members: Mapping[str, Member], stream: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar:
        for path, member in sorted(members.items()):
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.uid, entry.gid, entry.mtime = member.uid, member.gid, _EARLIEST_TIME
            if (file := member.file) is None:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(entry)
                continue
            # Python takes bytecode for current if its source has the same size and time.
            entry.size, entry.mode, entry.mtime = (
                size_of(file),
                file.mode,
                entry.mtime + int(file.hash[:7], 16),
            )
            with (
                file.content.open("rb")
                if isinstance(file.content, Path)
                else io.BytesIO(file.content) as data
            ):
                tar.addfile(entry, data)
