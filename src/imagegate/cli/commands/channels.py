"""`promote`, `rollback`, `reject`, `waive` and `dismiss`: decisions about images."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from imagegate.cli.command import VARIANT, Fields, command, listed, required

if TYPE_CHECKING:
    from imagegate.attest.records import AcceptedRecord
    from imagegate.channels.decisions import DecisionSubject
    from imagegate.channels.promotion import Promotion
    from imagegate.channels.session import RegistrySession

_IMAGE_HELP = {
    "variant": VARIANT,
    "tag": "The image's version tag, or a channel that holds it.",
    "digest": "The image's digest, or its first twelve digits, in place of --tag.",
}
_STAGE_HELP = {
    **_IMAGE_HELP,
    "tag": "The image's version tag, or a channel that holds it. Default: the working tree's image.",
    "enable": "For the working tree's image: an overlay that is switched on. May be repeated.",
    "reason": "Why. It is shown wherever the image is.",
}
ALLOW_DIRTY = "Take uncommitted changes to inputs, stages or policy. The release records and shows them."


@command(
    example="invoke promote --variant=cpu --tag=v1.2 --to=stable",
    help={
        **_IMAGE_HELP,
        "to": "The channel.",
        "reinstate": "Take an image that was rolled back from this channel, or a new build of rejected inputs.",
        "allow_dirty": ALLOW_DIRTY,
        "allow_older": "Take an image that is older than the one in the channel.",
        "policy_commit": "Judge by the pins, stages and channel terms of this commit. Keys are today's.",
    },
)
def promote(
    variant: str = "",
    tag: str = "",
    digest: str = "",
    to: str = "",
    reinstate: bool = False,
    allow_older: bool = False,
    policy_commit: str = "",
    allow_dirty: bool = False,
    dry: bool = False,
) -> Fields:
    """Ask the gate and, if it agrees, move the channel's tag to the image."""
    from imagegate.channels import promotion

    session = _session(variant)
    request = promotion.PromotionRequest(
        _image(tag, digest), required("to", to), reinstate, allow_older, policy_commit or None, allow_dirty
    )
    done = promotion.promote(session, request, dry=dry)
    say_promoted(done, dry)
    return {
        "variant": session.variant,
        "channel": done.channel,
        "digest": done.digest,
        "reference": str(done.reference),
        "previous": done.previous,
        "changed": done.changed and not dry,
        "evidence": done.grounds,
        "dismissals": done.dismissals,
    }


@command(
    example='invoke rollback --variant=cpu --channel=stable --reason="latency doubled"',
    help={
        "variant": VARIANT,
        "channel": "The channel.",
        "digest": "Go back to this earlier release of the channel. It takes this to go back a second time.",
        "reason": "Why, for the history.",
    },
)
def rollback(
    variant: str = "", channel: str = "", digest: str = "", reason: str = "", dry: bool = False
) -> Fields:
    """Return a channel to the release before. The withdrawn one comes back only by `promote --reinstate`."""
    from imagegate import console
    from imagegate.attest.records import short
    from imagegate.channels.decisions import checked_reason
    from imagegate.channels.rollback import roll_back

    session = _session(variant)
    done = roll_back(
        session,
        required("channel", channel),
        to=as_digest(digest) if digest else None,
        reason=reason and checked_reason(reason),
        dry=dry,
    )
    verb = "is already" if not done.changed else "would go" if dry else "is"
    console.say(f"{done.reference} {verb} back at {done.tag or 'the release before'}: {done.digest}", "green")
    if done.withdrawn:
        console.say(f"Withdrawn from {channel}: {', '.join(map(short, done.withdrawn))}")
    _say_decisions([*done.grounds, *done.dismissals])
    if not done.changed and done.further:
        console.say(f"To go further back: {done.further}")
    return {
        "variant": session.variant,
        "channel": channel,
        "digest": done.digest,
        "tag": done.tag,
        "reference": str(done.reference),
        "withdrawn": done.withdrawn,
        "changed": done.changed and not dry,
    }


@command(
    example='invoke reject --variant=cpu --tag=v1.2 --reason="wrong answers past 32k tokens"',
    help={**_IMAGE_HELP, "reason": "Why. It is shown wherever the image is."},
)
def reject(variant: str = "", tag: str = "", digest: str = "", reason: str = "", dry: bool = False) -> Fields:
    """Ban an image, and new builds of its inputs. A channel that holds it still needs a rollback."""
    from imagegate import console
    from imagegate.channels import decisions

    session = _session(variant)
    ban = decisions.reject(session, _image(tag, digest), required("reason", reason), dry)
    console.say(f"{'Would reject' if dry else 'Rejected'} {session.variant} {ban.digest}")
    holding = [
        name for name in session.config.channels if session.store(name).client.resolve(name) == ban.digest
    ]
    for channel in holding:
        console.warn(
            f"{channel} still holds it. Run: invoke rollback --variant={session.variant} --channel={channel}"
        )
    return {"variant": session.variant, "digest": ban.digest, "reason": ban.reason, "channels": holding}


