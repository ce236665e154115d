"""Unified diffs: their parts, and writing them."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from imagegate.host.blobs import Data, read_all
from imagegate.overlay.diffs.binary_patch import BinaryPatch
from imagegate.overlay.document import LARGEST_EDITED_FILE

NO_FILE = "/dev/null"


@dataclass(frozen=True)
class Hunk:
    """One `@@` section of a unified diff."""

    old_start: int
    new_start: int
    # Each with its mark: ` `, `-` or `+`. A line that ends the file without a line end has none here.
    lines: tuple[str, ...]

    def side(self, mark: str) -> list[str]:
        """Returns the lines before the change for `-`, and those after it for `+`."""
        return [line[1:] for line in self.lines if line[0] in (" ", mark)]

    def reversed(self) -> "Hunk":
        """Returns the hunk that undoes this one."""
        lines = tuple({"+": "-", "-": "+", " ": " "}[line[0]] + line[1:] for line in self.lines)
        return Hunk(self.new_start, self.old_start, lines)


@dataclass(frozen=True)
class FileDiff:
    """One patch to one file."""

    old: str
    new: str
    hunks: tuple[Hunk, ...]
    # How many leading folders of the names are a prefix such as git's `a/`.
    strip: int = 0
    # `rename` or `copy`, if `new` is made of `old`.
    verb: str | None = None
    # None if the patch names no new mode.
    executable: bool | None = None
    binary: BinaryPatch | None = None
    # Why it cannot be applied, if the diff tells of a change that it does not hold.
    unreadable: str = ""
    # Whether its lines are the target of a symbolic link.
    is_link: bool = False
    # Where it stands: in which file, from which line to which, and in which commit of that file.
    source: str = ""
    line: int = 0
    end: int = 0
    commit: int = 0

    @property
    def name(self) -> str:
        """Returns the name of the file that it changes."""
        return self.old if self.new == NO_FILE else self.new

    @property
    def is_whole(self) -> bool:
        """Returns whether it sets all of the file: it creates, removes, renames or copies it, or is no text."""
        return NO_FILE in (self.old, self.new) or bool(self.verb or self.binary or self.is_link)


def hunks_text(old: str, new: str) -> str:
    """Returns the `@@` sections that lead from one text to the other."""
    was, now = (re.findall(r".*\n|.+", text) for text in (old, new))
    lines = difflib.unified_diff(was, now)
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in islice(lines, 2, None)
    )


def unified_diff(before: Mapping[str, Data | None], after: Mapping[str, Data | None]) -> str:
    """Returns a diff from each file of `before` to its entry in `after`. None is a file that does not exist."""
    output: list[str] = []
    for path, new in after.items():
        old = before.get(path)
        if old == new:
            continue
        names = [
            NO_FILE if data is None else f"{side}/{path.lstrip('/')}"
            for side, data in (("a", old), ("b", new))
        ]
        is_large = max(len(old or b""), len(new or b"")) > LARGEST_EDITED_FILE
        sides = [] if is_large else [read_all(data or b"") for data in (old, new)]
        if is_large or any(b"\0" in side for side in sides):
            output.append(f"Binary files {names[0]} and {names[1]} differ\n")
            continue
        texts = (side.decode(errors="replace") for side in sides)
        output.append(f"--- {names[0]}\n+++ {names[1]}\n{hunks_text(*texts)}")
    return "".join(output)
