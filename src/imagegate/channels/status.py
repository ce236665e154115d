"""What is in each channel and what has been, from the registry alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat

from imagegate.attest.keys import Keyring
from imagegate.attest.records import Attestations, now, short, shown_time
from imagegate.channels import moves
from imagegate.channels.events import ChannelStatus, Event, State
from imagegate.channels.images import stage_rules
from imagegate.channels.images.pushed import read_in_channel
from imagegate.channels.session import NothingPushed, RegistrySession
from imagegate.gate.channel_log import ChannelLog
from imagegate.gate.reasons import (
    DISTRUST,
    change_message,
    dismissal_message,
    failure_line,
    superseded_message,
    waiver_message,
)
from imagegate.gate.stage_status import StageStatus, stage_status


def channel_status(session: RegistrySession, channel: str) -> ChannelStatus:
    """Returns what the channel holds, who put it there, and what has been learnt of it since."""
    try:
        store = session.store(channel)
    except NothingPushed:
        return ChannelStatus(session.variant, channel)
    keyring, manifest = session.keyring(channel), store.client.manifest(channel)
    log = moves.read_log(store, channel, keyring, manifest.digest if manifest else None)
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
        yield f"its {move.value.action} {DISTRUST[move.trust][1].format(key=move.key)}"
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
    yield from map(change_message, release.changes, repeat(release.reason)) if release else ()
    build = records.build
    if files := dict.fromkeys(
        [*(build.uncommitted if build else ()), *(release.uncommitted if release else ())]
    ):
        yield f"released from a dirty tree, with uncommitted changes to {', '.join(files)}"
    for record in (*release.evidence, *release.dismissals) if release else ():
        if record.key_id in keyring and keyring[record.key_id].trust == "revoked":
            yield f"{record.stage} rests on the revoked key '{record.key}'"
