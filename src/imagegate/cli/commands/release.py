"""`push` and `release`: from the working tree to the registry."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from imagegate.cli.command import ENABLE, VARIANT, Fields, command, listed, required
from imagegate.cli.commands.channels import ALLOW_DIRTY, say_promoted

if TYPE_CHECKING:
    from imagegate.channels.push import Pushed
    from imagegate.config.repository import Repository
    from imagegate.image.variant import Variant


@command(
    example="invoke push --variant=cpu --tag=v1.2",
    help={
        "variant": VARIANT,
        "tag": "The version tag. It never moves.",
        "enable": ENABLE,
        "allow_dirty": ALLOW_DIRTY,
    },
    repeated=["enable"],
)
def push(
    variant: str = "", tag: str = "", enable: Sequence[str] = (), allow_dirty: bool = False, dry: bool = False
) -> Fields:
    """Push the image, with this machine's results as signed evidence."""
    from imagegate import console
    from imagegate.channels import push as pushing
    from imagegate.channels.session import RegistrySession
    from imagegate.config.repository import Repository
    from imagegate.engine.connect import connect
    from imagegate.image.build.image import build_image
    from imagegate.image.variant import Variant

    repository = Repository.find()
    target = Variant.load(repository, repository.choose_variant(variant), listed(enable))
    session = RegistrySession(repository, target.name, pushes=True)
    pushing.checked_version_tag(session, required("tag", tag))
    _require_commit(target, [], allow_dirty)
    if dry:
        return _plan(target, tag, [], "build")
    signer, engine = session.signer(None), connect(target.config.runs_on)
    pushed = pushing.push(session, build_image(target, engine), tag, signer)
    _say_pushed(pushed)
    if unverified := [stage.name for stage in target.stages if stage.name not in pushed.stages]:
        console.say(f"This machine has no result for {', '.join(unverified)}. On any machine, run:")
        console.say(f"  invoke verify {target.flags} --image={pushed.reference}")
    return _pushed_fields(target.name, pushed)


@command(
    example="invoke release --variant=cpu --to=stable",
    help={
        "variant": f"{VARIANT} Several, with commas, run side by side.",
        "all": "Every variant that is pinned.",
        "tag": "The version tag. Default: one made from the image's ID.",
        "to": "Promote through each channel up to this one. Default: only push.",
        "enable": ENABLE,
        "force": "Run stages again, even those that have passed.",
        "allow_dirty": ALLOW_DIRTY,
    },
    repeated=["variant", "enable"],
)
def release(
    variant: Sequence[str] = (),
    all: bool = False,
    tag: str = "",
    to: str = "",
    enable: Sequence[str] = (),
    force: bool = False,
    allow_dirty: bool = False,
    dry: bool = False,
) -> Fields:
    """Build, verify, push and promote."""
    from imagegate.channels.push import checked_version_tag
    from imagegate.channels.session import RegistrySession
    from imagegate.config.repository import Repository
    from imagegate.errors import BadInput
    from imagegate.image.variant import Variant

    repository, names = Repository.find(), listed(variant)
    if all and names:
        raise BadInput("--all and --variant were both given", remedy="Keep one of the two.")
    road = repository.config().promotion_path(to) if to else []
    if all or len(names) > 1:
        given = {
            f"--tag={tag}": tag,
            f"--to={to}": to,
            "--force": force,
            "--allow-dirty": allow_dirty,
            "--dry": dry,
        }
        return _release_several(repository, names, listed(enable), [flag for flag in given if given[flag]])

    target = Variant.load(repository, repository.choose_variant("".join(names)), listed(enable))
    if tag:
        checked_version_tag(RegistrySession(repository, target.name), tag)
    _require_commit(target, road, allow_dirty)
    if dry:
        return _plan(target, tag, road, "build and verify")
    return _release_one(target, tag, road, force, allow_dirty)


def _require_commit(target: "Variant", road: Sequence[str], allow_dirty: bool) -> None:
    from imagegate.channels.session import RegistrySession
    from imagegate.channels.uncommitted import refuse_uncommitted

    if not allow_dirty and any(map(RegistrySession(target.repository, target.name).registry, (None, *road))):
        refuse_uncommitted(target)


