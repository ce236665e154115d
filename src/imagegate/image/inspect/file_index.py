"""Locating files with no engine, in a list of all that an image holds.

It gives what the probe `survey` would, and only for the usual case: a package that stands once, with no link in it
and no rival for an import. Anything else is left to the probe.
"""

import io
import posixpath
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from imagegate.errors import Unavailable
from imagegate.host import blobs
from imagegate.host.blobs import Blob
from imagegate.image import facts
from imagegate.image.inspect.places import Located, Locations, Place
from imagegate.image.oci.image import OciImage
from imagegate.image.oci.layer import StoredBlob
from imagegate.image.oci.streaming import read_files
from imagegate.overlay.file_types import Permissions

_MOST_LINKS = 40


class _Entry(NamedTuple):
    mode: int
    uid: int
    gid: int
    size: int
    target: str


class _Unusual(Exception):
    """Only the image's own Python can say."""


class FileIndex(msgspec.Struct, frozen=True):
    """An image's files, and how its Python looks for modules."""

    search_path: tuple[str, ...]
    site_packages: str
    suffixes: tuple[str, ...]
    # Whether a name that is not listed may be found all the same, as that of an editable install is.
    finds_elsewhere: bool
    moves_bytecode: bool
    # Each top-level name, with its folders if it is a package, and else its file.
    names: dict[str, tuple[tuple[str, ...], str]]
    # By real path.
    folders: dict[str, dict[str, _Entry]]

    def locate(self, path: str) -> Located:
        """Returns where the file is or would go, without its hash."""
        spelled, has_package = self._spelled(path)
        real, name = self._real(spelled), posixpath.basename(path)
        if real != posixpath.join(self._real(posixpath.dirname(spelled)), name):
            raise _Unusual
        if not posixpath.isabs(path):
            top = path.partition("/")[0]
            copies = (
                f"{entry}/{path}" for entry in self.search_path if self._entry(self._real(f"{entry}/{top}"))
            )
            own = posixpath.join(self._real(spelled.removesuffix(path)), path)
            if not spelled.endswith(f"/{path}") or {own, *map(self._real, copies)} != {real}:
                raise _Unusual
        folder, stem = posixpath.dirname(real), self._module(name)
        if stem and any(self._entry(f"{folder}/{stem}{s}") for s in ("", *self.suffixes) if stem + s != name):
            raise _Unusual
        existing = next(str(each) for each in PurePosixPath(real).parents if self._is_folder(str(each)))
        file = entry if (entry := self._entry(real)) and stat.S_ISREG(entry.mode) else None
        owner = file or self._entry(existing) or _Entry(0, 0, 0, 0, "")
        mode, bytecode = stat.S_IMODE(file.mode) if file else None, tuple(sorted(self._bytecode(real)))
        place = Place(real, existing, owner.uid, owner.gid, mode, self._is_folder(real), None, bytecode)
        return Located((place,), has_package, None)

    def folders_above(self, place: Place) -> Iterator[tuple[str, Permissions]]:
        """Yields /etc, and the folders that exist above the file and its bytecode."""
        for path in ("/etc/file", place.path, *place.bytecode):
            for folder in map(str, PurePosixPath(path).parents[:-1]):
                if (entry := self._entry(folder)) and stat.S_ISDIR(entry.mode):
                    yield folder, Permissions(stat.S_IMODE(entry.mode), entry.uid, entry.gid)

    def size_of(self, real: str) -> int:
        """Returns the size of a regular file."""
        return self.folders[posixpath.dirname(real)][posixpath.basename(real)].size

    def _spelled(self, path: str) -> tuple[str, bool]:
        """The absolute path, and whether its package exists."""
        if posixpath.isabs(path):
            return path, True
        top, _, rest = path.partition("/")
        name = top if rest else self._module(top) or ""
        if name in self.names:
            folders, file = self.names[name]
            if rest and len(folders) == 1:
                return f"{folders[0]}/{rest}", True
            if not rest and posixpath.basename(file) == top:
                return file, True
            raise _Unusual
        if name.isidentifier() and self.finds_elsewhere:
            raise _Unusual
        holders = [entry for entry in self.search_path if self._entry(self._real(f"{entry}/{top}"))]
        if holders and rest and not self._is_folder(self._real(f"{holders[0]}/{top}")):
            raise _Unusual
        return posixpath.join(holders[0] if holders else self.site_packages, path), bool(holders or not rest)

    def _module(self, name: str) -> str | None:
        stems = (
            name.removesuffix(s) for s in sorted(self.suffixes, key=len, reverse=True) if name.endswith(s)
        )
        return next(filter(str.isidentifier, stems), None)

    def _bytecode(self, real: str) -> Iterator[str]:
        if not real.endswith(".py"):
            return
        if self.moves_bytecode:
            raise _Unusual
        folder, name = posixpath.split(real)
        cache = self._real(f"{folder}/__pycache__")
        for file in self._listing(cache):
            if file.startswith(name[:-2]) and file[len(name) - 2 :].endswith(".pyc"):
                yield self._real(f"{cache}/{file}")
        if self._entry(legacy := self._real(f"{real}c")):
            yield legacy

    def _real(self, path: str) -> str:
        real, waiting, links = "/", path.split("/")[::-1], 0
        while waiting:
            entry = self._entry(step := posixpath.normpath(posixpath.join(real, waiting.pop())))
            if not (entry and entry.target):
                real = step
            elif (links := links + 1) > _MOST_LINKS:
                raise _Unusual
            else:
                real = "/" if entry.target.startswith("/") else real
                waiting += entry.target.split("/")[::-1]
        return real

    def _entry(self, real: str) -> _Entry | None:
        folder, name = posixpath.split(real)
        return self._listing(folder).get(name) if name else None

    def _listing(self, real: str) -> dict[str, _Entry]:
        if real not in self.folders and self._is_folder(real):
            raise _Unusual
        return self.folders.get(real, {})

    def _is_folder(self, real: str) -> bool:
        return real == "/" or bool((entry := self._entry(real)) and stat.S_ISDIR(entry.mode))


