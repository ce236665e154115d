"""`release` for one variant: build, verify, push, and each channel on the road."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from imagegate.engine.connect import connect
from imagegate.errors import Reason, Refused
from imagegate.image.build import Built, build_image
from imagegate.image.target import Target
from imagegate.release import attaching, gate, local_image, push, uncommitted
from imagegate.release.keys import Signer
from imagegate.release.promotion import Promotion, Request, assess, promote
from imagegate.release.reasons import failure_reason
from imagegate.release.records import now
from imagegate.release.site import Site
from imagegate.release.stage_status import ids_by_stage, is_worth_reusing
from imagegate.verify import runner


@dataclass(frozen=True)
class Checked:
    """An image that has been built and verified, and the channels that it is to go through."""

    site: Site
    signer: Signer
    built: Built
    stages: Sequence[runner.StageRun]
    road: Sequence[str]
    allow_dirty: bool
    # The failures, of this run or an earlier one, that nobody has answered for.
    failures: Sequence[Reason]


def build_and_verify(target: Target, road: Sequence[str], force: bool, allow_dirty: bool) -> Checked:
    site = Site(target.repository, target.name, pushes=True)
    # Before the slow part, so that a missing key or a registry that is down is known at once.
    for channel in road:
        site.require_key(channel)
    signer = site.signer(None)
    site.home.client.ping()

    engine = connect(target.variant.runs_on)
    built = build_image(target, engine)
    before = local_image.read_local(site, built)
    rules = [*before.rules, *(gate.in_channel(r, site.policy.channel(c)) for c in road for r in before.rules)]
    candidate = replace(runner.Candidate.of(built), follows=ids_by_stage(before.records))
    stages = (
        runner.verify(
            target, engine, candidate, (), force, lambda e: is_worth_reusing(e, rules, before.records, now())
        )
        if target.stages
        else []
    )
    after = local_image.known_here(built, before.pushed)
    failures = [failure_reason(status, target.flags) for status in after.stages if status.state == "failed"]
    if failures and after.pushed:
        # So that a failure reaches an image which passed before, and was pushed then.
        drafts = attaching.new_drafts(site.home, after.pushed.digest, after.attachments, signer)
        attaching.publish(site, after.pushed.manifest, drafts, signer)
    return Checked(site, signer, built, stages, road, allow_dirty, failures)


def publish(checked: Checked, tag: str | None) -> Iterator[push.Pushed | Promotion]:
    """Each step as it is done, since those before a refusal stand."""
    site, target = checked.site, checked.built.assembly.target
    pushed = push.push(site, checked.built, tag, checked.signer)
    yield pushed
    commit = (
        None
        if tag
        else uncommitted.current_commit(site.repository.root, uncommitted.uncommitted_files(target))
    )
    for channel in checked.road:
        request = Request(
            pushed.tag, channel, allow_dirty=checked.allow_dirty, as_of=commit, is_present=not tag
        )
        try:
            yield promote(site, request, target=target)
        except Refused as refusal:
            if channel == checked.road[-1] or not _has_moved_on(site, request, refusal, target):
                raise


def _has_moved_on(site: Site, request: Request, refusal: Refused, target: Target) -> bool:
    """Whether the image has been through this channel, which now holds a newer one."""
    if [reason.code for reason in refusal.reasons] != ["older"]:
        return False
    case = assess(site, request, target).case
    return case.log.longest_stay(case.digest, now()) is not None
