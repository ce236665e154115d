"""Reading an ELF file of which only some parts are at hand."""

import io
import os
import zlib

import msgspec

from imagegate.binary.elf import dynamic
from imagegate.binary.elf.dynamic import Elf
from imagegate.binary.elf.layout import LARGEST_TABLE, ElfError


class Excerpt(msgspec.Struct, frozen=True):
    """Parts of a file, as `probes.elf_excerpts` cuts them."""

    size: int
    # Each one's offset, and its compressed bytes.
    parts: list[tuple[int, bytes]]

    def elf(self) -> Elf | None:
        """Returns just what the whole file would give, or None if only the whole file can tell."""
        try:
            with _Sparse(self) as file:
                return dynamic.read_file(file)
        except (ElfError, zlib.error):
            return None


class _Sparse(io.BytesIO):
    """A read that no part covers raises ElfError, so a gap is never taken for zeros."""

    def __init__(self, excerpt: Excerpt) -> None:
        super().__init__()
        self._size = excerpt.size
        self._parts = [
            (at, zlib.decompressobj().decompress(data, LARGEST_TABLE)) for at, data in excerpt.parts
        ]

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return super().seek(self._size + offset) if whence == os.SEEK_END else super().seek(offset, whence)

    def read(self, size: int | None = None, /) -> bytes:
        start = self.tell()
        end = self.seek(self._size if size is None else start + size)
        for at, data in self._parts:
            if at <= start and end <= at + len(data):
                return data[start - at : end - at]
        raise ElfError("is not all at hand")
