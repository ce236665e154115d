"""Moving a channel's tag: the record first and the tag last, and safely beside another mover."""

from datetime import timedelta

from imagegate import console
from imagegate.attest.keys import Signer
from imagegate.attest.records import ChannelMove, short
from imagegate.attest.store import UnsignedRecord
from imagegate.channels import moves
from imagegate.channels.events import MoveOutcome, MoveState
from imagegate.channels.session import RegistrySession
from imagegate.errors import Unavailable
from imagegate.gate.channel_log import ChannelLog
from imagegate.registry.manifests import Manifest

# An interrupted move is finished under its own record for this long. Later, that would overstate its stay.
_RESUMES_WITHIN = timedelta(minutes=10)
_ROUNDS = 20


def next_sequence(session: RegistrySession, channel: str) -> int:
    """Returns the number of the channel's next move."""
    return max(moves.move_entries(session.store(channel), channel).values(), default=0) + 1


def carry_out(
    session: RegistrySession, move: ChannelMove, image: Manifest, log: ChannelLog, dry: bool
) -> MoveOutcome:
    """Signs the move and makes the channel's tag follow it. `log` is the channel as the gate saw it."""
    if not dry:
        _move(session, move, image, log, session.trusted_signer(move.channel))
    return outcome_of(session, move, "would move" if dry else "moved")


def outcome_of(
    session: RegistrySession, move: ChannelMove, state: MoveState, further: str = ""
) -> MoveOutcome:
    """Returns the outcome of a move in this state."""
    return MoveOutcome(move, session.store(move.channel).repository.with_tag(move.channel), state, further)


def _move(
    session: RegistrySession, move: ChannelMove, image: Manifest, log: ChannelLog, signer: Signer
) -> None:
    store, keyring = session.store(move.channel), session.keyring(move.channel)
    draft = UnsignedRecord(
        move.action, move, moves.move_note(move.sequence, move.channel), moves.concerned_keys(move)
    )
    begun = _interrupted(move, log)
    store.write(image, [] if begun else [draft], signer)
    move = begun or move
    # A `prune` that began before the record was written may have taken the image since the gate saw it.
    if store.client.resolve(image.digest) is None:
        store.restore(image, filter(None, [move.version.tag]))

    # Tags have no compare-and-swap. Each mover makes the tag follow the log, and then looks again, so the
    # last to write has seen every record that was there before.
    for _ in range(_ROUNDS):
        log = moves.read_log(store, move.channel, keyring, move.digest)
        head = next((m.value for m in reversed(log.moves) if m.trusted), None)
        # A listing may lag behind a write.
        head = head if head and head.sequence >= move.sequence else move
        if log.tag == head.digest:
            if head.digest != move.digest:
                console.warn(f"{head.by} moved {move.channel} on to {short(head.digest)} at the same time")
            return
        manifest = image if head.digest == image.digest else store.client.required_manifest(head.digest)
        store.client.put_manifest(manifest, move.channel)
        store.refresh()
    raise Unavailable(
        f"{store.repository}:{move.channel} does not stay where it is put",
        remedy="Find out what else writes that tag, and run the command again.",
    )


def _interrupted(move: ChannelMove, log: ChannelLog) -> ChannelMove | None:
    """This same move, if it was recorded a moment ago and the tag never followed."""
    if log.head is None or not log.head.trusted or not log.is_unfinished:
        return None
    begun = log.head.value
    same = (begun.action, begun.digest, begun.accepted) == (move.action, move.digest, move.accepted)
    return begun if same and move.at - begun.at < _RESUMES_WITHIN else None
