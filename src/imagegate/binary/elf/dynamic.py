"""What the dynamic loader reads of an ELF file.

Like the loader, this follows the program headers, since a stripped file may have no sections. It reads the
dynamic tables and nothing else, with `struct`: pyelftools takes seconds over the symbols of libtorch_cpu.so.
"""

import io
import struct
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from imagegate.binary.elf.layout import ElfError, Layout, Machine

MOST_SYMBOLS = 4_000_000
# Symbols may share the bytes of a name, so the file's size does not bound this.
MOST_NAME_BYTES = 512 << 20
MOST_VERSIONS = 0x7FFF

_DF_1_NODEFLIB, _DF_1_NOOPEN, _DF_1_PIE = 0x800, 0x40, 0x8000000
_VER_FLG_BASE, _VER_FLG_WEAK = 1, 2
_STB_LOCAL, _STB_WEAK = 0, 2
_STV_INTERNAL, _STV_HIDDEN = 1, 2
_SHN_UNDEF = 0
_NOT_DEFAULT = 0x8000
_FIRST_VERSION = 2


class _Tag(IntEnum):
    NEEDED = 1
    PLTRELSZ = 2
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    SONAME = 14
    RPATH = 15
    REL = 17
    RELSZ = 18
    PLTREL = 20
    JMPREL = 23
    RUNPATH = 29
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    FLAGS_1 = 0x6FFFFFFB
    VERDEF = 0x6FFFFFFC
    VERNEED = 0x6FFFFFFE


class ImportedSymbol(NamedTuple):
    """A symbol's name and version."""

    name: str
    # Empty where any version will do.
    version: str


class VersionNeed(NamedTuple):
    """A symbol version that a library must define, such as GLIBC_2.34."""

    library: str
    version: str
    weak: bool


class Elf(msgspec.Struct, frozen=True, kw_only=True):
    """What an ELF file needs from other libraries, and what it offers them."""

    machine: Machine
    # False for a program, even a position-independent one: dlopen refuses those.
    shared: bool
    refuses_dlopen: bool = False
    executable_stack: bool = False
    interpreter: str | None = None
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: str | None = None
    runpath: str | None = None
    skips_default_folders: bool = False
    versions_needed: tuple[VersionNeed, ...] = ()
    versions_defined: frozenset[str] = frozenset()
    # The undefined symbols that must be bound: not weak, and used by a relocation.
    imports: tuple[ImportedSymbol, ...] = ()
    # A name to its default version, which is empty if it has none.
    exports: dict[str, str] = {}
    # Definitions that are kept for older binaries.
    older_exports: frozenset[ImportedSymbol] = frozenset()

    def provides(self, symbol: ImportedSymbol) -> bool:
        """Returns whether the loader could bind the symbol to this file."""
        version = self.exports.get(symbol.name)
        if version is not None and (not version or not symbol.version or version == symbol.version):
            return True
        return symbol in self.older_exports


def read(path: Path) -> Elf:
    """Returns the dynamic tables of the file at `path`. Raises ElfError."""
    try:
        with path.open("rb") as file:
            return read_file(file)
    except OSError as error:
        raise ElfError(f"cannot be read: {error.strerror}") from error


def parse(data: bytes) -> Elf:
    """Returns the dynamic tables of an ELF file in memory. Raises ElfError."""
    return read_file(io.BytesIO(data))


def read_file(file: BinaryIO) -> Elf:
    """Returns the dynamic tables of an open ELF file. Raises ElfError."""
    layout = Layout(file)
    if not layout.dynamic:
        return Elf(machine=layout.machine, shared=False)
    tables = _Tables(layout)
    flags = tables.tags.get(_Tag.FLAGS_1, 0)
    needs, definitions = dict(tables.version_needs()), dict(tables.version_definitions())
    versions = {**{index: need.version for index, need in needs.items()}, **definitions}
    imports, exports, older_exports = tables.symbols(versions)
    return Elf(
        machine=layout.machine,
        shared=layout.position_independent and not flags & _DF_1_PIE,
        refuses_dlopen=bool(flags & _DF_1_NOOPEN),
        executable_stack=layout.executable_stack,
        interpreter=layout.interpreter,
        soname=tables.text_of(_Tag.SONAME),
        needed=tuple(tables.text(value) for tag, value in layout.dynamic if tag == _Tag.NEEDED),
        rpath=tables.text_of(_Tag.RPATH),
        runpath=tables.text_of(_Tag.RUNPATH),
        skips_default_folders=bool(flags & _DF_1_NODEFLIB),
        versions_needed=tuple(needs.values()),
        versions_defined=frozenset(definitions.values()),
        imports=tuple(imports),
        exports=exports,
        older_exports=frozenset(older_exports),
    )


