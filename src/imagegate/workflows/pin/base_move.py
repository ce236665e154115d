"""What moving a variant to another base changes, worked out before any pin is written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from imagegate import console
from imagegate.channels.images.released_base import released_packages
from imagegate.config.pins import BasePin, Pins
from imagegate.image.base import previous
from imagegate.image.build.assembly import Assembly
from imagegate.image.losses import Loss
from imagegate.image.variant import KIT
from imagegate.overlay.outcome import Outcome
from imagegate.overlay.upstream import EditMove, Fate, edit_moves, try_all
from imagegate.report.changes import Change, changes, print_diff, print_packages
from imagegate.report.recorded import base_title
from imagegate.verify.unresolved import unresolved_libraries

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


def preview(earlier: Pins, assembly: Assembly) -> BaseMove:
    """`assembly` stands on the new base."""
    engine, variant = assembly.engine, assembly.variant
    image = previous.find_image(engine, earlier.base)
    originals = assembly.originals
    with console.step("Comparing the two bases"):
        if image:
            old, new = (previous.packages_of(engine, variant.config, i) for i in (image, assembly.base.image))
        else:
            old = released_packages(variant.repository, variant.name, earlier.base)
            new = assembly.packages() if old else None
        outcomes = try_all(variant.overlays, originals)
        old_files = previous.pinned_files(engine, earlier, image)
        edits = tuple(edit_moves(outcomes, earlier.overlays, old_files, originals))
    with console.step("Resolving libraries on the new base"):
        libraries = unresolved_libraries(
            engine, assembly.unpatched, variant.config, assembly.environment, _added(assembly, outcomes)
        )
    return BaseMove(
        earlier.base,
        variant.pins.base,
        image is not None,
        None if old is None or new is None else changes(old, new),
        edits,
        {o.source.name: tuple(problem.text for problem in o.problems) for o in outcomes if o.problems},
        tuple(libraries),
    )


def _added(assembly: Assembly, outcomes: Sequence[Outcome]) -> dict[str, bytes]:
    """What the image would have beyond its base, by real path."""
    files: dict[str, bytes | None] = dict(assembly.kernel_files)
    for outcome in (outcome for outcome in outcomes if outcome.source.definition.enabled):
        files |= {path: data for path, data in outcome.files.items() if data != assembly.originals[path]}
    return {
        place.path: data
        for path, data in files.items()
        for place in assembly.located[path].places
        if data is not None
    }


def lost_libraries(move: BaseMove, assembly: Assembly) -> Iterator[Loss]:
    """Yields the libraries that the variant adds, that would not load, and that no stage would stop."""
    stages = assembly.variant.config.stages
    for path, located in assembly.located.items():
        real = [place.path for place in located.places]
        problems = [line for line in move.libraries if line.startswith(tuple(f"{each} " for each in real))]
        if problems and not any(stage.judges_library(path, real) for stage in stages):
            yield Loss(path, "library", f"{problems[0]}, and no `libraries` stage names it")


def print_move(move: BaseMove, assembly: Assembly) -> None:
    console.say(f"Base of {assembly.variant.name}", "bold")
    console.say(f"  from {base_title(move.before)}\n  to   {base_title(move.after)}")
    if not move.old_base_at_hand:
        console.say("  The old base is not in the engine, and is not fetched just to compare.", "yellow")
    console.say()
    if move.packages is None:
        console.say("Packages: not compared, since one base's are not known", "bold")
    else:
        print_packages(move.packages)
    for overlay in assembly.variant.overlays:
        console.say(f"\nOverlay {overlay.name}", "bold")
        edits = [edit for edit in move.edits if edit.overlay == overlay.name]
        _print_edits(edits)
        for problem in move.problems.get(overlay.name, ()):
            console.say(f"  {problem}", "red")
        if edits and all(edit.fate == "merged" for edit in edits):
            proof = overlay.definition.proved_by
            console.say(
                f"  The new base has all of it. {_how_to_drop(overlay.name, assembly)}"
                + (
                    f" Until then the stage {proof} fails, for it passes without the overlay."
                    if proof
                    else ""
                ),
                "yellow",
            )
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


def _how_to_drop(overlay: str, assembly: Assembly) -> str:
    what = "`kit:` out of" if overlay == KIT else f"{overlay} out of `overlays:` in"
    return f"To drop it, take {what} {assembly.variant.described_in}."


def ways_out(move: BaseMove, assembly: Assembly, again: str) -> str:
    """What to do about the overlays that failed, if any did. `again` is the command to run afterwards."""
    failed = {*(edit.overlay for edit in move.edits if edit.fate == "drifted"), *move.problems}
    advice = [
        f"To mend {overlay.name}, update {overlay.origin}; `alternatives:` lets one edit suit both bases.\n"
        + _how_to_drop(overlay.name, assembly)
        for overlay in assembly.variant.overlays
        if overlay.name in failed
    ]
    return "\n".join(["Nothing was written.", *advice, f"Then run: {again}"]) if advice else ""
