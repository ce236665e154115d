"""Deciding about a release: promoting it, rolling it back, rejecting it, and answering for a stage."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime

from msgspec import UNSET, UnsetType

from imagegate.attest.records import AcceptedRecord
from imagegate.channels import decisions, promotion, rollback
from imagegate.channels.events import MoveOutcome
from imagegate.channels.promotion import Overrides as Overrides
from imagegate.channels.session import RegistrySession
from imagegate.image.variant import Variant
from imagegate.verify.evidence import Evidence
from imagegate.workflows.building import build_with_facts
from imagegate.workflows.opening import image_name, open_session
from imagegate.workflows.results import Result, terminal_only


class ChannelMoved(Result):
    """The result of `promote` and, with the last two fields in place of the three before, of `rollback`."""

    variant: str
    channel: str
    digest: str
    reference: str
    changed: bool
    outcome: MoveOutcome = terminal_only()
    previous: str | UnsetType | None = UNSET
    evidence: tuple[AcceptedRecord, ...] | UnsetType = UNSET
    dismissals: tuple[AcceptedRecord, ...] | UnsetType = UNSET
    tag: str | UnsetType | None = UNSET
    withdrawn: tuple[str, ...] | UnsetType = UNSET


class Rejected(Result):
    """The result of `reject`. `channels` still hold the image."""

    variant: str
    digest: str
    reason: str
    channels: Sequence[str]


class StageAnswered(Result):
    """The result of `waive` and of `dismiss`. `digest` is None for an image that is not pushed."""

    variant: str
    digest: str | None
    stage: str
    answered: Sequence[Evidence] = terminal_only()
    image_id: str = terminal_only()
    expires: datetime | UnsetType = UNSET
    reason: str | UnsetType = UNSET
    # How many failures were dismissed.
    failures: int | UnsetType = UNSET


def promote(
    variant: str, tag: str, digest: str, channel: str, overrides: Overrides, dry: bool
) -> ChannelMoved:
    """Moves the channel to the image if the gate agrees, and otherwise raises Refused."""
    if overrides.accepted_changes or overrides.reason:
        overrides = replace(overrides, reason=decisions.checked_reason(overrides.reason))
    request = promotion.PromotionRequest(image_name(tag, digest), channel, overrides)
    return _moved(promotion.promote(open_session(variant), request, dry=dry))


def roll_back(variant: str, channel: str, digest: str, reason: str, dry: bool) -> ChannelMoved:
    """Returns the channel to the release before, or to `digest`."""
    to, reason = image_name("", digest) if digest else None, reason and decisions.checked_reason(reason)
    return _moved(rollback.roll_back(open_session(variant), channel, to=to, reason=reason, dry=dry))


def reject(variant: str, tag: str, digest: str, reason: str, dry: bool) -> Rejected:
    """Bans the image from every channel."""
    session = open_session(variant)
    ban = decisions.reject(session, image_name(tag, digest), reason, dry)
    holding = [c for c in session.config.channels if session.store(c).client.resolve(c) == ban.digest]
    return Rejected(session.variant, ban.digest, ban.reason, holding)


def answer_for_stage(
    variant: str,
    tag: str,
    digest: str,
    stage: str,
    reason: str,
    expires: str | None,
    enabled: Collection[str],
    dry: bool,
) -> StageAnswered:
    """Waives the stage until `expires` or, with None, dismisses its failures."""
    session, reason = open_session(variant), decisions.checked_reason(reason)
    expiry = None if expires is None else decisions.parse_expiry(expires)
    subject = _subject(session, tag, digest, stage, enabled)
    decision = (
        decisions.waiver(session, subject, reason, expiry)
        if expiry
        else decisions.dismissal(session, subject, reason)
    )
    if not dry:
        decisions.record(session, subject, decision)
    answered = subject.coverable if expiry else [failure.value for failure in subject.failures]
    result = StageAnswered(session.variant, subject.digest or None, stage, answered, subject.image_id)
    return (
        replace(result, expires=expiry) if expiry else replace(result, reason=reason, failures=len(answered))
    )


def _subject(
    session: RegistrySession, tag: str, digest: str, stage: str, enabled: Collection[str]
) -> decisions.DecisionSubject:
    if tag or digest:
        return decisions.pushed_subject(session, image_name(tag, digest), stage)
    variant = Variant.load(session.repository, session.variant, enabled)
    return decisions.local_subject(session, build_with_facts(variant), stage)


def _moved(outcome: MoveOutcome) -> ChannelMoved:
    move, changed = outcome.move, outcome.state == "moved"
    result = ChannelMoved(move.variant, move.channel, move.digest, str(outcome.reference), changed, outcome)
    if move.action == "rollback":
        return replace(result, tag=move.version.tag, withdrawn=move.withdrawn)
    return replace(result, previous=move.previous, evidence=move.accepted, dismissals=move.dismissals)
