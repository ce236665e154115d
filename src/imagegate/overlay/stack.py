"""A variant's overlays, one after another: making their pins, and holding a build to them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, takewhile

from imagegate.config.overlay_pins import EditPin, FilePin, OverlayPin
from imagegate.errors import BadInput
from imagegate.host.blobs import Contents, Data, hash_of, read_all, unread
from imagegate.overlay import pinned
from imagegate.overlay.document import LARGEST_EDITED_FILE
from imagegate.overlay.file_types import Link, Permissions
from imagegate.overlay.outcome import Files, Outcome, failure, steps_by_path, try_overlay
from imagegate.overlay.patching import EditReport, Problem, lost, states, unchecked
from imagegate.overlay.source import FileEdit, OverlaySource

# Of overlays that are off by default and share files, since each combination of them is pinned.
MOST_COMBINED = 8


@dataclass(frozen=True)
class Patched:
    """What a variant's overlays, taken together, change in the base."""

    # Only what differs from the base, in content or perhaps in mode. None is a file that is removed.
    # Use `blobs.unread` to go through all of them in flat memory.
    files: Mapping[str, bytes | None]
    executable: frozenset[str] = frozenset()
    reports: tuple[EditReport, ...] = ()
    not_executable: frozenset[str] = frozenset()
    # For a file that a diff renames or copies, the one whose mode it takes.
    origins: Mapping[str, str] = field(default_factory=dict)
    empty_folders: tuple[str, ...] = ()
    # Of the files that scripts left. `executable` and `not_executable` go on top.
    permissions: Mapping[str, Permissions] = field(default_factory=dict)


@dataclass(frozen=True)
class _Layer:
    before: Files
    outcome: Outcome
    # The files whose modes earlier overlays pin.
    with_modes: frozenset[str]

    @cached_property
    def steps(self) -> Mapping[str, list[FileEdit]]:
        return steps_by_path(self.outcome.source.steps)

    @cached_property
    def file_pins(self) -> dict[str, FilePin]:
        modes, imports = pinned.changed_modes(self.outcome, self.with_modes), defaultdict(list)
        permissions, contents = pinned.written_permissions(self.outcome), self.outcome.contents
        for needed in self.outcome.imports:
            imports[needed.file].append(needed.pinned)
        return {
            path: FilePin(
                path=path,
                before=hash_of(before),
                after=hash_of(after := contents[path]),
                imports=tuple(imports[path]),
                executable=modes.get(path),
                link=after.target if isinstance(after, Link) else None,
                permissions=permissions.get(path),
            )
            for path, before in self.before.items()
        }


class _Stack:
    """A desktop's litter is left out, unless `base` has an entry for its path."""

    def __init__(self, sources: Sequence[OverlaySource], base: Files, remember: bool = False) -> None:
        self.sources, self.base = [source.keeping(base) for source in sources], unread(base)
        self._remember = remember
        self._known: dict[tuple[object, ...], _Layer] = {}

    def layer(self, source: OverlaySource, files: Files) -> _Layer:
        before = {path: files.get(path) for path in source.paths()}
        key = (source.name, *before.values())
        if key not in self._known:
            earlier = takewhile(lambda other: other is not source, self.sources)
            with_modes = frozenset(path for other in earlier for path in pinned.paths_with_modes(other))
            self._known[key] = _Layer(
                before, try_overlay(source, before, remember=self._remember), with_modes
            )
        return self._known[key]

    def layers(self, on: Collection[str]) -> list[_Layer]:
        files = dict(self.base)
        layers: list[_Layer] = []
        for source in self.sources:
            if source.name in on:
                layer = self.layer(source, files)
                if layer.outcome.ok and (erased := tuple(_erasures(layers, layer))):
                    layer = replace(layer, outcome=replace(layer.outcome, problems=erased))
                layers.append(layer)
                files |= layer.outcome.contents
        return layers


