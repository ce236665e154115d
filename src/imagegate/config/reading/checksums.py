"""`SHA256SUMS`, in every form that `sha256sum` writes, and how a folder differs from it.

Nothing here raises on bad content: a damaged line is one more problem, and the other lines still count.
"""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from imagegate.config.reading.checkout import is_litter
from imagegate.config.reading.text import decode

MANIFEST = "SHA256SUMS"
LARGEST_MANIFEST = 16 << 20
_MOST_BAD_LINES = 20
_BLANKS = " \t\r\u00a0"

_PLAIN = re.compile(r"(?P<digest>[0-9a-fA-F]{64})[ \t][ *]?(?P<name>.+)", re.DOTALL)
# `sha256sum --tag`, BSD's `sha256` and `openssl dgst`.
_TAGGED = re.compile(r"SHA(?:2-)?256 ?\((?P<name>.+)\) ?= ?(?P<digest>[0-9a-fA-F]{64})", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "\\": "\\"}


@dataclass(frozen=True)
class Difference:
    """One way in which a folder and its checksum file disagree."""

    # The file that it is about; None for a fault of the manifest itself.
    file: str | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}: {self.message}" if self.file else self.message


@dataclass(frozen=True)
class ChecksumFile:
    """The hashes that a `SHA256SUMS` lists, and what is wrong with its other lines."""

    name: str
    # A normalised path below the manifest's folder, to its lower-case SHA-256.
    hashes: Mapping[str, str]
    faults: tuple[str, ...] = ()

    def compare(self, actual: Mapping[str, str]) -> list[Difference]:
        """Returns the manifest's own faults, then each file that is changed, absent or unlisted in `actual`.

        A desktop's litter does not count, whether it is listed or not.
        """
        differences = [Difference(None, fault) for fault in self.faults]
        # A list cannot tell a name that ends in a space from a line that does.
        hashes = dict(self.hashes)
        for file in actual:
            if (trimmed := file.rstrip(_BLANKS)) not in actual and file not in hashes and trimmed in hashes:
                hashes[file] = hashes.pop(trimmed)
        for file in sorted(file for file in {*hashes, *actual} if not is_litter(PurePosixPath(file))):
            listed, found = hashes.get(file), actual.get(file)
            if listed is None:
                differences.append(Difference(file, f"is not listed in {self.name}"))
            elif found is None:
                differences.append(Difference(file, f"is listed in {self.name}, but is not there"))
            elif listed != found:
                both = f"listed {listed[:12]}, found {found[:12]}"
                differences.append(Difference(file, f"differs from {self.name}: {both}"))
        return differences


def parse(data: bytes, name: str = MANIFEST) -> ChecksumFile:
    """Returns the hashes that `data` lists, with a fault for each line that cannot be read."""
    if len(data) > LARGEST_MANIFEST:
        return ChecksumFile(name, {}, (f"{name} is larger than the limit of {LARGEST_MANIFEST >> 20} MiB",))
    text = decode(data, "replace")
    # With --zero, a NUL ends each line, and names hold line breaks as they are.
    lines = text.split("\0") if text.endswith("\0") else [line.rstrip(_BLANKS) for line in text.split("\n")]
    hashes: dict[str, str] = {}
    faults: list[str] = []
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("#"):
            continue
        try:
            file, digest = _entry(line.lstrip(" \t"))
            # `sha256sum * > SHA256SUMS` lists the manifest too, with a hash that cannot stay right.
            if file != posixpath.basename(name) and hashes.setdefault(file, digest) != digest:
                raise ValueError(f"{file!r} is listed twice, with different hashes")
        except ValueError as error:
            faults.append(f"{name}:{number}: {error}")
    if len(faults) > _MOST_BAD_LINES:
        faults[_MOST_BAD_LINES:] = [f"{name}: and {len(faults) - _MOST_BAD_LINES} more bad lines"]
    if not faults and all(is_litter(PurePosixPath(file)) for file in hashes):
        faults.append(f"{name} lists no file")
    return ChecksumFile(name, hashes, tuple(faults))


def load(path: Path) -> ChecksumFile:
    """Returns the manifest at `path`. One that cannot be read lists nothing, and has that as its fault."""
    try:
        with path.open("rb") as file:
            return parse(file.read(LARGEST_MANIFEST + 1), path.name)
    except OSError as error:
        return ChecksumFile(path.name, {}, (f"{path.name} cannot be read: {error.strerror}",))


def _entry(line: str) -> tuple[str, str]:
    # A leading backslash says that the name holds escapes.
    escaped = line.startswith("\\")
    found = _PLAIN.fullmatch(line[escaped:]) or _TAGGED.fullmatch(line[escaped:])
    if not found:
        raise ValueError(f"not a SHA-256 and a file name: {line[:80]!r}")
    name = found["name"]
    if escaped:
        name = re.sub(r"\\([nr\\])", lambda escape: _ESCAPES[escape[1]], name)
    file = posixpath.normpath(name)
    if file.startswith("/") or file.split("/")[0] in (".", "..") or "\0" in file:
        raise ValueError(f"{name[:80]!r} is not a file inside the folder; run sha256sum from within it")
    return file, found["digest"].lower()
