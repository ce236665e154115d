"""Bringing a variant's pin file up to date, or checking that it is."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
from msgspec import UNSET, UnsetType

from imagegate import console
from imagegate.channels.images import base_facts
from imagegate.config.pins import BasePin, Pins
from imagegate.config.reading.text import read_text, shown
from imagegate.config.repository import Repository
from imagegate.engine.client import Engine
from imagegate.engine.connect import connect, find_running
from imagegate.errors import BadInput, Drift, Unavailable
from imagegate.host import storage
from imagegate.image import losses, pinning
from imagegate.image.base.previous import tag_digest
from imagegate.image.base.resolve import needs_pull, pin_base, pin_index
from imagegate.image.build.image import survey_variant
from imagegate.image.build.placement import SurveyedFiles, apply_overlays
from imagegate.image.build.prepare import is_prepared
from imagegate.image.variant import base_text, pin_follows
from imagegate.overlay.outcome import merged_hunks
from imagegate.overlay.refresh.carrying import Conflict
from imagegate.report.terminal.base_move import BaseMove, print_move, ways_out
from imagegate.report.terminal.pin_diff import pin_diff
from imagegate.report.terminal.pin_summary import pin_summary
from imagegate.workflows.pin import base_move, refresh
from imagegate.workflows.results import Result, terminal_only

# More changed lines are summed up. `git diff` has them all.
_LONGEST_DIFF = 30


@dataclass(frozen=True)
class PinOptions:
    """The flags of `pin`. With none, the pinned base stays."""

    update_base: bool
    base: str
    stand_in: bool
    allow_lost: Sequence[str]
    check: bool
    dry: bool
    refresh: bool = False

    def command(self, variant: str) -> str:
        """Returns the command line that would write the pins that these options ask for."""
        given = {
            "--update-base": self.update_base,
            f"--base={self.base}": self.base,
            "--stand-in": self.stand_in,
            "--refresh": self.refresh,
        }
        flags = [*filter(given.get, given), *(f"--allow-lost={id_}" for id_ in self.allow_lost)]
        return shlex.join(["invoke", "pin", f"--variant={variant}", *flags])


@dataclass(frozen=True)
class TagState:
    """The digest that a base's tag had when it was pinned, and has now. `now` is None if the tag is gone."""

    reference: str | None
    pinned: str | None
    now: str | None


class PinResult(Result):
    """What `pin` found. A field is unset if the command ended before the step that fills it in."""

    variant: str
    path: Path
    tag: TagState | UnsetType = UNSET
    move: BaseMove | UnsetType = UNSET
    lost: Sequence[losses.Loss] | UnsetType = UNSET
    # None if that cannot be known without fetching or building the base.
    changed: bool | UnsetType | None = UNSET
    pins: Pins | UnsetType = UNSET
    # With --refresh: the overlays' files that it rewrites, and what it could not merge.
    refreshed: Sequence[Path] | UnsetType = UNSET
    conflicts: Sequence[Conflict] | UnsetType = UNSET
    diff: Sequence[str] = terminal_only(default=())
    summary: str = terminal_only(default="")


