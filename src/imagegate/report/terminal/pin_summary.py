"""What new pins change, in a few lines for each overlay, however many files it has."""

from collections import Counter
from collections.abc import Iterator, Sequence

from imagegate.config.overlay_pins import FilePin
from imagegate.config.pins import Pins

_MOST_NAMED = 8


def pin_summary(earlier: Pins | None, pins: Pins) -> list[str]:
    """Returns lines that say what is pinned anew. Each starts with `+`, `-` or `~`, or is indented under one."""
    lines = [f"~ base: {earlier.base} -> {pins.base}"] if earlier and earlier.base != pins.base else []
    was, now = _files(earlier) if earlier else {}, _files(pins)
    for name in {**was, **now}:
        if name not in now:
            lines.append(f"- {name}")
        elif was.get(name) != now[name]:
            lines += _of_files(name, was.get(name), now[name])
    old, new = _others(earlier) if earlier else {}, _others(pins)
    for name in {**old, **new}:
        if name not in old or name not in new or old[name] != new[name]:
            lines.append(f"{'+' if name not in old else '-' if name not in new else '~'} {name}")
    return lines or ["~ the edits' names or states, the overlays' switches, or the files' places"] * bool(
        earlier
    )


def _files(pins: Pins) -> dict[str, Sequence[FilePin]]:
    template = {"template": pins.template} if pins.template else {}
    return {**template, **{f"overlay {overlay.name}": overlay.files for overlay in pins.overlays}}


def _others(pins: Pins) -> dict[str, object]:
    return {
        **({"requirements": pins.requirements} if pins.requirements else {}),
        **{f"kernel {kernel.name}": kernel for kernel in pins.kernels},
        **{f"platform {each.platform}": each for each in pins.other_platforms},
        **({f"stages {', '.join(pins.stages)}": True} if pins.stages else {}),
    }


def _of_files(name: str, was: Sequence[FilePin] | None, now: Sequence[FilePin]) -> Iterator[str]:
    kinds = Counter({file.path: _kind(file) for file in reversed(now)}.values())
    counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items())) or "no files"
    yield f"{'+' if was is None else '~'} {name}: {counts}"
    paths = sorted({file.path for file in {*(was or ())} ^ {*now}})
    yield from (f"    {path}" for path in paths[:_MOST_NAMED])
    if rest := paths[_MOST_NAMED:]:
        yield f"    and {len(rest):,} more"


def _kind(file: FilePin) -> str:
    if file.before == file.after:
        return "with another mode" if file.permissions or file.executable is not None else "unchanged"
    if file.link:
        return "linked"
    return "deleted" if file.after is None else "added" if file.before is None else "changed"
