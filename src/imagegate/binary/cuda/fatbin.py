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


def read_fatbin(data: Buffer, start: int) -> tuple[list[FatbinEntry], int]:
    """Returns the entries of the fatbin whose signature stands at `start`, and its end. No payload is looked at.

    They are the code of one source file, for each architecture that it was compiled for.
    """
    at = start + _HEADER.size
    if at > len(data) or (end := at + _HEADER.unpack_from(data, start)[1]) > len(data):
        raise DamagedError(f"the fatbin at byte {start} runs past the end of the file")
    entries = []
    while at < end:
        if at + _ENTRY.size > end:
            raise DamagedError(f"the entry at byte {at} is cut short")
        kind, header, padded, packed, number, name_at, name_size, flags, size = _ENTRY.unpack_from(data, at)
        if not flags & (_LZ4 | _ZSTD):
            packed = size = padded
        payload = at + header
        if header < _ENTRY.size or payload + padded > end or packed > padded:
            raise DamagedError(f"the sizes of the entry at byte {at} do not fit its fatbin")
        name = data[at + name_at : at + name_at + name_size] if name_at + name_size <= header else b""
        suffix = next((letter for flag, letter in _ARCH_SUFFIXES.items() if flags & flag), "")
        arch, identifier = f"sm_{number}{suffix}", name.decode(errors="replace").strip("\0 ")
        entries.append(FatbinEntry(kind, arch, identifier, flags, payload, payload + packed, size))
        at = payload + padded
    return entries, end