def _release_one(target: "Variant", tag: str, road: Sequence[str], force: bool, allow_dirty: bool) -> Fields:
    from imagegate import console
    from imagegate.channels.push import Pushed
    from imagegate.errors import Refused
    from imagegate.report.stages import print_stages, stage_fields
    from imagegate.workflows import release as pipeline

    checked = pipeline.build_and_verify(target, road, force, allow_dirty)
    fields: dict[str, object] = {"variant": target.name, "stages": stage_fields(checked.stages)}
    if checked.stages:
        print_stages(checked.stages)
    if checked.failures:
        raise Refused(
            f"{len(checked.failures)} of {len(checked.stages)} stages failed", checked.failures, fields=fields
        )
    channels: dict[str, str] = {}
    try:
        for step in pipeline.publish(checked, tag or None):
            if isinstance(step, Pushed):
                _say_pushed(step)
                fields |= {**_pushed_fields(target.name, step), "channels": channels}
            else:
                say_promoted(step, dry=False)
                channels[step.channel] = str(step.reference)
                fields["changed"] = fields["changed"] or step.changed
    except Refused as refusal:
        refusal.fields = {**fields, **refusal.fields}
        raise
    if not road:
        console.say(f"Next: invoke promote --variant={target.name} --tag={fields['tag']} --to=CHANNEL")
    return fields


def _release_several(
    repository: "Repository", names: Sequence[str], enabled: Sequence[str], flags: Sequence[str]
) -> Fields:
    from imagegate import console
    from imagegate.errors import BadInput, Drift, suggest
    from imagegate.workflows import side_by_side

    for name in names:
        repository.variant_path(name)
    skipped = [] if names else [n for n in repository.variant_names() if not repository.pins_path(n).exists()]
    for name in skipped:
        console.warn(f"skipping {name}, which is not pinned. To pin it: invoke pin --variant={name}")
    chosen = names or [name for name in repository.variant_names() if name not in skipped]
    if not chosen:
        raise Drift("no variant is pinned", remedy="Run: invoke pin --variant=NAME")
    # An overlay is switched on in the variants that have it.
    overlays = {name: repository.variant(name).overlays if enabled else () for name in chosen}
    known = {overlay for own in overlays.values() for overlay in own}
    if unknown := [overlay for overlay in enabled if overlay not in known]:
        raise BadInput(
            f"none of these variants lists the overlay '{unknown[0]}'", remedy=suggest(unknown[0], known)
        )
    reports = side_by_side.release_each(
        repository, {n: [*flags, *(f"--enable={o}" for o in enabled if o in overlays[n])] for n in chosen}
    )
    outcomes = [
        r.get("digest", "would be released") if r["ok"] else r["error"].splitlines()[0] for r in reports
    ]
    console.table(["variant", "result"], list(zip(chosen, outcomes, strict=True)))
    fields: dict[str, object] = {"variants": reports, "skipped": skipped}
    if error := side_by_side.failure(reports, fields):
        raise error
    return fields


def _plan(target: "Variant", tag: str, road: Sequence[str], first: str) -> Fields:
    """The image's digest cannot be known without building it."""
    from imagegate import console
    from imagegate.channels.session import RegistrySession

    session = RegistrySession(target.repository, target.name)
    for channel in (None, *road):
        session.require_key(channel)
    where = session.registry(None) or "the embedded registry"
    then = f", then promote it to {' and '.join(road)}" if road else ""
    console.say(f"Would {first} {target.name}, and push it to {where} as {tag or 'build-ID'}{then}.")
    return {"variant": target.name, "tag": tag or None, "to": road, "dry": True}


def _say_pushed(pushed: "Pushed") -> None:
    from imagegate import console

    console.say(f"{'Pushed' if pushed.changed else 'Already pushed:'} {pushed.reference}@{pushed.digest}")


def _pushed_fields(variant: str, pushed: "Pushed") -> Fields:
    return {
        "variant": variant,
        "digest": pushed.digest,
        "tag": pushed.tag,
        "reference": str(pushed.reference),
        "changed": pushed.changed,
    }
