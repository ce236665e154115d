"""Cuts the headers and dynamic tables out of large libraries, which are nearly all code.

It goes by the sections, which the loader ignores. So it only guesses what the reader will ask for, and judges nothing.
"""

import base64
import contextlib
import glob
import os
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

_SHT_PROGBITS, _SHT_NOBITS, _SHF_ALLOC = 1, 8, 2
# The path of a program's loader is in a section of plain data.
_SMALL = 4096
# Both well below what a container may hand back.
_MOST_READ, _MOST_SENT = 256 << 20, 24 << 20


def run(request: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of an `Excerpt` by path: for `path`, and the libraries of `least_size` beside it."""
    beside = sorted(glob.glob(glob.escape(os.path.dirname(request["path"])) + "/*.so*"))
    mounts, excerpts, room = _mount_points(), {}, _MOST_SENT
    for path in dict.fromkeys([request["path"], *beside]):
        # What a stage mounts there is not the image's file.
        if os.path.islink(path) or f"{path}/".startswith(mounts):
            continue
        with contextlib.suppress(OSError, ValueError, OverflowError, struct.error):
            if (size := os.path.getsize(path)) < request["least_size"]:
                continue
            with open(path, "rb") as file:
                parts = {start: _packed(file, start, end) for start, end in _joined(_spans(file))}
            if (room := room - sum(map(len, parts.values()))) < 0:
                break
            excerpts[path] = {"size": size, "parts": list(parts.items())}
    return excerpts


def _mount_points() -> tuple[str, ...]:
    with open("/proc/self/mountinfo", "rb") as table:
        escaped = [line.split(b" ")[4] for line in table]
    points = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), each) for each in escaped)
    return tuple(f"{os.fsdecode(point)}/" for point in points if point != b"/")


def _spans(file: BinaryIO) -> Iterator[tuple[int, int]]:
    header = file.read(64)
    if not header.startswith(b"\x7fELF\x02\x01"):
        raise ValueError("no 64-bit, little-endian ELF file")
    segments_at, sections_at, segments, sections = struct.unpack("<32xQQ8xH2xH2x", header)
    yield from ((0, len(header)), (segments_at, segments_at + 56 * segments))
    file.seek(sections_at)
    for kind, flags, start, size in struct.iter_unpack("<4xIQ8xQQ24x", file.read(64 * sections)):
        if flags & _SHF_ALLOC and kind != _SHT_NOBITS and (kind != _SHT_PROGBITS or size <= _SMALL):
            yield start, start + size


def _joined(spans: Iterator[tuple[int, int]]) -> list[list[int]]:
    """One table can run over several sections."""
    joined: list[list[int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1] + _SMALL:
            joined[-1][1] = max(joined[-1][1], end)
        else:
            joined.append([start, end])
    if sum(end - start for start, end in joined) > _MOST_READ:
        raise ValueError("no smaller than the file")
    return joined


def _packed(file: BinaryIO, start: int, end: int) -> str:
    file.seek(start)
    return base64.b64encode(zlib.compress(file.read(end - start), 1)).decode()
