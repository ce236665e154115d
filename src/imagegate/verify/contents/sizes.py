"""Adding up files into the things that a person would name: a package, a cache, a folder or one large file."""

import re
from collections import Counter

import msgspec

_PACKAGE_OR_CACHE = re.compile(
    r".*?/(?:site-packages|dist-packages|node_modules|\.cache|var/cache|var/lib)/[^/]+/"
)
_FOLDER = re.compile(r"/(?:[^/]+/){1,3}")
_LARGE_FILE = 1_000_000


class Addition(msgspec.Struct, frozen=True):
    """Something that a variant added to its base. A folder's path ends in a slash."""

    path: str
    bytes: int


class Tally:
    """The sizes of files, by the thing that each belongs to."""

    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        self._largest_member: dict[str, tuple[int, str]] = {}

    def add(self, path: str, size: int) -> None:
        """Counts a file, or a folder that another tally named."""
        folder = _PACKAGE_OR_CACHE.match(path) or (_FOLDER.match(path) if size < _LARGE_FILE else None)
        thing = folder[0] if folder else path
        self._totals[thing] += size
        self._largest_member[thing] = max(self._largest_member.get(thing, (0, "")), (size, path))

    def largest(self, count: int) -> tuple[Addition, ...]:
        """Returns the largest things, largest first. A folder that is nearly all one file gives way to that file."""
        things = []
        for thing, total in self._totals.items():
            size, member = self._largest_member[thing]
            things.append(Addition(member, size) if size >= 0.95 * total else Addition(thing, total))
        return tuple(sorted((t for t in things if t.bytes), key=lambda t: (-t.bytes, t.path))[:count])