def pin_stack(
    sources: Sequence[OverlaySource], base: Files, variant: str = "", *, remember: bool = False
) -> tuple[OverlayPin, ...]:
    """Returns each overlay's pin, for every input that it can get as those that are off by default are switched on."""
    stack = _Stack(sources, base, remember)
    sources = stack.sources
    usual = [source.name for source in sources if source.definition.enabled]
    runs = [stack.layers([*usual, *extra]) for extra in _combinations(sources)]
    good = [run for run in runs if all(layer.outcome.ok for layer in run)]
    # Two overlays that are off by default may exclude each other, and one may need the other.
    working = {layer.outcome.source.name for run in good for layer in run}
    outcomes = {layer.outcome.source.name: layer.outcome for layer in runs[0]}
    for run in runs[1:]:
        if any(layer.outcome.source.name not in {*working, *outcomes} for layer in run):
            for layer in run:
                name = layer.outcome.source.name
                if name not in outcomes or (outcomes[name].ok and not layer.outcome.ok):
                    outcomes[name] = layer.outcome
    if not all(outcome.ok for outcome in outcomes.values()):
        raise failure(list(outcomes.values()), pinned.pin_command(variant))
    layers = [layer for run in good for layer in run]
    return tuple(_pin(source, [x for x in layers if x.outcome.source is source]) for source in sources)


def apply_stack(
    sources: Sequence[OverlaySource],
    base: Files,
    *,
    on: Collection[str],
    pins: Sequence[OverlayPin] | None,
    variant: str,
    remember: bool = False,
) -> Patched:
    """Returns the changes of the overlays named in `on`. With pins, all overlays are held to them, on or off."""
    stack = _Stack(sources, base, remember)
    sources, base = stack.sources, stack.base
    layers = stack.layers(on)
    outcomes = [layer.outcome for layer in layers]
    if pins is not None:
        pinned.check_base(pins, base, outcomes, variant)
    if not all(outcome.ok for outcome in outcomes):
        raise failure(outcomes, pinned.pin_command(variant))
    files = dict(base)
    if pins is not None:
        pinned.check_list(pins, sources, variant)
    for index, source in enumerate(sources):
        if pins is None and source.name not in on:
            continue
        layer = stack.layer(source, files)
        if pins is not None:
            pinned.check_result(
                pins[index], layer.before, layer.outcome, source.name in on, variant, layer.with_modes
            )
        if source.name in on:
            files |= layer.outcome.contents
    modes, permissions = _modes(outcomes)
    moded = {*modes, *permissions}
    return Patched(
        Contents({path: data for path, data in files.items() if path in moded or data != base.get(path)}),
        frozenset(path for path, bit in modes.items() if bit),
        tuple(report for outcome in outcomes for report in outcome.reports if not report.skipped),
        frozenset(path for path, bit in modes.items() if not bit),
        {step.path: step.origin for outcome in outcomes for step in outcome.source.steps if step.origin},
        tuple(folder for outcome in outcomes for folder in outcome.source.empty_folders),
        permissions,
    )


def _modes(outcomes: Sequence[Outcome]) -> tuple[dict[str, bool], dict[str, Permissions]]:
    """Whether each file ends up executable, and the permissions from scripts that this goes on top of."""
    modes: dict[str, bool] = {}
    permissions: dict[str, Permissions] = {}
    for outcome in outcomes:
        modes = {path: bit for path, bit in modes.items() if path not in outcome.permissions}
        modes |= outcome.executable
        permissions |= outcome.permissions
        for path in (path for path, data in outcome.contents.items() if data is None):
            modes.pop(path, None)
            permissions.pop(path, None)
    return modes, permissions


def try_stack(sources: Sequence[OverlaySource], base: Files, on: Collection[str]) -> list[Outcome]:
    """Returns how each overlay in `on` fares on what those before it leave. It never raises."""
    return [layer.outcome for layer in _Stack(sources, base).layers(on)]


