"""`push` and `release`: from the working tree to the registry, and through the gate."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from msgspec import UNSET, UnsetType

from imagegate import console
from imagegate.attest.records import now
from imagegate.channels import uncommitted
from imagegate.channels.events import MoveOutcome
from imagegate.channels.images import attaching, local
from imagegate.channels.images.earlier import of_same_inputs
from imagegate.channels.images.pushed import PushedImage, read_image
from imagegate.channels.images.stage_rules import rules_today
from imagegate.channels.promotion import Overrides, PromotionRequest, assess, promote
from imagegate.channels.push import checked_version_tag, is_built, push_image
from imagegate.channels.session import RegistrySession
from imagegate.errors import BadInput, ImagegateError, Refused, Unavailable
from imagegate.gate.reasons import failure_reason
from imagegate.gate.stage_status import stage_status
from imagegate.image.build.image import BuiltVariant
from imagegate.image.variant import Variant
from imagegate.verify.contents.early_scan import scanning_meanwhile
from imagegate.verify.executors.lookup import is_on_cluster
from imagegate.verify.runner import StageRun
from imagegate.workflows import side_by_side
from imagegate.workflows.building import build_with_facts
from imagegate.workflows.results import Result, terminal_only
from imagegate.workflows.verify import Verified, not_run_error, verify_built, verify_existing


class Planned(Result):
    """What `push` or `release` would do. The image's digest cannot be known without building it."""

    variant: str
    tag: str | None
    to: Sequence[str]
    registry: str | None = terminal_only()
    dry: bool = True


class Released(Verified):
    """The result of `push` and of `release`, as far as it came: the steps before a refusal stand."""

    digest: str | UnsetType = UNSET
    tag: str | UnsetType = UNSET
    reference: str | UnsetType = UNSET
    changed: bool | UnsetType = UNSET
    channels: dict[str, str] | UnsetType = UNSET
    is_new_push: bool = terminal_only(default=False)
    moves: Sequence[MoveOutcome] = terminal_only(default=())
    # The stages that this machine has no result for, and the command that runs them.
    unverified: Sequence[str] = terminal_only(default=())
    flags: str = terminal_only(default="")


def push(name: str, tag: str, enabled: Collection[str], allow_dirty: bool, dry: bool) -> Planned | Released:
    """Builds the image if need be, and pushes it with this machine's results."""
    variant = Variant.find(name, enabled)
    session, plan = _plan(variant, tag, (), allow_dirty)
    if dry:
        return plan
    built = _build(session, variant)
    return _pushed(session, built, tag, Released(variant.name))


def release(
    names: Sequence[str],
    every: bool,
    tag: str,
    to: str,
    enabled: Sequence[str],
    force: bool,
    allow_dirty: bool,
    dry: bool,
) -> Planned | Released | side_by_side.ReleasedSeveral:
    """Builds, verifies and pushes the image, and promotes it through each channel up to `to`."""
    if every and names:
        raise BadInput("--all and --variant were both given", remedy="Keep one of the two.")
    if every or len(names) > 1:
        flags = {
            f"--tag={tag}": tag,
            f"--to={to}": to,
            "--force": force,
            "--allow-dirty": allow_dirty,
            "--dry": dry,
        }
        return side_by_side.release_several(names, to, enabled, [flag for flag in flags if flags[flag]])
    variant = Variant.find("".join(names), enabled)
    channels = variant.repository.config().promotion_path(to) if to else []
    session, plan = _plan(variant, tag, channels, allow_dirty)
    if dry:
        return plan
    built = _build(session, variant)
    holder = session.home.client.manifest(tag) if tag else None
    is_taken = holder and not is_built(session.home, holder, built)
    if earlier := of_same_inputs(session, built, tag, holder) if holder and is_taken else None:
        result = _verified_earlier(session, variant, tag, earlier, force)
    else:
        result = _verified_and_pushed(session, built, tag, channels, force)
    if result.error:
        return result
    result = replace(result, channels={}, unverified=())
    try:
        for channel in channels:
            request = PromotionRequest(str(result.tag), channel, Overrides(allow_dirty=allow_dirty), not tag)
            result = _promoted(session, variant, result, request, to)
    except ImagegateError as error:
        return replace(result, error=error)
    return result


def _plan(
    variant: Variant, tag: str, channels: Sequence[str], allow_dirty: bool
) -> tuple[RegistrySession, Planned]:
    """Raises for whatever would stop the command after its slow part, and can be known before."""
    session = RegistrySession(variant.repository, variant.name, pushes=True)
    if tag:
        checked_version_tag(session, tag)
    for channel in (None, *channels):
        session.require_key(channel)
    if not allow_dirty and any(map(session.registry, (None, *channels))):
        uncommitted.refuse_uncommitted(variant)
    return session, Planned(variant.name, tag or None, channels, session.registry(None))


