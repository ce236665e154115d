"""What people decide about one image: to ban it, to excuse a stage for a time, or to dismiss its failures."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from imagegate.attest import reading
from imagegate.attest.records import (
    Attestation,
    Attestations,
    Dismissal,
    Rejection,
    Waiver,
    now,
    record_id,
    short,
)
from imagegate.attest.store import UnsignedRecord
from imagegate.channels import bans
from imagegate.channels.images import attaching, stage_rules, unsigned
from imagegate.channels.images import local as local_image
from imagegate.channels.images.pushed import read_image
from imagegate.channels.session import RegistrySession
from imagegate.config.channels import parse_deadline, parse_duration
from imagegate.errors import BadInput, suggest
from imagegate.gate.stage_status import StageRule, counted_failures
from imagegate.image.build.image import BuiltVariant
from imagegate.registry.manifests import Manifest
from imagegate.verify.evidence import Evidence

LONGEST_REASON = 2000
LONGEST_WAIVER = timedelta(days=366)


@dataclass(frozen=True)
class DecisionSubject:
    """The image that a decision is about, and what is known of one of its stages."""

    stage: str
    records: Attestations
    failures: Sequence[Attestation[Evidence]]
    # None for an image that is not pushed. The decision then waits under the engine's ID.
    manifest: Manifest | None
    image_id: str = ""

    @property
    def digest(self) -> str:
        """The image's digest, or "" before its push."""
        return self.manifest.digest if self.manifest else ""

    @property
    def coverable(self) -> list[Evidence]:
        """The failures that a waiver would be signed over: those that may be conclusive, and are not dismissed."""
        dismissed = {failure for d in self.records.dismissals if d.trusted for failure in d.value.failures}
        failures = (e.value for e in self.failures)
        return [e for e in failures if e.conclusive is not False and record_id(e) not in dismissed]


def pushed_subject(session: RegistrySession, name: str, stage: str) -> DecisionSubject:
    """Returns the subject that a tag, a channel or a digest stands for."""
    manifest, stores, keyring = session.require(name), session.stores_in_reach(), session.keyring(None)
    image = read_image(session, manifest, stores, keyring)
    promotions = reading.promotions_of(stores, image.digest, keyring)
    # A rollback judges by what a promotion rested on, so its failures must be within reach as well.
    views = [
        stage_rules.rules_today(session, image, promotions),
        *(stage_rules.rules_of_promotion(session, image, promotion) for promotion in promotions),
    ]
    rules = [rule for view in views for rule in view.stages]
    if not any(rule.stage == stage for rule in rules):
        _require_stage(session, stage)
    local = (e.value for view in views for e in view.records.evidence if not e.record)
    records = unsigned.with_unsigned(image.records, {record_id(e): e for e in local}.values())
    return DecisionSubject(stage, records, _failures(rules, stage, records), manifest)


def local_subject(session: RegistrySession, built: BuiltVariant, stage: str) -> DecisionSubject:
    """Returns the subject for the working tree's image, which may have been pushed already."""
    _require_stage(session, stage)
    image = local_image.read_local(session, built)
    manifest = image.pushed.manifest if image.pushed else None
    return DecisionSubject(
        stage, image.records, _failures(image.rules, stage, image.records), manifest, built.id
    )


def reject(session: RegistrySession, name: str, reason: str, dry: bool) -> Rejection:
    """Returns the rejection of the named image, and publishes it unless `dry`."""
    reason, keyring = checked_reason(reason), session.keyring(None)
    image = read_image(session, session.require(name), [session.home], keyring)
    rejection = Rejection(
        **session.authorship(image.digest), reason=reason, ban=bans.ban_of(session, bans.version_of(image))
    )
    if not dry:
        signer = session.trusted_signer(None)
        own = (ban.value for ban in image.records.rejections if ban.trusted and ban.key_id == signer.id)
        is_repeat = any(ban.reason == reason for ban in own)
        inputs = image.own_labels.inputs
        draft = UnsignedRecord("rejection", rejection, short(inputs), (inputs,) if inputs else ())
        attaching.publish(session, image.manifest, [] if is_repeat else [draft], signer)
    return rejection


def waiver(session: RegistrySession, subject: DecisionSubject, reason: str, expires: datetime) -> Waiver:
    """Returns a waiver that covers the stage's repeats if, and only if, a failure of it is known now."""
    return Waiver(
        **session.authorship(subject.digest),
        stage=subject.stage,
        reason=reason,
        expires=expires,
        covers=tuple(sorted({failure.definition for failure in subject.coverable})),
    )


def dismissal(session: RegistrySession, subject: DecisionSubject, reason: str) -> Dismissal:
    """Returns a dismissal of the stage's failures that are known now, and of no later one."""
    if not subject.failures:
        raise BadInput(
            f"no failure of the stage '{subject.stage}' stands against this image, so there is none to dismiss",
            remedy="A failure that another machine has not yet attached must be dismissed there, or after its "
            f"`push`. See what is known: invoke report --variant={session.variant}",
        )
    results = (e.value for e in subject.records.evidence if e.value.stage == subject.stage)
    new = Dismissal(
        **session.authorship(subject.digest),
        stage=subject.stage,
        reason=reason,
        failures=tuple(sorted({record_id(e.value) for e in subject.failures})),
        passes=tuple(sorted({record_id(e) for e in results if e.result == "passed"})),
    )
    # A repeat is the same decision: a second one would ask for yet another pass after it.
    earlier = (d.value for d in subject.records.dismissals if d.trusted)
    return next((d for d in earlier if (d.failures, d.reason) == (new.failures, reason)), new)


def record(session: RegistrySession, subject: DecisionSubject, decision: Waiver | Dismissal) -> None:
    """Publishes the decision with the failures that it answers for, or keeps it for the image's push to sign."""
    if subject.manifest is None:
        unsigned.keep_decision(subject.image_id, decision)
    else:
        values = [*(e.value for e in subject.failures if not e.record), decision]
        attaching.attach(session, subject.manifest, values, session.trusted_signer(None))


def checked_reason(text: str) -> str:
    """Returns the text on one line, or raises BadInput if it cannot be a decision's reason."""
    reason = " ".join(text.split())
    if not reason or len(reason) > LONGEST_REASON or not reason.isprintable():
        raise BadInput(
            f"--reason must be printable text of 1 to {LONGEST_REASON} characters",
            remedy="Say why in a sentence or two: it is shown wherever this release is.",
        )
    return reason


def parse_expiry(text: str) -> datetime:
    """Returns when a waiver of this duration or date ends, or raises BadInput."""
    length = parse_duration(text)
    expiry = parse_deadline(text) if length is None else now() + length
    if expiry is None or not now() < expiry <= now() + LONGEST_WAIVER:
        raise BadInput(
            f"--expires={text} is not a time in the next {LONGEST_WAIVER.days} days",
            remedy="Give a duration such as 12h or 7d, or a date as YYYY-MM-DD.",
        )
    return expiry


def _failures(rules: Sequence[StageRule], stage: str, records: Attestations) -> list[Attestation[Evidence]]:
    found = (e for rule in rules if rule.stage == stage for e in counted_failures(rule, records))
    return list({record_id(e.value): e for e in found}.values())


def _require_stage(session: RegistrySession, stage: str) -> None:
    stages = session.repository.variant(session.variant).stage_names
    if stage not in stages:
        raise BadInput(f"the variant {session.variant} has no stage '{stage}'", remedy=suggest(stage, stages))
