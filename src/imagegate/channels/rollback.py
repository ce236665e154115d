"""Rollback, for emergencies: it rests on the earlier release's signed promotion, not on today's terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from imagegate import console
from imagegate.attest.keys import Keyring
from imagegate.attest.records import AcceptedRecord, Attestation, Attestations, ChannelMove, now, short
from imagegate.channels import bans, moves, moving
from imagegate.channels.images import stage_rules
from imagegate.channels.images.pushed import read_in_channel
from imagegate.channels.session import RegistrySession
from imagegate.errors import Reason, Refused
from imagegate.gate import judge
from imagegate.gate.channel_log import ChannelLog
from imagegate.gate.reasons import ReasonWriter
from imagegate.host import git
from imagegate.reference import Reference, checked_digest_start


@dataclass(frozen=True)
class Rollback:
    channel: str
    reference: Reference
    digest: str
    tag: str | None
    withdrawn: tuple[str, ...]
    grounds: tuple[AcceptedRecord, ...]
    dismissals: tuple[AcceptedRecord, ...]
    # False if the channel's newest move was this rollback already.
    changed: bool
    # The command that goes back one release more, if there is one.
    further: str


def roll_back(
    session: RegistrySession, channel: str, *, to: str | None = None, reason: str = "", dry: bool = False
) -> Rollback:
    """Returns the channel to the release before, or to the digest `to`. Repeating it changes nothing."""
    store, keyring = session.store(channel), session.keyring(channel)
    log = moves.read_log(store, channel, keyring)
    for damaged in log.damaged:
        console.warn(f"{damaged.reference} cannot be read, so the history of {channel} may have a gap")
    if to is not None:
        known = {
            move.value.digest for move in log.moves if move.value.digest.startswith(checked_digest_start(to))
        }
        to = known.pop() if len(known) == 1 else found.digest if (found := session.find(to)) else to
    earlier, withdrawn = plan(log, to)
    head = log.head.value if log.head and log.head.trusted else None
    if head and head.action == "rollback" and head.digest == log.tag and to in (None, head.digest):
        return _result(session, head, plan(log, None)[0], changed=False)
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
    image = read_in_channel(session, store.client.required_manifest(promoted.digest), channel)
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
            fields={"digest": promoted.digest, "channel": channel},
        )
    versions = [m.value.version for m in log.moves if m.from_known_key and m.value.digest in withdrawn]
    move = ChannelMove(
        variant=session.variant,
        digest=promoted.digest,
        at=now(),
        by=git.actor(session.repository.root),
        action="rollback",
        channel=channel,
        version=promoted.version,
        sequence=moving.next_sequence(session, channel),
        previous=log.tag,
        grounds=tuple(dict.fromkeys([*promoted.grounds, *verdict.grounds])),
        dismissals=tuple(dict.fromkeys([*promoted.dismissals, *verdict.dismissals])),
        definitions=promoted.definitions,
        withdrawn=withdrawn,
        bans=tuple(filter(None, (bans.ban_of(session, version) for version in dict.fromkeys(versions)))),
        withdrawn_sources=tuple(
            sorted({v.source for v in versions if v.source and not v.inputs} - {promoted.version.source})
        ),
        uncommitted=promoted.uncommitted,
        outside_git=promoted.outside_git,
        reason=reason,
    )
    if not dry:
        moving.carry_out(session, move, image.manifest, log, session.trusted_signer(channel))
    return _result(session, move, earlier, changed=True)


def _result(
    session: RegistrySession, move: ChannelMove, earlier: Sequence[Attestation[ChannelMove]], changed: bool
) -> Rollback:
    return Rollback(
        move.channel,
        session.store(move.channel).repository.with_tag(move.channel),
        move.digest,
        move.version.tag,
        move.withdrawn,
        move.grounds,
        move.dismissals,
        changed,
        _further(session, move, earlier),
    )


def _further(
    session: RegistrySession, reached: ChannelMove, earlier: Sequence[Attestation[ChannelMove]]
) -> str:
    digests = [move.value.digest for move in earlier if move.value.digest != reached.digest]
    command = f"invoke rollback --variant={session.variant} --channel={reached.channel}"
    return f"{command} --digest={digests[-1]}" if digests else ""


def plan(log: ChannelLog, to: str | None) -> tuple[list[Attestation[ChannelMove]], tuple[str, ...]]:
    """The releases that remain, ending with the one to return to, and the digests that are withdrawn.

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
    yield from map(say.damaged, records.damaged)
    yield from (say.rejected(rejection) for rejection in records.rejections if rejection.from_known_key)
    if not promotion.trusted:
        yield say.untrusted_ground("its promotion", None, promotion.standing, promotion.key)
    for ground in (*promotion.value.grounds, *promotion.value.dismissals):
        key = keyring.get(ground.key_id)
        if key is None or key.worth != "trusted":
            yield say.untrusted_ground(
                f"{ground.stage}: the evidence", ground.stage, key.worth if key else "unknown", ground.key
            )