def _combinations(sources: Sequence[OverlaySource]) -> Iterator[tuple[str, ...]]:
    """What to add to the default overlays: nothing, each other one, and each set of those that share files."""
    users = Counter(path for source in sources for path in source.paths())
    off = [source for source in sources if not source.definition.enabled]

    sharing = [source.name for source in off if any(users[path] > 1 for path in source.paths())]
    if len(sharing) > MOST_COMBINED:
        raise BadInput(
            f"more than {MOST_COMBINED} overlays are off by default and share files: {', '.join(sharing)}",
            remedy="Merge some of them, or move some to a variant of their own.",
        )
    yield ()
    yield from ((source.name,) for source in off)
    for size in range(2, len(sharing) + 1):
        yield from combinations(sharing, size)


def _pin(source: OverlaySource, layers: Sequence[_Layer]) -> OverlayPin:
    edits = tuple(
        EditPin(id=r.id, file=r.file, state=r.state, matches=r.matches, alternative=r.alternative)
        for r in layers[0].outcome.reports
        if not r.skipped
    )
    files = dict.fromkeys(layer.file_pins[path] for path in source.paths() for layer in layers)
    definition = source.definition
    return OverlayPin(
        name=source.name,
        enabled=definition.enabled,
        diagnostic=definition.diagnostic,
        edits=edits,
        files=tuple(files),
    )


def _erasures(earlier_layers: Sequence[_Layer], later: _Layer) -> Iterator[Problem]:
    """The edits and kept names of earlier overlays that were there before `later`, and are gone after it."""
    source = later.outcome.source
    for earlier in earlier_layers:
        victim = earlier.outcome.source
        shared = [
            p for p in earlier.before if p in later.before and later.before[p] != later.outcome.contents[p]
        ]
        for path in shared if victim.name not in source.definition.overrides else ():
            gone = [f"the edit {id_}" for id_ in _erased_edits(earlier, later, path)]
            gone += (
                f"the kept name '{name}'"
                for name in lost(victim.definition.keeps, later.before[path], later.outcome.contents[path])
            )
            for what in gone:
                yield Problem(
                    f"{path}: {source.name} erases {what} of the overlay {victim.name}\n"
                    f"  put {source.name} first, or give it `overrides: [{victim.name}]` if that is meant",
                    drift=True,
                )


def _erased_edits(earlier: _Layer, later: _Layer, path: str) -> Iterator[str]:
    steps, later_steps = earlier.steps[path], later.steps[path]
    result, by_script = later.outcome.contents[path], any(step.is_scripted for step in later_steps)
    replaces = result is None or any(step.is_whole and not step.is_scripted for step in later_steps)
    # A script's result does not say whether it edited the file or put another in its place.
    replaces = replaces or (by_script and _lacks_new_lines(earlier.before[path], later.before[path], result))
    was, now = states(steps, later.before[path]), states(steps, later.outcome.contents[path])
    for step, old, new in zip(steps, was, now, strict=True):
        if step.is_whole:
            # A copied file is there to be edited. Only another whole file erases it.
            is_erased = replaces
        elif step.diff and old == "applied":
            # Its context stands twice, so its state does not show whether it is there.
            is_erased = replaces
        elif old == "present" and new == "missing" and not (replaces or by_script):
            # An edit that has no place without the earlier one was written to build on it.
            unaided = zip(later_steps, states(later_steps, earlier.before[path]), strict=True)
            unaware = [other for other, state in unaided if state != "missing"]
            is_erased = states([step], unchecked(unaware, later.before[path] or b"")) != ["present"]
        else:
            is_erased = new not in (old, "present")
        if is_erased:
            yield step.edit.id


def _lacks_new_lines(original: Data | None, edited: Data | None, result: Data | None) -> bool:
    """Whether `result` undoes the change from `original` to `edited`, or has none of the lines that it added."""
    if (
        result == original
        or edited is None
        or max(len(d or b"") for d in (original, edited, result)) > LARGEST_EDITED_FILE
    ):
        return True
    was, then, now = (set(read_all(data or b"").splitlines()) for data in (original, edited, result))
    added = {line for line in then - was if line.strip()}
    return bool(added) and now.isdisjoint(added)