def locate(image: OciImage, stored: Blob, paths: Collection[str]) -> Locations | None:
    """Returns where these files lie, or None if one is unusual. Those that exist are streamed, for their hashes."""
    index = msgspec.json.decode(stored.path.read_bytes(), type=FileIndex)
    try:
        files = {path: index.locate(path) for path in paths}
        folders = dict(pair for found in files.values() for pair in index.folders_above(found.places[0]))
    except _Unusual:
        return None
    existing = {path: found.places[0] for path, found in files.items() if found.places[0].mode is not None}
    read = read_files(image, {place.path for place in existing.values()}) if existing else {}
    for path, place in existing.items():
        # An engine mounts some files, such as /etc/hosts, so the index has another's size for them.
        if place.path not in read or read[place.path].size != index.size_of(place.path):
            return None
        files[path] = replace(files[path], places=(replace(place, sha256=read[place.path].sha256),))
    return Locations(files, folders) if paths else None


def note(image: OciImage, name: str, answer: object) -> Blob:
    """Keeps the probe's answer as a blob of the cache, and its digest as the image's fact of this name."""
    blob = blobs.of_stream(io.BytesIO(msgspec.json.encode(answer, order="sorted")))
    facts.note(image.summary.id, name, f"sha256:{blob.sha256}")
    return blob


def recall(image: OciImage, name: str) -> Blob | None:
    """Returns the index that the image's fact of this name stands for, from the cache or from a registry."""
    digest = facts.recall(image.summary.id, name, str) or ""
    if (
        digest
        and not blobs.cached(digest.removeprefix("sha256:"))
        and (stored := StoredBlob.last_seen(digest))
    ):
        with suppress(Unavailable):
            blobs.of_stream(io.BytesIO(b"".join(stored.chunks())))
    return blobs.cached(digest.removeprefix("sha256:")) if digest else None
