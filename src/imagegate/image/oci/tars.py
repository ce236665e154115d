"""Writing a layer whose bytes depend on its files alone: sorted, with fixed times, and with no names of owners."""

import hashlib
import posixpath
import tarfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO

from imagegate.errors import BadInput
from imagegate.hashing import sha256
from imagegate.image import facts
from imagegate.image.oci.layer import Layer, blocks_of

_WHITEOUT = ".wh."
# A layer that is lighter, and has fewer members, is hashed again at each build.
_QUICK_BYTES, _QUICK_MEMBERS = 1 << 20, 200


@dataclass(frozen=True)
class Member:
    """What stands at one path of a layer."""

    # One of tarfile's types.
    type: bytes
    mode: int
    uid: int
    gid: int
    mtime: int
    target: str = ""
    size: int = 0
    # Stands for the content, so that a large layer need not be read to be known again.
    sha256: str = ""
    open: Callable[[], IO[bytes]] | None = None


def whiteout(path: str) -> str:
    """Returns the path of the empty file by which a layer deletes `path`."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, _WHITEOUT + name)


def check_name(path: str) -> None:
    """Raises BadInput for a path that a layer would take for the deletion of another."""
    if f"/{_WHITEOUT}" in f"/{path}":
        raise BadInput(
            f"{path} cannot be in an image, where a name that starts with {_WHITEOUT} deletes a file",
            remedy="Rename it.",
        )


def make_layer(members: Mapping[str, Member]) -> Layer:
    """Returns the layer of these members, which stand by their absolute paths."""
    is_quick = len(members) < _QUICK_MEMBERS and sum(m.size for m in members.values()) < _QUICK_BYTES
    described = (
        (path, m.type, m.mode, m.uid, m.gid, m.mtime, m.target, m.sha256) for path, m in members.items()
    )
    digest = "" if is_quick else f"sha256:{sha256(ascii(sorted(described)).encode())}"
    known = facts.recall(digest, "layer", tuple[str, int]) if digest else None
    if known is None:
        hashed, size = hashlib.sha256(), 0
        for chunk in chunks_of(members):
            hashed.update(chunk)
            size += len(chunk)
        known = f"sha256:{hashed.hexdigest()}", size
        if digest:
            facts.note(digest, "layer", known)
    return Layer(known[0], tar=lambda: chunks_of(members), size=known[1])


def chunks_of(members: Mapping[str, Member]) -> Iterator[bytes]:
    """Yields the tar of these members. tarfile only writes to a file, and a request reads from an iterator."""
    # A hard link must follow its file.
    for path in sorted(members, key=lambda path: (members[path].type == tarfile.LNKTYPE, path)):
        member, entry = members[path], tarfile.TarInfo(path.lstrip("/"))
        entry.type, entry.mode, entry.uid, entry.gid = member.type, member.mode, member.uid, member.gid
        entry.mtime, entry.linkname, entry.size = member.mtime, member.target, member.size
        yield entry.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
        if member.open:
            written = 0
            for block in blocks_of(member.open()):
                written += len(block)
                yield block
            if written != member.size:
                raise BadInput(f"the file for {path} changed during the build", remedy="Build again.")
            yield bytes(-written % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
