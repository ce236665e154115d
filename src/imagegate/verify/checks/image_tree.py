"""An image's files as the static loader sees them, each fetched when it is first asked for."""

import posixpath
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import msgspec

from imagegate.binary.elf import dynamic as elf
from imagegate.binary.elf import layout
from imagegate.binary.elf.dynamic import Elf
from imagegate.binary.elf.layout import ElfError
from imagegate.engine.files import FileStat
from imagegate.engine.layers import LayerSizes
from imagegate.errors import Unavailable
from imagegate.hashing import fingerprint, sha256_of_file
from imagegate.host import storage
from imagegate.verify.executors.protocol import Files

_DEEPEST_PATH = 100


class _Summary(msgspec.Struct, frozen=True):
    sha256: str
    # Or else why it is no ELF file.
    elf: Elf | str


class ImageTree:
    """A `FileTree` over an image's files. That protocol says what its methods return."""

    def __init__(self, files: Files, sizes: LayerSizes, added: Mapping[str, bytes]) -> None:
        """`added` are files by their real paths, to be judged as if the image had them already."""
        self._files, self._sizes, self._added = files, sizes, added
        self._entries: dict[str, FileStat | None] = {}
        self._summaries: dict[str, _Summary] = {}

    def real_file(self, path: str) -> str | None:
        if (plain := posixpath.normpath(path)) in self._added:
            return plain
        entry = self._entry(path) if path.count("/") < _DEEPEST_PATH else None
        return entry.path if entry and entry.is_file else None

    def read(self, real: str) -> bytes:
        return self._added[real] if real in self._added else self._files.read(real) or b""

    def elf(self, real: str) -> Elf:
        summary = self._summary(real)
        if isinstance(summary.elf, str):
            raise ElfError(summary.elf)
        return summary.elf

    def sha256(self, real: str) -> str:
        """Returns the SHA-256 of the file at this real path."""
        return self._summary(real).sha256

    def _summary(self, real: str) -> _Summary:
        if real not in self._summaries:
            entry = None if real in self._added else self._entry(real)
            self._summaries[real] = self._remembered(entry) if entry else self._summarised(real)
        return self._summaries[real]

    def _entry(self, path: str) -> FileStat | None:
        """Folder by folder: the engine names no real path, and a folder that is absent is asked for once."""
        parent, name = posixpath.split(path.rstrip("/"))
        if not name:
            return FileStat("/", 0, 0, is_file=False, is_directory=True)
        folder = self._entry(parent)
        if folder is None or not folder.is_directory:
            return None
        if name in (".", ".."):
            return folder if name == "." else self._entry(posixpath.dirname(folder.path))
        direct = posixpath.join(folder.path, name)
        if direct not in self._entries:
            # None meanwhile, so that a circle of links ends.
            self._entries[direct] = None
            entry = self._files.stat(direct)
            self._entries[direct] = entry if not entry or entry.path == direct else self._entry(entry.path)
        return self._entries[direct]

    def _remembered(self, entry: FileStat) -> _Summary:
        """Kept under the layers that decide the file, so that a new overlay does not fetch torch again."""
        key = fingerprint(self._sizes.holding(entry.size), entry.path, entry.size, self._reader)
        kept = storage.cache_dir() / "symbols" / key
        try:
            return msgspec.msgpack.decode(kept.read_bytes(), type=_Summary)
        except (FileNotFoundError, msgspec.DecodeError):
            summary = self._summarised(entry.path)
        storage.write_atomically(kept, msgspec.msgpack.encode(summary))
        return summary

    def _summarised(self, real: str) -> _Summary:
        with storage.scratch_directory() as folder:
            copy = folder / "library"
            if real in self._added:
                copy.write_bytes(self._added[real])
            elif not self._files.download(real, copy):
                raise Unavailable(
                    f"the engine lists {real}, and did not send it", remedy="Run the command again."
                )
            digest = sha256_of_file(copy)
            try:
                return _Summary(digest, elf.read(copy))
            except ElfError as error:
                return _Summary(digest, str(error))

    @cached_property
    def _reader(self) -> list[str]:
        return [sha256_of_file(Path(str(module.__file__))) for module in (elf, layout)]