class _Tables:
    """The tables that the dynamic section points to."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.tags = {entry[0]: entry[1] for entry in layout.dynamic}
        if not {_Tag.STRTAB, _Tag.STRSZ, _Tag.SYMTAB} <= self.tags.keys():
            raise ElfError("is damaged: its dynamic section names no symbol table")
        self._strings = layout.at(self.tags[_Tag.STRTAB], self.tags[_Tag.STRSZ])
        self._name_bytes = 0

    def text(self, offset: int) -> str:
        end = self._strings.find(b"\0", offset) if offset < len(self._strings) else -1
        if end < 0:
            raise ElfError("is damaged: a name lies outside its string table")
        self._name_bytes += end - offset
        if self._name_bytes > MOST_NAME_BYTES:
            raise ElfError(f"is past the limit of {MOST_NAME_BYTES >> 20} MiB of symbol names")
        return self._strings[offset:end].decode(errors="replace")

    def text_of(self, tag: _Tag) -> str | None:
        return self.text(self.tags[tag]) if tag in self.tags else None

    def version_needs(self) -> Iterator[tuple[int, VersionNeed]]:
        seen = 0
        for address, (library, first) in self._chain(self.tags.get(_Tag.VERNEED), "4xIII"):
            for _, (flags, index, name) in self._chain(address + first, "4xHHII"):
                if (seen := seen + 1) > MOST_VERSIONS:
                    raise ElfError("is damaged: its list of symbol versions does not end")
                weak = bool(flags & _VER_FLG_WEAK)
                yield index & ~_NOT_DEFAULT, VersionNeed(self.text(library), self.text(name), weak)

    def version_definitions(self) -> Iterator[tuple[int, str]]:
        for address, (flags, index, names) in self._chain(self.tags.get(_Tag.VERDEF), "2xHH6xII"):
            # The base entry names the file itself.
            if not flags & _VER_FLG_BASE:
                yield index, self.text(*self._layout.unpack("I", address + names))

    def _chain(self, address: int | None, fields: str) -> Iterator[tuple[int, list[int]]]:
        """Records whose last field is the distance to the next, or 0."""
        if address is None:
            return
        for _ in range(MOST_VERSIONS):
            *values, step = self._layout.unpack(fields, address)
            yield address, values
            if not step:
                return
            address += step
        raise ElfError("is damaged: its list of symbol versions does not end")

    def symbols(
        self, versions: dict[int, str]
    ) -> tuple[list[ImportedSymbol], dict[str, str], set[ImportedSymbol]]:
        layout, used = self._layout, self._relocated_symbols()
        count = max(self._hashed_symbols(), max(used, default=0) + 1)
        if count > MOST_SYMBOLS:
            raise ElfError(f"is past the limit of {MOST_SYMBOLS:,} symbols")
        rows = layout.records("IBBH16x" if layout.wide else "I8xBBH", self.tags[_Tag.SYMTAB], count)
        versioned = _Tag.VERSYM in self.tags
        marks = layout.unpack(f"{count}H", self.tags[_Tag.VERSYM]) if versioned else (1,) * count
        imports, exports, older = [], {}, set()
        for number, ((name, info, other, section), mark) in enumerate(zip(rows, marks, strict=True)):
            if info >> 4 == _STB_LOCAL or other & 3 in (_STV_INTERNAL, _STV_HIDDEN):
                continue
            version = versions.get(mark & ~_NOT_DEFAULT, "")
            if section == _SHN_UNDEF:
                if info >> 4 != _STB_WEAK and number in used:
                    imports.append(ImportedSymbol(self.text(name), version))
            elif not mark & _NOT_DEFAULT:
                exports[self.text(name)] = version
            else:
                older.add(ImportedSymbol(self.text(name), version))
                # glibc binds a reference that has no version to a library's first one, even if it is old.
                if mark & ~_NOT_DEFAULT == _FIRST_VERSION:
                    older.add(ImportedSymbol(self.text(name), ""))
        return imports, exports, older

    def _relocated_symbols(self) -> set[int]:
        layout, tags = self._layout, self.tags
        used: set[int] = set()
        for table, size, addends in (
            (_Tag.RELA, _Tag.RELASZ, True),
            (_Tag.REL, _Tag.RELSZ, False),
            (_Tag.JMPREL, _Tag.PLTRELSZ, tags.get(_Tag.PLTREL) == _Tag.RELA),
        ):
            if table in tags and tags.get(size):
                offset, info, shift = ("8x", "Q", 32) if layout.wide else ("4x", "I", 8)
                fields = offset + info + (offset if addends else "")
                rows = layout.records(fields, tags[table], tags[size] // struct.calcsize(f"={fields}"))
                used.update(value >> shift for (value,) in set(rows))
        return used

    def _hashed_symbols(self) -> int:
        """No field counts the symbols: the table ends where its last hash chain does."""
        layout = self._layout
        if _Tag.GNU_HASH not in self.tags:
            return layout.unpack("II", self.tags[_Tag.HASH])[1] if _Tag.HASH in self.tags else 0
        buckets, first, filter_words, _ = layout.unpack("IIII", self.tags[_Tag.GNU_HASH])
        address = self.tags[_Tag.GNU_HASH] + 16 + filter_words * (8 if layout.wide else 4)
        last = max((start for (start,) in layout.records("I", address, buckets)), default=0)
        if last < first:
            return first
        chains = address + 4 * (buckets - first)
        while last < MOST_SYMBOLS and not layout.unpack("I", chains + 4 * last)[0] & 1:
            last += 1
        return last + 1
