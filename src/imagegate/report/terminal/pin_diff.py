"""Two states of a pin file, as a diff whose hunks say which overlay or kernel they are in."""

import difflib
import re

_HUNK = re.compile(r"@@ -\S+ \+(\d+)")
_CONTEXT = 2


def pin_diff(before: str, after: str, name: str) -> list[str]:
    """Returns the lines of a unified diff between two texts of the pin file `name`."""
    new = after.splitlines()
    lines = list(difflib.unified_diff(before.splitlines(), new, name, name, n=_CONTEXT, lineterm=""))
    for number, line in enumerate(lines):
        if hunk := _HUNK.match(line):
            lines[number] = f"{line} {_place(new[: int(hunk[1]) + _CONTEXT - 1])}".rstrip()
    return lines


def _place(above: list[str]) -> str:
    section = entry = ""
    for line in above:
        if re.fullmatch(r"\w+:", line):
            section, entry = line, ""
        elif line.startswith("- name: "):
            entry = line.removeprefix("- name:")
    return section + entry
