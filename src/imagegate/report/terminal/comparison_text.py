"""A comparison of two releases, for a terminal."""

from collections.abc import Sequence

from imagegate import console
from imagegate.attest.records import short
from imagegate.report import wording
from imagegate.report.changes import Change, counted, print_changes, print_diff, print_packages
from imagegate.report.comparison import Comparison, FileChange, MeasurementChange, Release
from imagegate.verify.evidence import Measurement

_MOST_FILES = 30
_MOST_LINES = 24
_FILE_WORDS = {
    "patched": ("+", "newly patched by", "green"),
    "unpatched": ("-", "no longer patched by", "red"),
    "edited": ("~", "patched differently by", None),
    "rebased": ("~", "changed in the base, with the same edit by", None),
}


def print_comparison(variant: str, old: Release, new: Release, found: Comparison) -> None:
    """Prints what differs, and names what is the same and what could not be compared."""
    console.say(f"{variant}: from {_title(old)} to {_title(new)}", "bold")
    for release in (old, new):
        notes = [
            release.source_caution,
            *release.accepted_changes,
            *(stage.note for stage in release.stages if stage.is_excused),
        ]
        for note in filter(None, notes):
            console.say(f"{_title(release)}: {note}", "yellow")
    if old.digest == new.digest:
        console.say("They are the same image.")
        return
    parts: dict[str, Sequence[object] | None] = {
        "base": found.base,
        "packages": found.packages,
        "patched files": found.files,
        "kernels": found.kernels,
        "environment": found.environment,
        "settings": found.settings,
        "stages": found.stages,
        "measurements": found.measurements,
    }
    for change in found.base or ():
        console.say("\nBase" + ": the same recipe, built anew" * (change.name == "image"), "bold")
        console.say(console.printable(f"  from {change.before}\n  to   {change.after}"))
    if found.packages:
        console.say()
        print_packages(found.packages)
    if found.files:
        _print_files(found.files)
    _print_part("Kernels", found.kernels)
    _print_part("Environment", found.environment)
    _print_part("Settings", found.settings)
    _print_part("Stages", found.stages)
    if found.measurements:
        console.say(f"\nMeasurements: {len(found.measurements)} moved", "bold")
        print_changes([_measurement_change(change) for change in found.measurements])

    size, growth = found.size, found.size.after - found.size.before
    console.say(
        f"\nSize: {console.size(size.after)} ({'-' if growth < 0 else '+'}{console.size(abs(growth))})",
        "bold",
    )
    console.say(f"  A host that has the one image pulls {console.size(size.download)} to get the other.")
    if size.largest:
        listed = ", ".join(f"{addition.path} ({console.size(addition.bytes)})" for addition in size.largest)
        console.say(f"  The largest things that it adds to its base: {listed}")
    console.say()
    if same := [name for name, part in parts.items() if part == ()]:
        console.say(f"The same: {', '.join(same)}.")
    if unknown := [name for name, part in parts.items() if part is None]:
        console.say(
            f"Not compared, for want of a trusted record of each push: {', '.join(unknown)}.", "yellow"
        )


def _title(release: Release) -> str:
    names = dict.fromkeys([release.name, release.build.tag if release.build else release.digest])
    names.pop(release.digest, None)
    return f"{' = '.join(names)} ({short(release.digest)})" if names else short(release.digest)


def _print_part(title: str, found: Sequence[Change] | None) -> None:
    if found:
        console.say(f"\n{title}: {counted(found)}", "bold")
        print_changes(found)


def _print_files(files: Sequence[FileChange]) -> None:
    console.say(f"\nPatched files: {len(files)} differ{'s' * (len(files) == 1)}", "bold")
    seen = []
    for file in files[:_MOST_FILES]:
        sign, words, colour = _FILE_WORDS[file.change]
        edit = [line for line in file.diff.split("\n") if line[:1] in ("+", "-")]
        repeated = ", as above" * (edit in seen)
        console.say(
            console.printable(f"  {sign} {file.path}: {words} {', '.join(file.overlays)}{repeated}"), colour
        )
        if edit and not repeated:
            seen.append(edit)
            print_diff(file.diff, margin=" " * 6, most=_MOST_LINES)
    if rest := files[_MOST_FILES:]:
        console.say(f"  and {len(rest)} more, which --json lists", "dim")


def _measurement_change(change: MeasurementChange) -> Change:
    def shown(measurement: Measurement | None) -> str | None:
        if measurement is None:
            return None
        limits = wording.limits(measurement)
        return wording.amount(measurement) + f" ({'not ' * (not measurement.within_limits)}{limits})" * bool(
            limits
        )

    after = f"{shown(change.after)}: {change.direction}" if change.direction else shown(change.after)
    return Change(f"{change.stage}: {change.name}", shown(change.before), after)
