"""The headers of an ELF file: its machine, whether it is whole, and where each address lies in it."""

import os
import struct
from collections.abc import Iterator
from itertools import takewhile
from typing import BinaryIO, NamedTuple

LARGEST_TABLE = 512 << 20

_ET_DYN = 3
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_GNU_STACK = 1, 2, 3, 0x6474E551
_PF_X = 1
_LFS_POINTER = b"version https://git-lfs"


class ElfError(Exception):
    """The file is no whole ELF object. The text completes a sentence that starts with the file's name."""


class Machine(NamedTuple):
    """The processor that an ELF file is for: its `e_machine`, word size and byte order."""

    number: int
    bits: int = 64
    little_endian: bool = True

    @classmethod
    def named(cls, name: str) -> "Machine | None":
        """Returns the machine that the kernel or Docker calls `name`, or None."""
        return MACHINES.get(_OTHER_NAMES.get(name.lower(), name.lower()))

    def __str__(self) -> str:
        known = (name for name, machine in MACHINES.items() if machine == self)
        return next(known, f"{self.bits}-bit ELF machine {self.number}")


MACHINES = {
    "x86_64": Machine(62),
    "aarch64": Machine(183),
    "ppc64le": Machine(21),
    "riscv64": Machine(243),
    "loongarch64": Machine(258),
    "s390x": Machine(22, little_endian=False),
    "i386": Machine(3, 32),
    "arm": Machine(40, 32),
}
_OTHER_NAMES = {
    "amd64": "x86_64",
    "arm64": "aarch64",
    "386": "i386",
    "i686": "i386",
    "loong64": "loongarch64",
}
# Where glibc takes a file with no PT_GNU_STACK to need an executable stack.
_EXECUTABLE_STACK_BY_DEFAULT = {MACHINES[name] for name in ("x86_64", "i386", "arm", "s390x")}


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


class Layout:
    """The segments of an ELF file. Every read is checked against the file's size, so a damaged field is an ElfError."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        identity = file.read(len(_LFS_POINTER))
        self._size = file.seek(0, os.SEEK_END)
        if not identity.startswith(b"\x7fELF"):
            raise ElfError(_what_else(identity))
        bits, byte_order = self._bytes(4, 2)
        if bits not in (1, 2) or byte_order not in (1, 2):
            raise ElfError("is damaged: its header names no word size or byte order")
        self.wide = bits == 2
        self._order = "<" if byte_order == 1 else ">"
        header = "HH12xQQ6xHHHH2x" if self.wide else "HH8xII6xHHHH2x"
        kind, machine, segments_at, sections_at, segment_size, segments, section_size, sections = next(
            self._rows(header, 16, 1)
        )
        self.machine = Machine(machine, 64 if self.wide else 32, byte_order == 1)
        self.position_independent = kind == _ET_DYN
        # The loader needs no sections, but their table ends the file, so any cut takes some of it.
        self._require(sections_at + section_size * sections if sections_at else 0)
        fields = "I4xQQ8xQ16x" if self.wide else "III4xI12x"
        if segments and segment_size != struct.calcsize(self._order + fields):
            raise ElfError("is damaged: its program headers have the wrong size")
        every = [_Segment(*row) for row in self._rows(fields, segments_at, segments)]
        self._loaded = [segment for segment in every if segment.kind == _PT_LOAD]
        self._require(max((segment.offset + segment.size for segment in self._loaded), default=0))
        stacks = [
            flags
            for kind, flags in self._rows("II48x" if self.wide else "I20xI4x", segments_at, segments)
            if kind == _PT_GNU_STACK
        ]
        self.executable_stack = (
            bool(stacks[-1] & _PF_X) if stacks else self.machine in _EXECUTABLE_STACK_BY_DEFAULT
        )
        self.interpreter: str | None = None
        self.dynamic: list[tuple[int, ...]] = []
        for segment in {segment.kind: segment for segment in every}.values():
            if segment.kind == _PT_INTERP:
                path = self._bytes(segment.offset, segment.size).partition(b"\0")[0]
                self.interpreter = path.decode(errors="replace")
            elif segment.kind == _PT_DYNAMIC and segment.size:
                fields, size = ("QQ", 16) if self.wide else ("II", 8)
                entries = self.records(fields, segment.address, segment.size // size)
                self.dynamic = list(takewhile(lambda entry: entry[0], entries))

    def at(self, address: int, size: int) -> bytes:
        """Returns `size` bytes at a virtual address."""
        for segment in self._loaded:
            if segment.address <= address and address + size <= segment.address + segment.size:
                return self._bytes(segment.offset + address - segment.address, size)
        raise ElfError("is damaged: one of its dynamic tables lies outside the file")

    def unpack(self, fields: str, address: int) -> tuple[int, ...]:
        """Returns the record at a virtual address. `fields` is a format of `struct`, without the byte order."""
        return next(self.records(fields, address, 1))

    def records(self, fields: str, address: int, count: int) -> Iterator[tuple[int, ...]]:
        """Returns `count` records that follow one another from a virtual address."""
        record = struct.Struct(self._order + fields)
        return record.iter_unpack(self.at(address, record.size * count))

    def _rows(self, fields: str, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        record = struct.Struct(self._order + fields)
        return record.iter_unpack(self._bytes(offset, record.size * count))

    def _bytes(self, offset: int, size: int) -> bytes:
        self._require(offset + size)
        if size > LARGEST_TABLE:
            raise ElfError(f"has a table past the limit of {LARGEST_TABLE >> 20} MiB")
        self._file.seek(offset)
        data = self._file.read(size)
        if len(data) != size:
            raise ElfError("shrank while it was read")
        return data

    def _require(self, size: int) -> None:
        if size > self._size:
            raise ElfError(f"is truncated: it has {self._size:,} bytes, and its headers describe {size:,}")


def _what_else(start: bytes) -> str:
    if not start:
        return "is empty"
    if start == _LFS_POINTER:
        return "is a Git LFS pointer, not the library; fetch it with `git lfs pull`"
    return f"is not an ELF file: it starts with {start[:12]!r}"
