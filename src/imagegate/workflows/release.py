"""`release` for one variant: build, verify, push, and each channel on the road."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from imagegate.attest.keys import Signer
from imagegate.attest.records import now
from imagegate.channels import push, uncommitted
from imagegate.channels.images import attaching, local
from imagegate.channels.promotion import Promotion, PromotionRequest, assess, promote
from imagegate.channels.session import RegistrySession
from imagegate.engine.connect import connect
from imagegate.errors import Reason, Refused
from imagegate.gate import judge
from imagegate.gate.reasons import failure_reason
from imagegate.gate.stage_status import ids_by_stage, is_worth_reusing
from imagegate.image.build.image import BuiltImage, build_image
from imagegate.image.variant import Variant
from imagegate.verify import runner


@dataclass(frozen=True)
class Checked:
    """An image that has been built and verified, and the channels that it is to go through."""

    session: RegistrySession
    signer: Signer
    built: BuiltImage
    stages: Sequence[runner.StageRun]
    road: Sequence[str]
    allow_dirty: bool
    # The failures, of this run or an earlier one, that nobody has answered for.
    failures: Sequence[Reason]


def build_and_verify(variant: Variant, road: Sequence[str], force: bool, allow_dirty: bool) -> Checked:
    session = RegistrySession(variant.repository, variant.name, pushes=True)
    # Before the slow part, so that a missing key or a registry that is down is known at once.
    for channel in road:
        session.require_key(channel)
    signer = session.signer(None)
    session.home.client.ping()

    engine = connect(variant.config.runs_on)
    built = build_image(variant, engine)
    before = local.read_local(session, built)
    rules = [
        *before.rules,
        *(judge.in_channel(r, session.config.channel(c)) for c in road for r in before.rules),
    ]
    candidate = replace(runner.ImageToVerify.of(built), follows=ids_by_stage(before.records))
    stages = (
        runner.verify(
            variant, engine, candidate, (), force, lambda e: is_worth_reusing(e, rules, before.records, now())
        )
        if variant.stages
        else []
    )
    after = local.known_here(built, before.pushed)
    failures = [failure_reason(status, variant.flags) for status in after.stages if status.state == "failed"]
    if failures and after.pushed:
        # So that a failure reaches an image which passed before, and was pushed then.
        drafts = attaching.new_drafts(session.home, after.pushed.digest, after.attachments, signer)
        attaching.publish(session, after.pushed.manifest, drafts, signer)
    return Checked(session, signer, built, stages, road, allow_dirty, failures)


def publish(checked: Checked, tag: str | None) -> Iterator[push.Pushed | Promotion]:
    """Each step as it is done, since those before a refusal stand."""
    session, variant = checked.session, checked.built.variant
    pushed = push.push(session, checked.built, tag, checked.signer)
    yield pushed
    commit = (
        None
        if tag
        else uncommitted.current_commit(session.repository.root, uncommitted.uncommitted_files(variant))
    )
    for channel in checked.road:
        request = PromotionRequest(
            pushed.tag, channel, allow_dirty=checked.allow_dirty, as_of=commit, is_present=not tag
        )
        try:
            yield promote(session, request, variant=variant)
        except Refused as refusal:
            if channel == checked.road[-1] or not _has_moved_on(session, request, refusal, variant):
                raise


def _has_moved_on(
    session: RegistrySession, request: PromotionRequest, refusal: Refused, variant: Variant
) -> bool:
    """Whether the image has been through this channel, which now holds a newer one."""
    if [reason.code for reason in refusal.reasons] != ["older"]:
        return False
    case = assess(session, request, variant).case
    return case.log.longest_stay(case.digest, now()) is not None
