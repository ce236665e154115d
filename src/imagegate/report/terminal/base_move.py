"""The preview of a move to another base: what it does to packages, edits and libraries."""

from collections.abc import Sequence
from dataclasses import dataclass

from imagegate import console
from imagegate.config.overlay import Diff
from imagegate.config.pins import BasePin
from imagegate.image.variant import KIT, Variant
from imagegate.overlay.upstream import EditMove, Fate
from imagegate.report.changes import Change, print_diff, print_packages
from imagegate.report.recorded import base_title

_COLOURS: dict[Fate, str] = {"applies": "green", "merged": "yellow", "lapsed": "yellow", "drifted": "red"}
_WORDS: dict[Fate, str] = {
    "applies": "still applies",
    "merged": "merged upstream",
    "lapsed": "lost its place",
    "drifted": "drifted",
}
_MOST_FILES_SHOWN = 5


@dataclass(frozen=True)
class BaseMove:
    """What differs for a variant between the base that is pinned and another."""

    before: BasePin
    after: BasePin
    old_base_at_hand: bool
    # None if either base's packages cannot be known.
    packages: tuple[Change, ...] | None
    edits: tuple[EditMove, ...]
    # What is wrong with an overlay whose edits all found their places, by overlay.
    problems: dict[str, tuple[str, ...]]
    # One line for each reason why a library would not load.
    libraries: tuple[str, ...]


def print_move(move: BaseMove, variant: Variant) -> None:
    """Prints what the move does to packages, to each overlay's edits, and to libraries."""
    console.say(f"Base of {variant.name}", "bold")
    console.say(f"  from {base_title(move.before)}\n  to   {base_title(move.after)}")
    if not move.old_base_at_hand:
        console.say("  The old base is not in the engine, and is not fetched just to compare.", "yellow")
    console.say()
    if move.packages is None:
        console.say("Packages: not compared, since one base's are not known", "bold")
    else:
        print_packages(move.packages)
    for overlay in variant.overlays:
        console.say(f"\nOverlay {overlay.name}", "bold")
        edits = [edit for edit in move.edits if edit.overlay == overlay.name]
        _print_edits(edits)
        for problem in move.problems.get(overlay.name, ()):
            console.say(f"  {problem}", "red")
        if edits and all(edit.fate == "merged" for edit in edits):
            advice = f"  The new base has all of it. {_how_to_drop(overlay.name, variant)}"
            if proof := overlay.definition.proved_by:
                advice += f" Until then the stage {proof} fails, for it passes without the overlay."
            console.say(advice, "yellow")
    if move.libraries:
        console.say("\nLibraries that would not load on the new base", "bold")
        for line in move.libraries:
            console.say(f"  {line}", "red")
    else:
        console.say("\nLibraries: none fails to resolve", "bold")
    console.say()


def _print_edits(edits: Sequence[EditMove]) -> None:
    """One entry for each edit and fate: an edit may name a dozen files, and a wheel brings thousands."""
    groups: dict[tuple[str, Fate], list[EditMove]] = {}
    for edit in edits:
        groups.setdefault((edit.id, edit.fate), []).append(edit)
    width = max((len(id_) for id_, _ in groups), default=0)
    seen: dict[Fate, set[str]] = {fate: set() for fate in _WORDS}
    # The worst comes last, where the eye is when the command ends.
    for (id_, fate), group in sorted(groups.items(), key=lambda item: list(_WORDS).index(item[0][1])):
        where = group[0].file if len(group) == 1 else f"{len(group)} files"
        console.say(f"  {_WORDS[fate]:<15}  {id_:<{width}}  {where}", _COLOURS[fate])
        told = [e for e in group if e.fate != "applies" or e.notes or e.upstream != ""]
        for edit in told[:_MOST_FILES_SHOWN]:
            _print_file(edit, seen[fate], named=len(group) > 1)
        if rest := told[_MOST_FILES_SHOWN:]:
            console.say(f"      and {len(rest)} more files, which --json lists", "dim")


def _print_file(edit: EditMove, seen: set[str], named: bool) -> None:
    """`seen` holds the upstream changes that were printed already, since generated files share theirs."""
    changed = "\n".join(line for line in (edit.upstream or "").split("\n") if line[:1] in ("+", "-"))
    notes = list(edit.notes)
    if edit.upstream is None:
        notes.append("the file changed upstream; no diff, as the old one is gone, binary or too large")
    elif changed:
        notes.append("upstream changed around it" + (", as above" if changed in seen else ":"))
    if named and len(notes) <= 1:
        console.say("      " + ": ".join([edit.file, *notes]), "dim")
    else:
        for line in [f"{edit.file}:"] * named + [" " * 2 * named + note for note in notes]:
            console.say(f"      {line}", "dim")
    if changed and changed not in seen:
        seen.add(changed)
        print_diff(edit.upstream or "", margin="        ", most=20 if edit.fate == "applies" else 60)


def _how_to_drop(overlay: str, variant: Variant) -> str:
    what = "`kit:` out of" if overlay == KIT else f"{overlay} out of `overlays:` in"
    return f"To drop it, take {what} {variant.described_in}."


def ways_out(move: BaseMove, variant: Variant, again: str, refreshed: bool) -> str:
    """Returns what to do about the overlays that failed, if any did. `again` is the command to run afterwards."""
    failed = {*(edit.overlay for edit in move.edits if edit.fate == "drifted"), *move.problems}
    advice = [
        f"To mend {overlay.name}, update {overlay.origin}; `alternatives:` lets one edit suit both bases.\n"
        + _how_to_drop(overlay.name, variant)
        for overlay in variant.overlays
        if overlay.name in failed
    ]
    diffs = (
        edit for name in failed for edit in variant.overlay_definitions[name].edits if isinstance(edit, Diff)
    )
    if not refreshed and any(diffs):
        advice.append(f"To merge the diffs into the new base, run: {again} --refresh")
    return "\n".join(["Nothing was written.", *advice, f"Then run: {again}"]) if advice else ""
