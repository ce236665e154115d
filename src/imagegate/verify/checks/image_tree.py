"""An image's files as the static loader sees them, each fetched when it is first asked for."""

import posixpath
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from imagegate.binary.elf import dynamic as elf
from imagegate.binary.elf import layout
from imagegate.binary.elf.dynamic import Elf
from imagegate.binary.elf.excerpt import Excerpt
from imagegate.binary.elf.layout import ElfError
from imagegate.engine.files import FileStat
from imagegate.engine.store.layers import LayerSizes
from imagegate.errors import Unavailable
from imagegate.hashing import fingerprint, sha256_of_file
from imagegate.host import storage
from imagegate.image.inspect.probing import ProbeRun
from imagegate.verify.executors.protocol import Files, Probe

_DEEPEST_PATH = 100
# A smaller file is fetched sooner than a probe starts.
_LARGE = 16 << 20
_EXCERPTS = "imagegate.binary.probes.elf_excerpts"


class _Summary(msgspec.Struct, frozen=True):
    # None if only an excerpt was read.
    sha256: str | None
    # Or else why it is no ELF file.
    elf: Elf | str


class ImageTree:
    """A `FileTree` over an image's files. That protocol says what its methods return."""

    def __init__(
        self,
        files: Files,
        sizes: LayerSizes,
        added: Mapping[str, bytes],
        probe: Callable[[Probe], ProbeRun] | None = None,
    ) -> None:
        """`added` are files by their real paths, to be judged as if the image had them already.

        With `probe`, which runs a probe in the image, only the tables of a large library are fetched.
        """
        self._files, self._sizes, self._added, self._probe = files, sizes, added, probe
        # None for a file that the probe was asked for, and did not cut.
        self._excerpts: dict[str, Excerpt | None] = {}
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
        summary = self._summary(real, whole=False)
        if isinstance(summary.elf, str):
            raise ElfError(summary.elf)
        return summary.elf

    def sha256(self, real: str) -> str:
        """Returns the SHA-256 of the file at this real path."""
        return str(self._summary(real, whole=True).sha256)

    def _summary(self, real: str, whole: bool) -> _Summary:
        if real not in self._summaries or (whole and not self._summaries[real].sha256):
            entry = None if real in self._added else self._entry(real)
            self._summaries[real] = self._remembered(entry, whole) if entry else self._summarised(real)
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

    def _remembered(self, entry: FileStat, whole: bool) -> _Summary:
        """Kept under the layers that decide the file, so that a new overlay does not fetch torch again."""
        key = fingerprint(self._sizes.holding(entry.size), entry.path, entry.size, self._reader)
        kept = storage.cache_dir() / "symbols" / key
        with suppress(FileNotFoundError, msgspec.DecodeError):
            summary = msgspec.msgpack.decode(kept.read_bytes(), type=_Summary)
            if summary.sha256 or not whole:
                return summary
        tables = None if whole else self._from_excerpt(entry)
        summary = _Summary(None, tables) if tables else self._summarised(entry.path)
        storage.write_atomically(kept, msgspec.msgpack.encode(summary))
        return summary

    def _from_excerpt(self, entry: FileStat) -> Elf | None:
        if not self._probe or entry.size < _LARGE:
            return None
        if entry.path not in self._excerpts:
            self._excerpts[entry.path] = None
            request = {"path": entry.path, "least_size": _LARGE}
            # A damaged preload would kill the probe.
            run = self._probe(Probe(_EXCERPTS, request, env={"LD_PRELOAD": ""}))
            with suppress(msgspec.ValidationError):
                self._excerpts |= msgspec.convert(run.answer if run.answered else {}, dict[str, Excerpt])
        excerpt = self._excerpts[entry.path]
        return excerpt.elf() if excerpt and excerpt.size == entry.size else None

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
