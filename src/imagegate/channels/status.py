"""What is in each channel and what has been, from the registry alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from imagegate.attest import reading
from imagegate.attest.keys import Keyring
from imagegate.attest.records import (
    AcceptedRecord,
    Attestation,
    Attestations,
    ChannelMove,
    Dismissal,
    Rejection,
    Trust,
    Waiver,
    now,
    short,
    shown_time,
)
from imagegate.channels import moves
from imagegate.channels.images import stage_rules
from imagegate.channels.images.pushed import read_in_channel
from imagegate.channels.session import NothingPushed, RegistrySession
from imagegate.gate.channel_log import ChannelLog
from imagegate.gate.reasons import (
    DISTRUST,
    dismissal_message,
    failure_line,
    superseded_message,
    waiver_message,
)
from imagegate.gate.stage_status import StageStatus, stage_status

State = Literal["empty", "released", "untrusted", "unfinished", "moved-by-hand"]


@dataclass(frozen=True)
class Event:
    variant: str
    action: Literal["promotion", "rollback", "rejection", "waiver", "dismissal"]
    digest: str
    at: datetime
    by: str
    key: str
    standing: Trust
    channel: str | None = None
    tag: str | None = None
    reason: str = ""
    evidence: tuple[AcceptedRecord, ...] = ()
    withdrawn: tuple[str, ...] = ()
    # What the promoter asked for beyond the usual, as flags.
    overrides: tuple[str, ...] = ()
    stage: str | None = None
    expires: datetime | None = None
    dismissals: tuple[AcceptedRecord, ...] = ()
    # The inputs, stages and policy files that differed from the promoter's commit.
    uncommitted: tuple[str, ...] = ()
    outside_git: bool = False

    @classmethod
    def of(cls, signed: Attestation[ChannelMove | Rejection | Waiver | Dismissal]) -> "Event":
        value = signed.value
        who = (value.digest, value.at, value.by, signed.key, signed.standing)
        if isinstance(value, Rejection):
            return cls(value.variant, "rejection", *who, reason=value.reason)
        if isinstance(value, Waiver):
            return cls(
                value.variant, "waiver", *who, reason=value.reason, stage=value.stage, expires=value.expires
            )
        if isinstance(value, Dismissal):
            return cls(value.variant, "dismissal", *who, reason=value.reason, stage=value.stage)
        flags = {
            "--allow-dirty": value.allowed_dirty,
            "--reinstate": value.reinstated,
            "--allow-older": value.allowed_older,
            f"--policy-commit={value.policy_commit}": value.policy_commit,
        }
        return cls(
            value.variant,
            value.action,
            *who,
            channel=value.channel,
            tag=value.version.tag,
            reason=value.reason,
            evidence=value.grounds,
            withdrawn=value.withdrawn,
            overrides=tuple(flag for flag, given in flags.items() if given),
            dismissals=value.dismissals,
            uncommitted=value.uncommitted,
            outside_git=value.outside_git,
        )

    @property
    def notes(self) -> str:
        """All that sets it apart from a plain promotion."""
        notes = [
            "" if self.standing == "trusted" else f"NOT TRUSTED: {self.standing}",
            f"withdrew {', '.join(map(short, self.withdrawn))}" if self.withdrawn else "",
            f"{self.stage} until {shown_time(self.expires)}" if self.expires else self.stage,
            *(f"{ground.stage} waived: {ground.waiver.reason}" for ground in self.evidence if ground.waiver),
            *(f"{g.stage} dismissed: {g.dismissal.reason}" for g in self.dismissals if g.dismissal),
            *self.overrides,
            self.reason,
            f"dirty: {', '.join(self.uncommitted)}" if self.uncommitted else "",
            "outside git" if self.outside_git else "",
        ]
        return "; ".join(filter(None, notes))


@dataclass(frozen=True)
class ChannelStatus:
    variant: str
    channel: str
    state: State = "empty"
    reference: str | None = None
    # Where the tag points, and where the newest record says that it should.
    digest: str | None = None
    recorded: str | None = None
    tag: str | None = None
    # The move that put this image there.
    release: Event | None = None
    stand_in: bool = False
    diagnostic: tuple[str, ...] = ()
    waivers: tuple[Event, ...] = ()
    rejections: tuple[Event, ...] = ()
    dismissals: tuple[Event, ...] = ()
    # The stages that have a failure which nobody has answered for, as this channel's gate sees them.
    failed: tuple[str, ...] = ()
    # Whether it was pushed or promoted with uncommitted changes, or from a folder that is not in git.
    dirty: bool = False
    outside_git: bool = False
    # All that deserves a look, in words.
    warnings: list[str] = field(default_factory=list)


def channel_status(session: RegistrySession, channel: str) -> ChannelStatus:
    try:
        store = session.store(channel)
    except NothingPushed:
        return ChannelStatus(session.variant, channel)
    keyring, manifest = session.keyring(channel), store.client.manifest(channel)
    log = moves.read_log(store, channel, keyring, since=manifest.digest if manifest else None)
    state = _state(log)
    placed = next((m for m in reversed(log.moves) if m.from_known_key and m.value.digest == log.tag), None)
    release = Event.of(placed) if placed and state != "moved-by-hand" else None
    found = ChannelStatus(
        session.variant,
        channel,
        state,
        reference=str(store.repository.with_tag(channel)),
        digest=log.tag,
        recorded=log.head.value.digest if log.head else None,
        release=release,
        warnings=list(_tag_warnings(session.variant, state, log)),
    )
    if manifest is None:
        return found
    image = read_in_channel(session, manifest, channel)
    rules = stage_rules.rules_today(session, image, [placed.value] if placed else [])
    records, build, policy = rules.records, image.records.build, session.config.channel(channel)
    stages = [stage_status(rule, records, now()) for rule in rules.in_channel(policy)]
    return replace(
        found,
        tag=release.tag if release else build.tag if build else None,
        stand_in=any(label.stand_in for label in image.labels),
        diagnostic=tuple(sorted({name for label in image.labels for name in label.diagnostic})),
        waivers=tuple(Event.of(waiver) for waiver in records.waivers if waiver.trusted),
        rejections=tuple(Event.of(rejection) for rejection in records.rejections if rejection.from_known_key),
        dismissals=tuple(Event.of(dismissal) for dismissal in records.dismissals if dismissal.trusted),
        failed=tuple(status.stage for status in stages if status.state == "failed"),
        dirty=bool((release and release.uncommitted) or (build and build.commit and build.commit.dirty)),
        outside_git=bool(release and release.outside_git),
        warnings=[*found.warnings, *_image_warnings(release, records, stages, keyring)],
    )


def _state(log: ChannelLog) -> State:
    if log.head and log.head.value.digest == log.tag:
        return "released" if log.head.trusted else "untrusted"
    if log.is_unfinished:
        return "unfinished"
    # A record under a key that we lack is no proof, but neither is it a sign of a hand at work.
    if log.moves and log.moves[-1].value.digest == log.tag:
        return "untrusted"
    return "moved-by-hand" if log.tag or log.head else "empty"


def _tag_warnings(variant: str, state: State, log: ChannelLog) -> Iterator[str]:
    yield from (f"{damaged.reference} cannot be read: {damaged.problem}" for damaged in log.damaged)
    if state == "untrusted":
        move = next(move for move in reversed(log.moves) if move.value.digest == log.tag and not move.trusted)
        yield f"its {move.value.action} {DISTRUST[move.standing][1].format(key=move.key)}"
    elif state in ("unfinished", "moved-by-hand") and log.head:
        head = log.head.value
        recorded = f"the {head.action} to {head.version.tag or short(head.digest)} of {shown_time(head.at)}"
        if state == "unfinished":
            yield f"{recorded} was interrupted, or the tag was moved back by hand"
        else:
            yield f"the tag was {'moved' if log.tag else 'deleted'} by hand after {recorded}"
        if state == "unfinished" and head.action == "rollback":
            command = f"rollback --variant={variant} --channel={head.channel}"
        else:
            command = f"promote --variant={variant} --to={head.channel}"
        yield f"to put it right: invoke {command} --digest={head.digest}"
    elif state == "moved-by-hand":
        yield "the tag was set by hand: the gate has put nothing there"


def _image_warnings(
    release: Event | None, records: Attestations, stages: Sequence[StageStatus], keyring: Keyring
) -> Iterator[str]:
    yield from (f"{damaged.reference} cannot be read: {damaged.problem}" for damaged in records.damaged)
    for ban in (rejection.value for rejection in records.rejections if rejection.from_known_key):
        yield f"rejected by {ban.by} on {shown_time(ban.at)}: {ban.reason}"
    for waiver in (waiver.value for waiver in records.waivers if waiver.trusted):
        yield waiver_message(waiver)
    yield from (dismissal_message(dismissal.value) for dismissal in records.dismissals if dismissal.trusted)
    for status in stages:
        if (
            status.state in ("failed", "waived")
            and (failure := status.evidence)
            and failure.value.result == "failed"
        ):
            yield failure_line(failure.value) + (
                " (known to this machine alone)" if not failure.record else ""
            )
        yield from (superseded_message(failure.value) for failure in status.superseded[-1:])
    build = records.build
    if files := dict.fromkeys(
        [*(build.uncommitted if build else ()), *(release.uncommitted if release else ())]
    ):
        yield f"released from a dirty tree, with uncommitted changes to {', '.join(files)}"
    for ground in (*release.evidence, *release.dismissals) if release else ():
        if ground.key_id in keyring and keyring[ground.key_id].worth == "revoked":
            yield f"{ground.stage} rests on the revoked key '{ground.key}'"


def history(session: RegistrySession, channels: Sequence[str]) -> list[Event]:
    """The moves of these channels, and every rejection, waiver and dismissal. Newest first."""
    events: list[tuple[datetime, Event]] = []
    decisions: dict[str, Event] = {}
    for channel in (None, *channels):
        try:
            store, keyring = session.store(channel), session.keyring(channel)
        except NothingPushed:
            continue
        found = reading.read_decisions(store, keyring)
        decisions |= {d.record: Event.of(d) for d in found.rejections}
        decisions |= {d.record: Event.of(d) for d in found.waivers}
        decisions |= {d.record: Event.of(d) for d in found.dismissals}
        # Clocks differ between machines, and must not reorder a channel's own moves.
        latest = None
        for move in moves.read_log(store, channel, keyring).moves if channel else ():
            latest = max(latest or move.value.at, move.value.at)
            events.append((latest, Event.of(move)))
    events += [(event.at, event) for event in decisions.values()]
    return [event for _, event in sorted(events, key=lambda pair: pair[0])][::-1]
