"""Whether a channel's or a tag's image may be deployed: its signed record agrees, and nothing bad is known of it.

The gate is not asked again, so a release stays deployable when the repository's pins and policy move on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from imagegate.attest import reading
from imagegate.attest.records import Attestation, ChannelMove, now, short
from imagegate.channels import bans, moves, rollback
from imagegate.channels.images import stage_rules
from imagegate.channels.images.pushed import PushedImage, read_image, read_in_channel
from imagegate.channels.session import NothingPushed, RegistrySession
from imagegate.errors import Reason, Refused
from imagegate.gate.channel_log import ChannelLog
from imagegate.gate.reasons import DISTRUST, ReasonWriter
from imagegate.gate.stage_status import stage_status
from imagegate.reference import Reference


@dataclass(frozen=True)
class ResolvedRelease:
    """An image by digest, with the version tag that its signed record gives it."""

    reference: Reference
    tag: str | None


def resolve_channel(session: RegistrySession, channel: str) -> ResolvedRelease:
    """Returns the release that the channel holds, or raises Refused with every reason not to deploy it."""
    session.config.channel(channel)
    try:
        store, keyring = session.store(channel), session.keyring(channel)
    except NothingPushed:
        raise _refused(session, channel, None, [_empty(session, channel)]) from None
    manifest = store.client.manifest(channel)
    digest = manifest.digest if manifest else None
    log = moves.read_log(store, channel, keyring, digest)
    if manifest is None:
        reason = _moved(session, channel, log, None) if log.head else _empty(session, channel)
        raise _refused(session, channel, None, [reason])
    reference = store.repository.with_digest(manifest.digest)
    say = ReasonWriter(session.variant, channel, str(reference), manifest.digest)
    # A move under a key that we lack is refused for that, and not as a tag that was set by hand.
    placed = next((m for m in (log.head, *log.moves[-1:]) if m and m.value.digest == digest), None)
    if placed is None:
        withdrawal = log.withdrawal(manifest.digest)
        reasons = [
            _moved(session, channel, log, digest),
            *([say.withdrawn(withdrawal)] if withdrawal else []),
        ]
        raise _refused(session, channel, digest, reasons)
    image = read_in_channel(session, manifest, channel)
    if reasons := [
        *map(say.damaged, log.damaged),
        *rollback.objections(placed, image.records, keyring, say),
        *_standing_failures(session, image, [placed.value], say),
    ]:
        raise _refused(session, channel, digest, reasons)
    return ResolvedRelease(reference, placed.value.version.tag)


def resolve_tag(session: RegistrySession, tag: str) -> ResolvedRelease:
    """Returns the image that was pushed under this version tag, or raises Refused as `resolve_channel` does."""
    image = read_tagged(session, tag)
    say = reason_writer(session, image)
    promotions = reading.promotions_of(
        map(session.store, session.places), image.digest, session.keyring(None)
    )
    if reasons := [
        *tag_objections(session, image, tag),
        *map(say.damaged, image.records.damaged),
        *(say.rejected(rejection) for rejection in image.records.rejections if rejection.from_known_key),
        *(() if promotions else _rejected_inputs(session, image, say)),
        *withdrawals(session, image, promotions),
        *_revoked_passes(image, say),
        *_standing_failures(session, image, promotions, say),
    ]:
        raise _refused(session, tag, image.digest, reasons)
    return ResolvedRelease(session.home.repository.with_digest(image.digest), tag)


def read_tagged(session: RegistrySession, name: str) -> PushedImage:
    """Returns the image of this name, with the records of every registry of the variant."""
    stores = [session.store(place) for place in session.places]
    return read_image(session, session.require(name), stores, session.keyring(None))


def reason_writer(session: RegistrySession, image: PushedImage) -> ReasonWriter:
    """Returns the writer of reasons for an image that is in no channel in particular. Remedies name the first."""
    reference = str(session.home.repository.with_digest(image.digest))
    return ReasonWriter(
        session.variant, next(iter(session.config.channels), "CHANNEL"), reference, image.digest
    )


def tag_objections(session: RegistrySession, image: PushedImage, tag: str) -> Iterator[Reason]:
    """Yields a reason unless a trusted record of a push gives this tag to this image."""
    builds = [build for build in image.records.builds if build.value.tag == tag]
    again = (
        f"push it under a new tag, with a trusted key: invoke release --variant={session.variant} --tag=TAG"
    )
    if any(build.trusted for build in builds):
        return
    if builds:
        code, words = DISTRUST[builds[-1].trust]
        yield Reason(code, None, f"the record of its push {words.format(key=builds[-1].key)}", again)
    elif others := reading.builds_tagged(session.home, tag, session.keyring(None)):
        moved = reason_writer(session, image).tag_moved(tag, others[-1].digest)
        yield replace(moved, remedy=f"crane tag {session.home.repository}@{others[-1].digest} {tag}")
    else:
        yield Reason(
            "tag-moved", None, f"no signed record gives the tag {tag} to {short(image.digest)}", again
        )


def withdrawals(
    session: RegistrySession, image: PushedImage, promotions: Sequence[ChannelMove]
) -> Iterator[Reason]:
    """Yields a reason for each channel that has rolled back this image, or another build of its inputs."""
    version, say = bans.version_of(image), reason_writer(session, image)
    keys = [*filter(None, [version.inputs, version.source and moves.source_key(version.source)])]
    for channel in session.config.channels:
        log = moves.read_log(session.store(channel), channel, session.keyring(channel), image.digest, keys)
        yield from map(say.damaged, log.damaged)
        if withdrawal := log.withdrawal(image.digest, version, promotions):
            yield say.withdrawn(withdrawal)


def _rejected_inputs(session: RegistrySession, image: PushedImage, say: ReasonWriter) -> Iterator[Reason]:
    """Only for an image that the gate has never passed: any other came before the ban, or was reinstated."""
    related = reading.rejections_of_inputs(session.home, image.own_labels.inputs, session.keyring(None))
    for rejection in related.rejections:
        ban, is_other = rejection.value.ban, rejection.value.digest != image.digest
        if is_other and rejection.from_known_key and ban and ban.reaches(bans.version_of(image), ()):
            yield say.rejected_inputs(rejection)


def _revoked_passes(image: PushedImage, say: ReasonWriter) -> Iterator[Reason]:
    passes = [e for e in image.records.evidence if e.value.result == "passed"]
    vouched_for = {e.value.stage for e in passes if e.trusted}
    for stage, key in {e.value.stage: e.key for e in passes if e.trust == "revoked"}.items():
        if stage not in vouched_for:
            reason = say.untrusted_record(f"{stage}: the evidence", stage, "revoked", key)
            yield replace(
                reason, remedy=f"invoke verify --variant={say.variant} --image={say.reference} --force"
            )


def _standing_failures(
    session: RegistrySession, image: PushedImage, promotions: Sequence[ChannelMove], say: ReasonWriter
) -> Iterator[Reason]:
    """Under today's stages, and under those that its promotions rested on. `dismiss` and `waive` reach both."""
    today = stage_rules.rules_today(session, image, promotions)
    views = [today, *(stage_rules.rules_of_promotion(session, image, move) for move in promotions)]
    if not promotions:
        # No gate has seen that a changed check has passed since.
        unpassed = (
            rule for rule in today.stages if stage_status(rule, today.records, now()).state != "passed"
        )
        views.append(replace(today, stages=[replace(rule, definitions=None) for rule in unpassed]))
    for view in views:
        for rule in view.stages:
            if (status := stage_status(rule, view.records, now())).is_standing:
                yield say.stage(status, rule, now())


def _empty(session: RegistrySession, channel: str) -> Reason:
    remedy = f"invoke release --variant={session.variant} --to={channel}"
    return Reason("no-release", None, f"{channel} holds no release", remedy)


def _moved(session: RegistrySession, channel: str, log: ChannelLog, digest: str | None) -> Reason:
    head: Attestation[ChannelMove] | None = log.head
    found = f"names {short(digest)}" if digest else "has been deleted"
    recorded = (
        f"its newest signed record names {short(head.value.digest)}" if head else "no signed record does"
    )
    remedy = f"see how to put it right: invoke status --variant={session.variant} --channel={channel}"
    return Reason("tag-moved", None, f"the tag {channel} {found}, and {recorded}", remedy)


def _refused(session: RegistrySession, name: str, digest: str | None, reasons: Sequence[Reason]) -> Refused:
    problem = f"{session.variant} {name} may not be deployed"
    return Refused(problem, list(dict.fromkeys(reasons)), fields={"digest": digest})