def pin(name: str, options: PinOptions) -> PinResult:
    """Writes the variant's pins, unless they are up to date, would lose something, or `check` or `dry` is set."""
    if options.stand_in and (options.base or options.update_base):
        raise BadInput("--stand-in names a base, as --base and --update-base do", remedy="Give one of them.")
    repository = Repository.find()
    name = repository.choose_variant(name)
    config, again, dry = repository.variant(name), options.command(name), options.dry
    earlier = repository.pins(name) if options.check else repository.pins_if_any(name)
    pinned, result = earlier.base if earlier else None, PinResult(name, repository.pins_path(name))

    follows_tag = pinned and pinned.digest and not pinned.stand_in and pin_follows(pinned, config)
    if dry and options.update_base and not options.base and pinned and follows_tag:
        result = _with_tag(result, pinned, options.check, again)
        if result.changed or options.check:
            return result
        options = replace(options, update_base=False)

    engine = find_running(config.runs_on) if dry else None
    base = _choose_base(repository, name, pinned, options, engine) if engine or not dry else None
    variant = pinning.variant_on(repository, name, base) if base else None
    if not variant or (engine and not all(is_prepared(each, engine) for each in variant.per_platform())):
        if options.check:
            raise Unavailable(
                f"{shown(result.path)} cannot be checked without fetching or building its base",
                remedy=f"Leave out --dry: {again} --check",
            )
        summary = f"Would fetch or build the base of {name}, and pin against it. Nothing was changed."
        return replace(result, changed=None, summary=summary)

    base_facts.fetch(variant, earlier)
    surveys = [survey_variant(each) for each in variant.per_platform()]
    if not (options.refresh and earlier):
        return _pin_surveyed(result, surveys, earlier, options)
    # The platforms share their overlays, so the first one's merge is tried on the others.
    with refresh.refreshed(earlier.on(surveys[0].prepared.variant.platform), surveys[0]) as done:
        result = replace(result, changed=UNSET, refreshed=[], conflicts=list(done.conflicts))
        if done.conflicts:
            return replace(result, error=refresh.conflict_error(done, again, not (dry or options.check)))
        surveys = [done.surveyed, *(refresh.carried_to(done, other) for other in surveys[1:])]
        return _pin_surveyed(replace(result, refreshed=list(done.files)), surveys, earlier, options, done)


def _pin_platform(
    result: PinResult, surveyed: SurveyedFiles, earlier: Pins | None, options: PinOptions
) -> PinResult:
    """With that platform's pins or an error, and with what it would lose."""
    variant = surveyed.prepared.variant
    move = base_move.preview(earlier, surveyed) if earlier and earlier.base != variant.pins.base else None
    if move:
        # Shown at once, since it explains any error that follows.
        print_move(move, variant)
    result = replace(result, move=result.move or move or UNSET, changed=UNSET)
    try:
        pins = pinning.make_pins(surveyed, earlier)
    except Drift as error:
        if variant.config.platform_names[1:]:
            error.problem = f"on {variant.platform}: {error.problem}"
        if not move:
            raise
        error.remedy = ways_out(move, variant, options.command(variant.name), options.refresh) or error.remedy
        return replace(result, error=error)
    lost = [*losses.lapsed(earlier, pins, surveyed)] if earlier else []
    lost += base_move.lost_libraries(move, surveyed) if move else ()
    return replace(result, pins=pins, lost=list(dict.fromkeys([*(result.lost or ()), *lost])))


def _pin_surveyed(
    result: PinResult,
    surveys: Sequence[SurveyedFiles],
    earlier: Pins | None,
    options: PinOptions,
    refreshed: refresh.Refresh | None = None,
) -> PinResult:
    each = {}
    for surveyed in surveys:
        platform = surveyed.prepared.variant.platform
        result = _pin_platform(result, surveyed, earlier and earlier.on(platform).alone(), options)
        if result.error or not result.pins:
            return replace(result, pins=UNSET)
        each[platform] = result.pins
    pins, variant = Pins.joined(each), surveys[0].prepared.variant
    result, again = replace(result, pins=UNSET, changed=pins != earlier), options.command(variant.name)
    if refused := [loss for loss in result.lost or () if loss.id not in options.allow_lost]:
        return replace(result, error=_loss_error(refused, again))
    if not result.move and pins != earlier:
        for line in merged_hunks(apply_overlays(surveys[0], variant.overlays_on).reports):
            console.note(line, "yellow")
    if refreshed:
        is_written = not (options.dry or options.check)
        if is_written:
            refresh.write(refreshed)
        for path in refreshed.files:
            console.say(f"{'Rewrote' if is_written else 'Would rewrite'} {shown(path)}, for you to review.")
    return _write(replace(result, pins=pins), pins, earlier, options, again)


