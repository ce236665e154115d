"""Searching the symbols that libraries export."""

import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass

from imagegate.binary.elf.demangle import demangle
from imagegate.binary.elf.dynamic import Elf


@dataclass(frozen=True)
class Export:
    """A symbol that a library exports."""

    path: str
    # Demangled.
    name: str
    mangled: str


def exports_of(libraries: Mapping[str, Elf]) -> list[Export]:
    """Returns the exports of each library, sorted by their demangled names."""
    readable = demangle(name for library in libraries.values() for name in library.exports)
    return [
        Export(path, readable[name], name)
        for path, library in libraries.items()
        for name in sorted(library.exports, key=readable.__getitem__)
    ]


def matching(exports: list[Export], pattern: str) -> list[Export]:
    """Returns the exports that hold `pattern`: as plain text, as a regular expression, or else as a shell pattern."""
    try:
        search = re.compile(pattern).search
    except re.error:
        search = re.compile(fnmatch.translate(pattern)).match
    return [each for each in exports if pattern in each.name or pattern == each.mangled or search(each.name)]
