"""What differs between two sets of named values: packages, variables, hashes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from imagegate import console

_MOST_SYSTEM_PACKAGES = 15


@dataclass(frozen=True)
class Change:
    """One name's value on each side. None stands on a side that lacks the name."""

    name: str
    before: str | None
    after: str | None


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> tuple[Change, ...]:
    """Returns a change for each name whose value differs, sorted by name."""
    names = sorted({*before, *after})
    return tuple(Change(n, before.get(n), after.get(n)) for n in names if before.get(n) != after.get(n))


def counted(found: Sequence[Change]) -> str:
    """Returns words such as "2 changed, 1 added", or "the same" if there is no change."""
    added, removed = sum(c.before is None for c in found), sum(c.after is None for c in found)
    counts = {"changed": len(found) - added - removed, "added": added, "removed": removed}
    return ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "the same"


def print_changes(found: Sequence[Change]) -> None:
    """Prints one line for each change."""
    width = min(48, max((len(change.name) for change in found), default=0))
    for change in found:
        name = change.name.ljust(width)
        if change.before is None:
            line, colour = f"+ {name}  {change.after}", "green"
        elif change.after is None:
            line, colour = f"- {name}  {change.before}", "red"
        else:
            line, colour = f"~ {name}  {change.before} -> {change.after}", None
        console.say("  " + console.printable(line).replace("\n", "\\n"), colour)


def print_packages(found: Sequence[Change]) -> None:
    """Prints every changed Python package, and the first of the system's, of which there can be hundreds."""
    console.say(f"Packages: {counted(found)}", "bold")
    system = [change for change in found if not change.name.startswith("pypi/")]
    print_changes([*(c for c in found if c.name.startswith("pypi/")), *system[:_MOST_SYSTEM_PACKAGES]])
    if rest := system[_MOST_SYSTEM_PACKAGES:]:
        console.say(f"  and {len(rest)} more of the system's packages, which --json lists", "dim")


def print_diff(text: str, margin: str = "", most: int | None = None) -> None:
    """Prints a unified diff in colour, cut after `most` lines."""
    lines = text.split("\n")
    for line in lines[:most]:
        console.say(margin + console.printable(line), {"+": "green", "-": "red", "@": "dim"}.get(line[:1]))
    if most and len(lines) > most:
        console.say(f"{margin}... and {len(lines) - most} more lines, which --json has", "dim")
