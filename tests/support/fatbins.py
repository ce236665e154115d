"""Fatbins made by hand, and the real modules of tests/cases to put in them."""

import struct

import lz4.block
import zstandard

from imagegate.binary.cuda import fatbin
from tests.support.workspace import CASES

PTX_CASES = CASES / "ptx"
GOOD_MD5 = "d889ac670815a46e5004eee2f73315c5"
STALE_MD5 = "01d0d13c7bdc6b63141fdffa2b15d95c"
STALE, GOOD = filter(None, (PTX_CASES / "raw_stale_then_good.bin").read_bytes().split(b"\0"))

_PACKERS = {
    "plain": (0, bytes),
    "lz4": (0x2000, lambda data: lz4.block.compress(data, store_size=False)),
    "zstd": (0x8000, zstandard.compress),
}
PACKINGS = tuple(_PACKERS)


def entry(payload, packing="plain", *, ptx=True, arch=80, flags=0, name=b"", unpacked=None):
    flag, pack = _PACKERS[packing]
    payload += b"\0" * ptx
    packed = pack(payload)
    padded, label = (part + bytes(-len(part) % 8) for part in (packed, name))
    sizes = (len(packed), unpacked or len(payload)) if flag else (0, 0)
    fields = (1 if ptx else 2, 0x101, 64 + len(label), len(padded), sizes[0], arch, 64, len(name))
    return struct.pack("<HHIQI8xIIIQ8xQ", *fields, 0x11 | flag | flags, sizes[1]) + label + padded


def fatbin_of(*entries):
    body = b"".join(entries)
    return fatbin.SIGNATURE + struct.pack("<Q", len(body)) + body


def elf_with(section):
    """The least ELF file that has a fatbin section."""
    names = b"\0.nv_fatbin\0"
    header = b"\x7fELF\x02\x01".ljust(0x28, b"\0") + struct.pack("<Q12xHH", 64, 2, 0)
    table = struct.pack("<II16xQQ24x", 0, 3, 192, len(names))
    return header + table + struct.pack("<II16xQQ24x", 1, 1, 192 + len(names), len(section)) + names + section
