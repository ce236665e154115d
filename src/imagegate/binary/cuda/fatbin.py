"""NVIDIA's container of device code, as it stands in a file of its own or inside a program.

The layout is not published. A fatbin is a 16-byte header and then entries, each with a header of its own and
a payload that is plain, one lz4 block, or one zstd frame.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from mmap import mmap

import cramjam
import zstandard

Buffer = bytes | mmap

# The magic number 0xBA55ED50, version 1 and the header's size: together too long to stand anywhere by chance.
SIGNATURE = struct.pack("<IHH", 0xBA55ED50, 1, 16)
LARGEST_ENTRY = 1 << 30

_PTX, _LINK_TIME_IR = 1, 8
_HEADER = struct.Struct("<8sQ")
_ENTRY = struct.Struct("<H2xIQI8xIIIQ8xQ")
_LZ4, _ZSTD = 0x2000, 0x8000
_ARCH_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_PIECE = 1 << 20
# A byte of lz4 stands for at most this many.
_LZ4_RATIO = 255


class DamagedError(Exception):
    """The bytes claim to be device code, and are not. The caller knows the file's name."""


@dataclass(frozen=True)
class FatbinEntry:
    """The code for one architecture, which lies from `start` to `end` in the file."""

    kind: int
    arch: str
    # What the compiler called the source, where it said.
    identifier: str
    flags: int
    start: int
    end: int
    unpacked_size: int

    @property
    def is_ptx(self) -> bool:
        """Returns whether it holds PTX."""
        return self.kind == _PTX

    @property
    def is_machine_code(self) -> bool:
        """Returns whether it holds a cubin, or whatever another vendor stores."""
        return self.kind not in (_PTX, _LINK_TIME_IR)

    def pieces(self, data: Buffer) -> Iterator[bytes]:
        """Yields the payload, unpacked bit by bit where its packing allows. Raises DamagedError."""
        if self.unpacked_size > LARGEST_ENTRY:
            raise DamagedError(
                f"the entry at byte {self.start} unpacks to {self.unpacked_size:,} bytes, "
                f"past the limit of {LARGEST_ENTRY >> 30} GiB"
            )
        total = 0
        try:
            for piece in self._unpack(data):
                total += len(piece)
                if total > self.unpacked_size:
                    break
                yield piece
        except (zstandard.ZstdError, cramjam.DecompressionError) as error:
            raise DamagedError(f"the entry at byte {self.start} does not unpack: {error}") from error
        if total != self.unpacked_size:
            raise DamagedError(
                f"the entry at byte {self.start} does not unpack to its stated {self.unpacked_size:,} bytes"
            )

    def _unpack(self, data: Buffer) -> Iterator[bytes]:
        if self.flags & _ZSTD:
            reader = zstandard.ZstdDecompressor().stream_reader(data[self.start : self.end])
            while piece := reader.read(_PIECE):
                yield piece
        elif self.flags & _LZ4:
            # The lz4 package unpacks into a buffer of its own and copies that, which takes twice as long.
            room = bytearray(min(self.unpacked_size, (self.end - self.start) * _LZ4_RATIO))
            size = cramjam.lz4.decompress_block_into(data[self.start : self.end], room, len(room))
            unpacked = memoryview(room)[:size]
            for position in range(0, size, _PIECE):
                yield bytes(unpacked[position : position + _PIECE])
        else:
            for position in range(self.start, self.end, _PIECE):
                yield data[position : min(position + _PIECE, self.end)]


@dataclass(frozen=True)
class Fatbin:
    """The code of one source file, for each architecture that it was compiled for."""

    start: int
    end: int
    entries: tuple[FatbinEntry, ...]


def read_fatbin(data: Buffer, start: int) -> Fatbin:
    """Returns the fatbin whose signature stands at `start`, without looking at its payloads."""
    position = start + _HEADER.size
    if position > len(data) or (end := position + _HEADER.unpack_from(data, start)[1]) > len(data):
        raise DamagedError(f"the fatbin at byte {start} runs past the end of the file")
    entries = []
    while position < end:
        entry, position = _read_entry(data, position, end)
        entries.append(entry)
    return Fatbin(start, end, tuple(entries))


def _read_entry(data: Buffer, start: int, limit: int) -> tuple[FatbinEntry, int]:
    if start + _ENTRY.size > limit:
        raise DamagedError(f"the entry at byte {start} is cut short")
    kind, header, padded, packed, arch, name_at, name_size, flags, unpacked = _ENTRY.unpack_from(data, start)
    payload, is_packed = start + header, flags & (_LZ4 | _ZSTD)
    if header < _ENTRY.size or payload + padded > limit or (is_packed and packed > padded):
        raise DamagedError(f"the sizes of the entry at byte {start} do not fit its fatbin")
    name = data[start + name_at : start + name_at + name_size] if name_at + name_size <= header else b""
    suffix = next((letter for flag, letter in _ARCH_SUFFIXES.items() if flags & flag), "")
    entry = FatbinEntry(
        kind=kind,
        arch=f"sm_{arch}{suffix}",
        identifier=name.decode(errors="replace").strip("\0 "),
        flags=flags,
        start=payload,
        end=payload + (packed if is_packed else padded),
        unpacked_size=unpacked if is_packed else padded,
    )
    return entry, payload + padded
