"""What a channel's moves add up to. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cmp_to_key

from imagegate.attest.records import Attestation, ChannelMove, DamagedRecord, Version
from imagegate.gate.versions import why_older


@dataclass(frozen=True)
class ChannelLog:
    """A channel's signed moves, and where its tag points."""

    # Oldest first, whatever their standing.
    moves: tuple[Attestation[ChannelMove], ...] = ()
    # Where the channel's tag points now.
    tag: str | None = None
    damaged: tuple[DamagedRecord, ...] = ()

    @classmethod
    def of(
        cls, moves: Iterable[Attestation[ChannelMove]], tag: str | None, damaged: Iterable[DamagedRecord] = ()
    ) -> "ChannelLog":
        """Returns the log with its moves in the order that every reader comes to, which lets two promoters agree."""
        settled = sorted(moves, key=lambda move: move.record)
        return cls(tuple(sorted(settled, key=cmp_to_key(_compare))), tag, tuple(damaged))

    @property
    def head(self) -> Attestation[ChannelMove] | None:
        """The move that the tag should show."""
        return next((move for move in reversed(self.moves) if move.from_known_key), None)

    @property
    def is_unfinished(self) -> bool:
        """Whether the newest move was recorded, and the tag is still where it was before."""
        return self.head is not None and self.head.value.previous == self.tag != self.head.value.digest

    def withdrawal(
        self, digest: str, version: Version | None = None, promotions: Sequence[ChannelMove] = ()
    ) -> Attestation[ChannelMove] | None:
        """Returns the rollback that took out this digest, or another build of its inputs, unless reinstated since.

        `promotions` are the digest's own, in any channel: a rollback of another build spares what came before it.
        """
        for move in reversed(self.moves):
            value = move.value
            if move.trusted and value.digest == digest and (value.reinstated or value.action == "rollback"):
                return None
            is_rebuilt = version is not None and (
                version.source in value.withdrawn_sources
                or any(ban.reaches(version, promotions) for ban in value.bans)
            )
            if move.from_known_key and (digest in value.withdrawn or is_rebuilt):
                return move
        return None

    def longest_stay(self, digest: str, now: datetime) -> timedelta | None:
        """Returns how long the digest stood in the channel in one stay, or None if the gate never put it there.

        A stay counts only if the tag was still on it at its end.
        """
        stays = []
        for move in (m.value for m in self.moves if m.trusted and m.value.digest == digest):
            later = (m.value for m in self.moves if m.from_known_key and m.value.sequence > move.sequence)
            seen, end = next(((following.previous, following.at) for following in later), (self.tag, now))
            if seen == digest:
                stays.append(max(end - move.at, timedelta()))
            elif seen != move.previous:
                stays.append(timedelta())
        return max(stays, default=None)

    def releases(self) -> list[Attestation[ChannelMove]]:
        """Returns the promotions that a rollback can return to, oldest first, ending with the current one.

        Those that are not trusted stay in, so that a rollback stops at one and does not skip it in silence.
        """
        stack: list[Attestation[ChannelMove]] = []
        for move in self.moves:
            if move.value.action == "rollback":
                stack = [kept for kept in stack if kept.value.digest not in move.value.withdrawn]
                continue
            if stack and _was_bypassed(stack[-1].value, move.value):
                stack.pop()
            stack.append(move)
        return stack


def _was_bypassed(earlier: ChannelMove, later: ChannelMove) -> bool:
    """The tag never followed `earlier`, or was put back by hand: users did not have it when `later` came."""
    found_unmoved = later.previous is not None and later.previous == earlier.previous != earlier.digest
    return found_unmoved and earlier.sequence < later.sequence


def _compare(one: Attestation[ChannelMove], other: Attestation[ChannelMove]) -> int:
    """Of moves made at once, a rollback has the last word, and then the newer release."""
    ranks = [(move.value.sequence, move.value.action == "rollback") for move in (one, other)]
    if ranks[0] != ranks[1]:
        return -1 if ranks[0] < ranks[1] else 1
    first, second = one.value.version, other.value.version
    return bool(why_older(second, first)) - bool(why_older(first, second))
