"""Files for many folders as one tar, which one ADD unpacks into one layer.

The tar names real paths, and no folder that is to stay as it is. So, unlike a tree that is copied onto /,
it replaces no link and resets no folder's owner or mode. Every builder reads it, with or without BuildKit.
"""

import io
import posixpath
import tarfile
from collections.abc import Mapping
from typing import IO

from imagegate.hashing import fingerprint
from imagegate.host import blobs, storage
from imagegate.image.build.context import EARLIEST_TIME, File, content_name
from imagegate.image.inspect.places import Place
from imagegate.overlay.file_types import Link, Special

# A tar of more files is kept in the cache.
_QUICK_TO_PACK = 200
# By absolute path: the file, or None for a new folder, and its owner and group.
_Members = dict[str, tuple[File | None, int, int]]


def archive(placed: Mapping[Place, File | None]) -> tuple[str, File]:
    """Returns a name that follows the content, and a tar of these files and the new folders above them.

    None stands for an empty folder.
    """
    members: _Members = {}
    for place, file in placed.items():
        path = place.path
        members[path] = (file, place.uid, place.gid)
        while (path := posixpath.dirname(path)) != place.existing_folder:
            if path not in members or members[path][0] is None:
                members[path] = (None, place.uid, place.gid)
    described = {path: (file and (file.hash, file.mode), *owner) for path, (file, *owner) in members.items()}
    name = f"{content_name(described)}.tar"
    if len(members) <= _QUICK_TO_PACK and sum(f.size for f in placed.values() if f) <= blobs.HELD_TOGETHER:
        held = io.BytesIO()
        _write(members, held)
        return name, File(held.getvalue())
    record = storage.cache_dir() / "archives" / fingerprint(described)
    if (blob := blobs.cached(storage.read_checked(record, str) or "none")) is None:
        with blobs.draft() as draft:
            with draft.open("wb") as stream:
                _write(members, stream)
            blob = blobs.keep(draft)
        storage.write_checked(record, blob.sha256)
    return name, File.of(blob)


def _write(members: _Members, stream: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar:
        for path, (file, uid, gid) in sorted(members.items()):
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.uid, entry.gid = uid, gid
            if file is None:
                entry.type, entry.mode, entry.mtime = tarfile.DIRTYPE, 0o755, EARLIEST_TIME
                tar.addfile(entry)
            elif isinstance(file.content, Link):
                entry.type, entry.linkname = tarfile.SYMTYPE, file.content.target
                entry.mode, entry.mtime = 0o777, EARLIEST_TIME
                tar.addfile(entry)
            elif isinstance(file.content, Special):
                entry.type, entry.mode, entry.mtime = tarfile.DIRTYPE, file.mode, EARLIEST_TIME
                tar.addfile(entry)
            else:
                entry.size, entry.mode, entry.mtime = file.size, file.mode, file.mtime
                with file.open() as data:
                    tar.addfile(entry, data)