def _with_tag(result: PinResult, pinned: BasePin, check: bool, again: str) -> PinResult:
    """Asks the registry, and pulls nothing."""
    now = tag_digest(pinned)
    result = replace(result, tag=TagState(pinned.reference, pinned.digest, now), changed=now != pinned.digest)
    if not result.changed:
        console.say(f"{pinned.reference} has not moved.")
        return result
    moved = Drift(
        f"{pinned.reference} {'has moved' if now else 'is gone from its registry'}",
        details=[f"pinned: {pinned.digest}", f"now:    {now or 'nothing'}"],
        remedy=f"To pull it, see what it changes, and pin it, run: {again}"
        if now
        else "Name another base in image.yaml, and run `invoke pin`.",
    )
    if check or not now:
        return replace(result, error=moved)
    summary = "\n  ".join([moved.problem, *moved.details]) + f"\nNothing was changed. {moved.remedy}"
    return replace(result, summary=summary)


def _choose_base(
    repository: Repository, name: str, pinned: BasePin | None, options: PinOptions, engine: Engine | None
) -> BasePin | None:
    """None under `dry`, if the base would first have to be pulled. Only `dry` gives an `engine` that runs."""
    config, moves = repository.variant(name), options.update_base or options.base
    access = partial(connect, config.runs_on)
    if options.stand_in or (pinned and pinned.stand_in and config.stand_in and not moves):
        if config.stand_in is None:
            raise BadInput(
                f"{shown(repository.variant_path(name))} names no stand-in",
                remedy="Add `stand_in: {recipe: NAME}`, or leave out --stand-in.",
            )
        return msgspec.structs.replace(pin_base(repository, access, config.stand_in), stand_in=True)
    kept = pinned if pinned and pin_follows(pinned, config) else None
    if kept and not kept.recipe and not moves:
        return kept
    named = options.base or (kept.reference if kept and kept.instead_of else None) or config.base
    if engine and needs_pull(engine, named, options.update_base):
        return None
    is_index = isinstance(named, str) and config.platform_names[1:]
    base = pin_index(str(named)) if is_index else pin_base(repository, access, named, options.update_base)
    return base if named == config.base else msgspec.structs.replace(base, instead_of=base_text(config.base))


def _loss_error(refused: Sequence[losses.Loss], again: str) -> Drift:
    flags = shlex.join(dict.fromkeys(f"--allow-lost={loss.id}" for loss in refused))
    return Drift(
        "the image would lose what it has under the present pins",
        details=[loss.message for loss in refused],
        remedy=f"Nothing was written. Mend each, or if the loss is meant, run: {again} {flags}",
    )


def _write(result: PinResult, pins: Pins, earlier: Pins | None, options: PinOptions, again: str) -> PinResult:
    path = shown(result.path)
    if pins == earlier:
        return replace(result, summary=f"{path} is up to date.")
    text = pins.to_yaml()
    before = read_text(result.path) if earlier else ""
    # Counted first, since comparing two long texts line by line takes long.
    is_short = len(set(before.splitlines()) ^ set(text.splitlines())) <= _LONGEST_DIFF
    diff = pin_diff(before, text, path) if is_short and (earlier or options.dry) else []
    if not 0 < len(diff) <= 2 * _LONGEST_DIFF:
        diff = pin_summary(earlier, pins)
    if options.check:
        remedy = f"If the change is meant, run: {again}"
        return replace(result, error=Drift(f"{path} is stale", details=diff, remedy=remedy))
    if not options.dry:
        storage.write_atomically(result.path, text.encode())
    on = f"{pins.base}{' (the stand-in)' * pins.base.stand_in}"
    summary = f"{'Would write' if options.dry else 'Wrote'} {path}, on {on}."
    return replace(result, diff=diff, summary=summary)
