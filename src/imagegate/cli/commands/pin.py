"""`pin`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from imagegate.cli.command import VARIANT, Fields, command, listed

if TYPE_CHECKING:
    from imagegate.config.pins import BasePin, Pins
    from imagegate.image.build.assembly import Assembly
    from imagegate.image.losses import Loss


@command(
    example="invoke pin --variant=cpu --update-base",
    help={
        "variant": VARIANT,
        "check": "Write nothing, and exit 3 if the pins would change. With --update-base --dry, "
        "only ask the registry whether the tag has moved, and pull nothing.",
        "update_base": "Move to what the base's tag names now; from a stand-in, to the real base.",
        "base": "Pin this image in place of the one that image.yaml names.",
        "stand_in": "Pin the variant's stand-in.",
        "allow_lost": "Accept the loss of this edit, stage or library. May be repeated.",
    },
    repeated=["allow_lost"],
)
def pin(
    variant: str = "",
    check: bool = False,
    update_base: bool = False,
    base: str = "",
    stand_in: bool = False,
    dry: bool = False,
    allow_lost: Sequence[str] = (),
) -> Fields:
    """Write pins/VARIANT.yaml: the base, each patched file before and after, and each kernel's PTX.

    A move to another base first shows what it does to packages, edits and libraries.
    If an edit, a stage or a library would be lost, it exits 3 until --allow-lost names each.
    """
    import shlex

    from imagegate import console
    from imagegate.config.reading.text import read_text, shown
    from imagegate.config.repository import Repository
    from imagegate.engine.connect import connect, find_running
    from imagegate.errors import BadInput, Drift, Unavailable
    from imagegate.host import storage
    from imagegate.image import losses, pinning
    from imagegate.image.variant import pin_follows
    from imagegate.report.changes import print_diff
    from imagegate.report.pin_diff import pin_diff

    if stand_in and (base or update_base):
        raise BadInput("--stand-in names a base, as --base and --update-base do", remedy="Give one of them.")
    repository = Repository.find()
    name = repository.choose_variant(variant)
    described, path = repository.variant(name), repository.pins_path(name)
    earlier = repository.pins(name) if check else repository.pins_if_any(name)
    flags = {"--update-base": update_base, f"--base={base}": base, "--stand-in": stand_in}
    allowed = listed(allow_lost)
    flags |= {f"--allow-lost={id_}": True for id_ in allowed}
    again = shlex.join(
        ["invoke", "pin", f"--variant={name}", *(flag for flag, given in flags.items() if given)]
    )
    fields: dict[str, object] = {"variant": name, "path": path}

    follows_tag = earlier and not earlier.base.stand_in and pin_follows(earlier.base, described)
    if dry and update_base and not base and earlier and follows_tag and earlier.base.digest:
        if _tag_has_moved(earlier.base, check, again, fields):
            return {**fields, "changed": True}
        if check:
            return {**fields, "changed": False}
        update_base = False

    choice = pinning.BaseChoice(update_base, base, stand_in)
    engine = find_running(described.runs_on) if dry else connect(described.runs_on)
    chosen = engine and pinning.choose_base(repository, name, described, earlier, choice, engine, dry)
    assembly = pinning.assemble_on(repository, name, described, chosen, engine) if engine and chosen else None
    if not assembly or (dry and assembly.skeleton.changes_base):
        if check:
            raise Unavailable(
                f"{shown(path)} cannot be checked without fetching or building its base",
                remedy=f"Leave out --dry: {again} --check",
            )
        console.say(f"Would fetch or build the base of {name}, and pin against it. Nothing was changed.")
        return {**fields, "changed": None}

    if earlier and earlier.base != assembly.variant.pins.base:
        pins, lost = _pin_on_new_base(earlier, assembly, again, fields)
    else:
        pins, lost = pinning.make_pins(assembly), []
    if earlier:
        lost = [*losses.lapsed(earlier, pins, assembly.variant), *lost]
    fields["lost"] = lost
    _require_allowed(lost, allowed, again, {**fields, "changed": pins != earlier})
    fields |= {"changed": pins != earlier, "pins": pins}
    if pins == earlier:
        console.say(f"{shown(path)} is up to date.")
        return fields
    diff = pin_diff(read_text(path) if earlier else "", pins.to_yaml(), shown(path))
    if check:
        remedy = f"If the change is meant, run: {again}"
        raise Drift(f"{shown(path)} is stale", details=diff, remedy=remedy, fields=fields)
    if earlier or dry:
        print_diff("\n".join(diff))
    if not dry:
        storage.write_atomically(path, pins.to_yaml().encode())
    on = f"{pins.base}{' (the stand-in)' * pins.base.stand_in}"
    console.say(f"{'Would write' if dry else 'Wrote'} {shown(path)}, on {on}.")
    return fields


def _require_allowed(
    lost: "list[Loss]", allowed: Sequence[str], again: str, fields: dict[str, object]
) -> None:
    import shlex

    from imagegate import console
    from imagegate.errors import Drift

    if refused := [loss for loss in lost if loss.id not in allowed]:
        flags = shlex.join(dict.fromkeys(f"--allow-lost={loss.id}" for loss in refused))
        raise Drift(
            "the image would lose what it has under the present pins",
            details=[loss.message for loss in refused],
            remedy=f"Nothing was written. Mend each, or if the loss is meant, run: {again} {flags}",
            fields=fields,
        )
    for loss in lost:
        console.say(f"Allowed: {loss.message}.", "yellow")


def _tag_has_moved(pinned: "BasePin", check: bool, again: str, fields: dict[str, object]) -> bool:
    from imagegate import console
    from imagegate.errors import Drift
    from imagegate.image.base.previous import tag_digest

    now = tag_digest(pinned)
    fields["tag"] = {"reference": pinned.reference, "pinned": pinned.digest, "now": now}
    if now == pinned.digest:
        console.say(f"{pinned.reference} has not moved.")
        return False
    moved = Drift(
        f"{pinned.reference} {'has moved' if now else 'is gone from its registry'}",
        details=[f"pinned: {pinned.digest}", f"now:    {now or 'nothing'}"],
        remedy=f"To pull it, see what it changes, and pin it, run: {again}"
        if now
        else "Name another base in image.yaml, and run `invoke pin`.",
        fields={**fields, "changed": True},
    )
    if check or not now:
        raise moved
    console.say("\n  ".join([moved.problem, *moved.details]) + f"\nNothing was changed. {moved.remedy}")
    return True


def _pin_on_new_base(
    earlier: "Pins", assembly: "Assembly", again: str, fields: dict[str, object]
) -> "tuple[Pins, list[Loss]]":
    from imagegate.errors import Drift
    from imagegate.image import pinning
    from imagegate.workflows.pin import base_move

    move = fields["move"] = base_move.preview(earlier, assembly)
    base_move.print_move(move, assembly)
    try:
        return pinning.make_pins(assembly), list(base_move.lost_libraries(move, assembly))
    except Drift as error:
        remedy = base_move.ways_out(move, assembly, again) or error.remedy
        raise Drift(
            error.problem, details=error.details, remedy=remedy, fields={**fields, **error.fields}
        ) from None
