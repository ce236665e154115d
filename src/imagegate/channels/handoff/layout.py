"""An OCI image layout in a tar file, written and read a piece at a time. Nothing is ever unpacked.

Its index lists the image alone, so that any tool takes it for an archive of one image. An annotation there
names the signed table of contents, which lists the other blobs.
"""

import hashlib
import io
import os
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec

from imagegate.config.reading.text import shown
from imagegate.errors import Reason, Refused
from imagegate.registry.client import LARGEST_DOCUMENT
from imagegate.registry.manifests import OCI_INDEX, Corrupt, Descriptor, Manifest, ManifestContent

MOST_FILES = 100_000

_INDEX, _MARKER, _MARKER_TEXT = "index.json", "oci-layout", b'{"imageLayoutVersion":"1.0.0"}'
_BLOB = re.compile(r"blobs/sha256/([0-9a-f]{64})")
_CONTENTS = "dev.imagegate.contents"
_END = bytes(2 * tarfile.BLOCKSIZE)
_PIECE = 1 << 20


def index_of(image: Manifest, tag: str, contents: str) -> bytes:
    """Returns the `index.json` of an archive of this image, whose table of contents has that digest."""
    named = msgspec.structs.replace(image.descriptor, annotations={"org.opencontainers.image.ref.name": tag})
    return Manifest.of(
        ManifestContent(
            schema_version=2, media_type=OCI_INDEX, manifests=(named,), annotations={_CONTENTS: contents}
        )
    ).raw


class LayoutWriter:
    """Writes the archive into an open file. It is whole only after `finish`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._add(_MARKER, len(_MARKER_TEXT), [_MARKER_TEXT])

    def add_blob(self, blob: Descriptor, pieces: Iterable[bytes]) -> None:
        """Adds the blob whose bytes these are."""
        self._add(f"blobs/{blob.digest.replace(':', '/')}", blob.size, pieces)

    def finish(self, index: bytes) -> None:
        """Adds the index, and tar's mark of the end with no padding, so that any cut takes some of it."""
        self._add(_INDEX, len(index), [index])
        self._file.write(_END)

    def _add(self, name: str, size: int, pieces: Iterable[bytes]) -> None:
        header = tarfile.TarInfo(name)
        header.size = size
        self._file.write(header.tobuf(tarfile.GNU_FORMAT))
        if sum(map(self._file.write, pieces)) != size:
            raise Corrupt(f"{name} does not have the {size:,} bytes that its manifest gives it")
        self._file.write(bytes(-size % tarfile.BLOCKSIZE))


@dataclass(frozen=True)
class Section:
    """Some bytes of an open file, in pieces. Its length lets requests send Content-Length."""

    descriptor: int
    offset: int
    size: int

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        end = self.offset + self.size
        return (
            os.pread(self.descriptor, min(_PIECE, end - at), at) for at in range(self.offset, end, _PIECE)
        )


class _HeaderReader(io.FileIO):
    def read(self, size: int | None = -1, /) -> bytes:
        # tarfile holds an extended header in memory, however long that claims to be.
        if size is None or not 0 <= size <= _PIECE:
            raise tarfile.ReadError("a header is too long")
        return super().read(size)


class OciLayout:
    """An archive in an open file. Anything that is not as `LayoutWriter` left it raises Refused."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path, self._descriptor = path, file.fileno()
        self._files: dict[str, Section] = {}
        try:
            with (
                _HeaderReader(self._descriptor, closefd=False) as headers,
                tarfile.open(fileobj=headers, mode="r:") as archive,
            ):
                for count, member in enumerate(archive):
                    self._take(member, count)
                end = archive.offset
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
            raise self.damaged(f"it is cut short, compressed, or no tar file ({error})") from error
        # tarfile takes a damaged or missing header for the end.
        if os.pread(self._descriptor, len(_END), end) != _END:
            raise self.damaged("it is cut short, or one of its headers is damaged")

    def damaged(self, problem: str) -> Refused:
        """Returns the refusal of this archive."""
        remedy = "carry the file over again, exactly as `export` wrote it"
        return Refused(
            f"{shown(self._path)} is not imported", [Reason("archive-damaged", None, problem, remedy)]
        )

    def check(self, progress: Callable[[int], None]) -> None:
        """Reads every blob, and raises unless each has the digest that it is named by."""
        if self._small(_MARKER) != _MARKER_TEXT:
            raise self.damaged(f"its {_MARKER} has been changed")
        done = 0
        for name, section in self._files.items():
            if found := _BLOB.fullmatch(name):
                digest = hashlib.sha256()
                for piece in section:
                    digest.update(piece)
                    progress(done := done + len(piece))
                if digest.hexdigest() != found[1]:
                    raise self.damaged(f"the blob sha256:{found[1]} has other content")

    @property
    def index(self) -> bytes:
        """The bytes of `index.json`."""
        return self._small(_INDEX)

    @property
    def contents_digest(self) -> str:
        """The digest of the table of contents."""
        try:
            annotations = Manifest.parse(self.index, _INDEX).content.annotations or {}
        except Corrupt as error:
            raise self.damaged(error.problem) from error
        if _CONTENTS not in annotations:
            raise self.damaged("it has no table of contents, so `export` did not write it")
        return annotations[_CONTENTS]

    def section(self, blob: Descriptor) -> Section | None:
        """Returns the blob's bytes, or None if the archive does not hold them."""
        section = self._files.get(f"blobs/{blob.digest.replace(':', '/')}")
        if section is not None and section.size != blob.size:
            raise self.damaged(f"the blob {blob.digest} has {section.size:,} bytes, and not {blob.size:,}")
        return section

    def document(self, digest: str) -> bytes:
        """Returns a blob that is small enough to hold."""
        name = f"blobs/{digest.replace(':', '/')}"
        data = self._small(name)
        if f"sha256:{hashlib.sha256(data).hexdigest()}" != digest:
            raise self.damaged(f"the blob {digest} has other content")
        return data

    def manifest(self, digest: str) -> Manifest:
        """Returns the manifest of this digest."""
        try:
            return Manifest.parse(self.document(digest), digest)
        except Corrupt as error:
            raise self.damaged(error.problem) from error

    def _small(self, name: str) -> bytes:
        if (section := self._files.get(name)) is None:
            raise self.damaged(f"it lacks {name[:100]}")
        if section.size > LARGEST_DOCUMENT:
            raise self.damaged(f"{name} is past the limit of {LARGEST_DOCUMENT >> 20} MiB")
        return b"".join(section)

    def _take(self, member: tarfile.TarInfo, count: int) -> None:
        name = member.name.removeprefix("./")
        if count >= MOST_FILES:
            raise self.damaged(f"it is past the limit of {MOST_FILES:,} files")
        if not 0 <= member.size <= os.fstat(self._descriptor).st_size - member.offset_data:
            raise self.damaged(f"it is cut short, in {name[:100]!r}")
        if member.isdir() and name in (".", "blobs", "blobs/sha256"):
            return
        is_plain = member.isreg() and not member.issparse()
        if not is_plain or name in self._files or not (name in (_INDEX, _MARKER) or _BLOB.fullmatch(name)):
            raise self.damaged(
                f"it holds {name[:100]!r}, which is no file of an OCI layout, or is there twice"
            )
        padding = -member.size % tarfile.BLOCKSIZE
        if any(os.pread(self._descriptor, padding, member.offset_data + member.size)):
            raise self.damaged(f"the bytes after {name} have been changed")
        self._files[name] = Section(self._descriptor, member.offset_data, member.size)