@command(
    example='invoke waive --variant=cuda --tag=v1.2 --stage=model-gpu --reason="lab is down" --expires=3d',
    help={
        **_STAGE_HELP,
        "stage": "The one stage to excuse.",
        "expires": "A duration such as 12h or 7d, or a date.",
    },
    repeated=["enable"],
)
def waive(
    variant: str = "",
    tag: str = "",
    digest: str = "",
    stage: str = "",
    reason: str = "",
    expires: str = "",
    enable: Sequence[str] = (),
    dry: bool = False,
) -> Fields:
    """Excuse one stage of one image, and any failure of it that is known now, until the waiver expires."""
    from imagegate import console
    from imagegate.attest.records import shown_time
    from imagegate.channels import decisions

    session, stage = _session(variant), required("stage", stage)
    reason = decisions.checked_reason(required("reason", reason))
    expiry = decisions.parse_expiry(required("expires", expires))
    subject = _subject(session, tag, digest, stage, listed(enable))
    waiver = decisions.waive(session, subject, reason, expiry, dry)
    verb = "Would waive" if dry else "Waived"
    console.say(f"{verb} {stage} until {shown_time(waiver.expires)} for {session.variant} {_named(subject)}")
    if not waiver.covers:
        console.say("No conclusive failure of it is known, so the waiver covers none that comes later.")
    return {
        "variant": session.variant,
        "digest": waiver.digest or None,
        "stage": stage,
        "expires": waiver.expires,
    }


@command(
    example='invoke dismiss --variant=cpu --tag=v1.2 --stage=accuracy --reason="the disk of the lab was full"',
    help={**_STAGE_HELP, "stage": "The stage that failed."},
    repeated=["enable"],
)
def dismiss(
    variant: str = "",
    tag: str = "",
    digest: str = "",
    stage: str = "",
    reason: str = "",
    enable: Sequence[str] = (),
    dry: bool = False,
) -> Fields:
    """Sign that a stage's failures so far were the check's or the machine's fault. A pass is still needed."""
    from imagegate import console
    from imagegate.channels import decisions
    from imagegate.gate.reasons import failure_line

    session, stage = _session(variant), required("stage", stage)
    reason = decisions.checked_reason(required("reason", reason))
    subject = _subject(session, tag, digest, stage, listed(enable))
    dismissal = decisions.dismiss(session, subject, reason, dry)
    console.say(f"{'Would dismiss' if dry else 'Dismissed'}, for {session.variant} {_named(subject)}")
    for failure in subject.failures:
        console.say(f"  {failure_line(failure.value)}")
    return {
        "variant": session.variant,
        "digest": subject.digest or None,
        "stage": stage,
        "reason": dismissal.reason,
        "failures": len(dismissal.failures),
    }


def _subject(
    session: "RegistrySession", tag: str, digest: str, stage: str, enabled: Sequence[str]
) -> "DecisionSubject":
    from imagegate.channels import decisions
    from imagegate.engine.connect import connect
    from imagegate.image.build.image import build_image
    from imagegate.image.variant import Variant

    if tag or digest:
        return decisions.pushed_subject(session, _image(tag, digest), stage)
    target = Variant.load(session.repository, session.variant, enabled)
    return decisions.local_subject(session, build_image(target, connect(target.config.runs_on)), stage)


def _named(subject: "DecisionSubject") -> str:
    from imagegate.attest.records import short

    return subject.digest or f"{short(subject.image_id)}, whose push from this machine will sign that"


def say_promoted(done: "Promotion", dry: bool) -> None:
    from imagegate import console
    from imagegate.attest.records import short

    verb = "is already" if not done.changed else "would become" if dry else "is now"
    console.say(f"{done.reference} {verb} {short(done.digest)}", "green")
    _say_decisions([*done.grounds, *done.dismissals])


def _say_decisions(grounds: Sequence["AcceptedRecord"]) -> None:
    from imagegate import console
    from imagegate.gate.reasons import dismissal_message, waiver_message

    for ground in grounds:
        if ground.waiver:
            console.say(f"  {waiver_message(ground.waiver)}", "yellow")
        if ground.dismissal:
            console.say(f"  {dismissal_message(ground.dismissal)}", "yellow")


def as_digest(text: str) -> str:
    """The commands print a digest's start without its `sha256:`."""
    return text if ":" in text else f"sha256:{text}"


def _session(variant: str) -> "RegistrySession":
    from imagegate.channels.session import RegistrySession
    from imagegate.config.repository import Repository

    repository = Repository.find()
    return RegistrySession(repository, repository.choose_variant(variant))


def _image(tag: str, digest: str) -> str:
    from imagegate.errors import BadInput
    from imagegate.reference import checked_tag

    if bool(tag) == bool(digest):
        raise BadInput("name the image by either --tag or --digest", remedy="Give one of the two.")
    return checked_tag(tag) if tag else as_digest(digest)
