"""Rollback, for emergencies: it rests on the earlier release's signed promotion, not on today's terms."""

from collections.abc import Iterator, Sequence

from imagegate import console
from imagegate.attest.keys import Keyring
from imagegate.attest.records import Attestation, Attestations, ChannelMove, now, short
from imagegate.channels import bans, moves, moving
from imagegate.channels.events import MoveOutcome
from imagegate.channels.images import stage_rules
from imagegate.channels.images.pushed import read_in_channel
from imagegate.channels.session import RegistrySession
from imagegate.errors import Reason, Refused
from imagegate.gate import judge
from imagegate.gate.channel_log import ChannelLog
from imagegate.gate.reasons import ReasonWriter


def roll_back(
    session: RegistrySession, channel: str, *, to: str | None = None, reason: str = "", dry: bool = False
) -> MoveOutcome:
    """Returns the channel to the release before, or to the digest `to`. Repeating it changes nothing."""
    store, keyring = session.store(channel), session.keyring(channel)
    log, to = _read_far_enough(session, channel, to)
    for damaged in log.damaged:
        console.warn(f"{damaged.reference} cannot be read, so the history of {channel} may have a gap")
    earlier, withdrawn = plan(log, to)
    head = log.head.value if log.head and log.head.trusted else None
    if head and head.action == "rollback" and head.digest == log.tag and to in (None, head.digest):
        return moving.outcome_of(session, head, "in place", _further(session, head, plan(log, None)[0]))
    if not earlier:
        what = (
            f"{short(to)} is not an earlier release of {channel}"
            if to
            else f"{channel} has no earlier release"
        )
        remedy = f"see what it has held: invoke history --variant={session.variant} --channel={channel}"
        raise Refused(
            f"{session.variant} cannot be rolled back", [Reason("no-earlier-release", None, what, remedy)]
        )

    promoted = earlier[-1].value
    if (manifest := store.client.manifest(promoted.digest)) is None:
        message = f"{promoted.version.tag or short(promoted.digest)} has been deleted from {store.repository}"
        reason_gone = Reason(
            "no-earlier-release", None, message, "release its commit again, and promote that"
        )
        further = _further(session, promoted, earlier)
        raise Refused(
            f"{session.variant} cannot be rolled back",
            [reason_gone],
            remedy=further and f"To go further back: {further}",
        )
    image = read_in_channel(session, manifest, channel)
    say = ReasonWriter(
        session.variant, channel, str(store.repository.with_digest(promoted.digest)), promoted.digest
    )
    rules = stage_rules.rules_of_promotion(session, image, promoted)
    verdict = judge.judge_rollback(
        promoted, rules.in_channel(session.config.channel(channel)), rules.records, say, now()
    )
    if reasons := [*objections(earlier[-1], image.records, keyring, say), *verdict.reasons]:
        further = _further(session, promoted, earlier)
        raise Refused(
            f"{channel} may not return to {session.variant} {promoted.version.tag or short(promoted.digest)}",
            reasons,
            remedy=further and f"To go further back: {further}",
            digest=promoted.digest,
            channel=channel,
        )
    versions = [m.value.version for m in log.moves if m.from_known_key and m.value.digest in withdrawn]
    move = ChannelMove(
        **session.authorship(promoted.digest),
        action="rollback",
        channel=channel,
        version=promoted.version,
        sequence=moving.next_sequence(session, channel),
        previous=log.tag,
        accepted=tuple(dict.fromkeys([*promoted.accepted, *verdict.accepted])),
        dismissals=tuple(dict.fromkeys([*promoted.dismissals, *verdict.dismissals])),
        definitions=promoted.definitions,
        withdrawn=withdrawn,
        bans=tuple(filter(None, (bans.ban_of(session, version) for version in dict.fromkeys(versions)))),
        withdrawn_sources=tuple(
            sorted({v.source for v in versions if v.source and not v.inputs} - {promoted.version.source})
        ),
        measurements=promoted.measurements,
        changes=promoted.changes,
        uncommitted=promoted.uncommitted,
        outside_git=promoted.outside_git,
        reason=reason,
    )
    return moving.carry_out(session, move, image.manifest, log, dry)


def _read_far_enough(
    session: RegistrySession, channel: str, start: str | None
) -> tuple[ChannelLog, str | None]:
    """The newest moves, back to the release before the one to return to, and the whole digest that `start` begins."""
    count = 1
    while True:
        count *= 4
        log, is_whole = moves.read_newest(session.store(channel), channel, session.keyring(channel), count)
        known = {move.value.digest for move in log.moves if start and move.value.digest.startswith(start)}
        to = min(known) if len(known) == 1 else start
        if start and not known and is_whole and (found := session.find(start)):
            to = found.digest
        has_tag = any(move.value.digest == log.tag for move in log.releases())
        if is_whole or (has_tag and len({move.value.digest for move in plan(log, to)[0]}) > 1):
            return log, to


def _further(
    session: RegistrySession, reached: ChannelMove, earlier: Sequence[Attestation[ChannelMove]]
) -> str:
    digests = [move.value.digest for move in earlier if move.value.digest != reached.digest]
    command = f"invoke rollback --variant={session.variant} --channel={reached.channel}"
    return f"{command} --digest={digests[-1]}" if digests else ""


def plan(log: ChannelLog, to: str | None) -> tuple[list[Attestation[ChannelMove]], tuple[str, ...]]:
    """Returns the releases that remain, ending with the one to return to, and the digests that are withdrawn.

    It goes back from where the tag is, which is what users have. From an image that the gate did not put
    there, it goes back to the last one that the gate did.
    """
    releases = log.releases()
    digests = [move.value.digest for move in releases]
    kept = _last_index(digests, log.tag) if log.tag in digests else len(digests)
    if to is not None:
        kept = _last_index(digests[:kept], to) + 1 if to in digests[:kept] and to != log.tag else 0
    withdrawn = [digest for digest in dict.fromkeys([log.tag, *digests[kept:]]) if digest and digest != to]
    return [move for move in releases[:kept] if move.value.digest not in withdrawn], tuple(withdrawn)


def _last_index(digests: list[str], digest: str | None) -> int:
    return max(index for index, found in enumerate(digests) if found == digest)


def objections(
    promotion: Attestation[ChannelMove], records: Attestations, keyring: Keyring, say: ReasonWriter
) -> Iterator[Reason]:
    """Yields the reasons, other than failures, for which a rollback may not return to this promotion."""
    yield from map(say.damaged, records.damaged)
    yield from (say.rejected(rejection) for rejection in records.rejections if rejection.from_known_key)
    if not promotion.trusted:
        yield say.untrusted_record("its promotion", None, promotion.trust, promotion.key)
    for record in (*promotion.value.accepted, *promotion.value.dismissals):
        key = keyring.get(record.key_id)
        if key is None or key.trust != "trusted":
            yield say.untrusted_record(
                f"{record.stage}: the evidence", record.stage, key.trust if key else "unknown", record.key
            )
