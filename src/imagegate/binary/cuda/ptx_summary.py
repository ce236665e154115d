"""What `ptx` lists of each module. A library can hold a gigabyte of PTX, so none is kept."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec
import stringzilla

from imagegate.binary.cuda import ptx
from imagegate.binary.cuda.fatbin import DamagedError
from imagegate.binary.cuda.ptx_scan import DeviceCode

# Each may hold a whole lz4 entry, and the largest of vLLM's is 34 MB.
_MOST_THREADS = 4
_SHORTEST_MD5 = 6
_NAME = re.compile(rb"\s+([\w$%]+)")


class ModuleSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The size, hashes and contents of one module, as `ptx --json` prints them."""

    name: str
    arch: str
    kind: str
    form: str
    bytes: int
    md5: str
    # Empty if it was not asked for.
    sha256: str
    # The rest is of PTX alone.
    version: str | None = None
    lines: int = 0
    entries: tuple[str, ...] = ()
    counts: dict[str, int] = {}


def summarize_all(
    codes: Sequence[DeviceCode], counted: Sequence[str], with_sha256: bool = True
) -> list[ModuleSummary]:
    """Returns a summary of each module, in order.

    Hashing and unpacking release the GIL, so threads share the work. The largest go first, so that they end
    together.
    """
    order = sorted(range(len(codes)), key=lambda index: -codes[index].size)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
        summaries = threads.map(lambda index: summarize(codes[index], counted, with_sha256), order)
        return [summary for _, summary in sorted(zip(order, summaries, strict=True))]


def summarize(code: DeviceCode, counted: Sequence[str] = (), with_sha256: bool = True) -> ModuleSummary:
    """Returns a module's summary, with how often each token of `counted` stands in it."""
    md5, sha256 = hashlib.md5(usedforsecurity=False), hashlib.sha256()
    size = lines = 0

    def hashed() -> Iterator[bytes]:
        nonlocal size, lines
        piece = b"\n"
        for piece in filter(None, code.pieces()):
            md5.update(piece)
            if with_sha256:
                sha256.update(piece)
            size += len(piece)
            lines += stringzilla.count(piece, b"\n")
            yield piece
        lines += not piece.endswith(b"\n")

    needles = {token: " ".join(token.split()).encode() for token in counted if code.is_ptx}
    counts = dict.fromkeys(needles, 0)
    entries: list[str] = []
    version = None
    for piece, start, end in _whole_lines(hashed(), code):
        version = version or ptx.version(piece[start:end])
        entries += _entries(piece, start, end)
        for token, needle in needles.items():
            counts[token] += stringzilla.count(piece, needle, start, end)
    if code.is_ptx and not version:
        raise DamagedError(f"the {code.arch} PTX of the fatbin at byte {code.group} has no .version")
    return ModuleSummary(
        name=code.label or (entries[0] if entries else "unnamed"),
        arch=code.arch,
        kind="ptx" if code.is_ptx else "machine-code",
        form=code.form,
        bytes=size,
        md5=md5.hexdigest(),
        sha256=sha256.hexdigest() if with_sha256 else "",
        version=version and "{}.{}".format(*version),
        lines=lines if code.is_ptx else 0,
        entries=tuple(entries),
        counts=counts,
    )


def is_named(summary: ModuleSummary, selector: str) -> bool:
    """Returns whether `selector` is its name, an entry's name or the start of its md5, with an optional `@ARCH`."""
    name, _, arch = selector.partition("@")
    by_md5 = len(name) >= _SHORTEST_MD5 and summary.md5.startswith(name)
    by_name = name.lower() in ("", summary.name.lower()) or name in summary.entries
    return (by_md5 or by_name) and arch in ("", summary.arch)


def _whole_lines(pieces: Iterable[bytes], code: DeviceCode) -> Iterator[tuple[bytes, int, int]]:
    """Stretches of PTX with no comments, single spaces and no line cut in two."""
    if code.form != "fatbin":
        text = b"\n".join(ptx.lines(b"".join(pieces)))
        yield text, 0, len(text)
        return
    # A fatbin's PTX is like that already, so only the lines that span two pieces are copied.
    unfinished: list[bytes] = []
    for piece in pieces:
        if not code.is_ptx:
            continue
        if first := piece.find(b"\n") + 1:
            seam, last = b"".join([*unfinished, piece[:first]]), piece.rfind(b"\n") + 1
            yield seam, 0, len(seam)
            yield piece, first, last
            unfinished = [piece[last:]]
        else:
            unfinished.append(piece)
    rest = b"".join(unfinished)
    yield rest, 0, len(rest)


def _entries(piece: bytes, position: int, end: int) -> Iterator[str]:
    while position < end and (position := stringzilla.find(piece, b".entry", position, end)) >= 0:
        position += len(b".entry")
        if name := _NAME.match(piece, position, end):
            yield name[1].decode()