def _build(session: RegistrySession, variant: Variant) -> BuiltVariant:
    session.signer(None)
    session.home.client.prepare_push()
    return build_with_facts(variant)


def _verified_and_pushed(
    session: RegistrySession, built: BuiltVariant, tag: str, channels: Sequence[str], force: bool
) -> Released:
    # A cluster's stages wait for an upload, which scans the image first.
    uses_cluster = any(is_on_cluster(built.variant, stage) for stage in built.variant.stages)
    with scanning_meanwhile(() if uses_cluster else built.images) as await_scan:
        result = _verified(session, built, channels, force)
        if result.error:
            return result
        await_scan()
        try:
            return _pushed(session, built, tag, result)
        except ImagegateError as error:
            return replace(result, error=error)


def _verified(
    session: RegistrySession, built: BuiltVariant, channels: Sequence[str], force: bool
) -> Released:
    """With an error for each failure, of this run or an earlier one, that nobody has answered for."""
    variant, before = built.variant, local.read_local(session, built)
    policies = [session.config.channel(name) for name in channels]
    runs = verify_built(built, (), force, before, policies) if variant.stages else []
    result, after = Released.of(variant, runs), local.known_here(built, before.pushed)
    failures = [failure_reason(status, variant.flags) for status in after.stages if status.state == "failed"]
    if failures and after.pushed:
        # So that a failure reaches an image which passed before, and was pushed then.
        attaching.attach(session, after.pushed.manifest, after.attachments, session.signer(None))
    problem = f"{len(failures)} of {len(runs)} stages failed"
    return replace(
        result, error=Refused(problem, failures) if failures else _left_unrun(variant, runs, after)
    )


def _verified_earlier(
    session: RegistrySession, variant: Variant, tag: str, earlier: PushedImage, force: bool
) -> Released:
    """The same for the image that has the tag already, which takes the place of the one just built."""
    reference = session.home.repository.with_digest(earlier.digest)
    console.note(f"{tag} names an image of the same inputs already, so the release goes on with {reference}")
    runs = verify_existing(variant, str(reference), (), force)[1] if variant.stages else []
    session.home.refresh()
    rules = rules_today(
        session, read_image(session, earlier.manifest, [session.home], session.keyring(None)), ()
    )
    stages = (stage_status(rule, rules.records, now()) for rule in rules.stages)
    failures = [failure_reason(status, variant.flags) for status in stages if status.state == "failed"]
    return replace(
        Released.of(variant, runs),
        digest=earlier.digest,
        tag=tag,
        reference=str(reference.with_tag(tag)),
        changed=not all(run.cached for run in runs),
        error=Refused(f"{len(failures)} of {len(runs)} stages failed", failures) if failures else None,
    )


def _left_unrun(variant: Variant, runs: Sequence[StageRun], known: local.LocalImage) -> Unavailable | None:
    """A machine with no GPU pushes for another to finish the work. A cluster is that other, so its trouble stops."""
    settled = {status.stage for status in known.stages if status.state in ("passed", "waived")}
    on_cluster = {stage.name for stage in variant.stages if is_on_cluster(variant, stage)} - settled
    unrun = [
        run.evidence for run in runs if run.evidence.result == "not-run" and run.evidence.stage in on_cluster
    ]
    push = f"invoke push {variant.flags} --tag=TAG"
    remedy = f"Mend the cause, and run the command again. To tag the image without them: {push}"
    return not_run_error(unrun, len(runs), remedy)


def _pushed(session: RegistrySession, built: BuiltVariant, tag: str, result: Released) -> Released:
    pushed = push_image(session, built, tag or None)
    return replace(
        result,
        digest=pushed.digest,
        tag=pushed.tag,
        reference=str(pushed.reference),
        changed=pushed.changed,
        is_new_push=pushed.changed,
        unverified=[stage.name for stage in built.variant.stages if stage.name not in pushed.stages],
        flags=built.variant.flags,
    )


def _promoted(
    session: RegistrySession, variant: Variant, result: Released, request: PromotionRequest, last: str
) -> Released:
    try:
        outcome = promote(session, request, variant=variant)
    except Refused as refusal:
        # A channel on the way may hold a newer image by now, which is no matter if this one has been through it.
        if request.channel == last or [reason.code for reason in refusal.reasons] != ["older"]:
            raise
        given = assess(session, request, variant).given
        if given.log.longest_stay(given.digest, now()) is None:
            raise
        return result
    moves = [*result.moves, outcome]
    channels = {each.move.channel: str(each.reference) for each in moves}
    return replace(result, moves=moves, channels=channels, changed=result.changed or outcome.state == "moved")
