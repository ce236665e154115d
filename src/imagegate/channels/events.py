"""What is shown of channels: the events of their history, their status, and the outcome of a move. No I/O."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from imagegate.attest.records import (
    AcceptedRecord,
    Attestation,
    ChannelMove,
    Dismissal,
    Rejection,
    Trust,
    Waiver,
    short,
    shown_time,
)
from imagegate.reference import Reference

MoveState = Literal["moved", "would move", "in place"]
State = Literal["empty", "released", "untrusted", "unfinished", "moved-by-hand"]


@dataclass(frozen=True)
class Event:
    """One entry of the history: a move of a channel, or a decision about an image."""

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
    # The differences from the channel's earlier release that the promoter accepted.
    changes: tuple[str, ...] = ()

    @classmethod
    def of(cls, signed: Attestation[ChannelMove | Rejection | Waiver | Dismissal]) -> "Event":
        """Returns the event that this attestation records."""
        value = signed.value
        who = (value.digest, value.at, value.by, signed.key, signed.trust)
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
            **{f"--accept-change={name}": True for name in value.accepted_changes},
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
            evidence=value.accepted,
            withdrawn=value.withdrawn,
            overrides=tuple(flag for flag, given in flags.items() if given),
            dismissals=value.dismissals,
            uncommitted=value.uncommitted,
            changes=value.changes,
            outside_git=value.outside_git,
        )

    @property
    def notes(self) -> str:
        """All that sets it apart from a plain promotion."""
        notes = [
            "" if self.standing == "trusted" else f"NOT TRUSTED: {self.standing}",
            f"withdrew {', '.join(map(short, self.withdrawn))}" if self.withdrawn else "",
            f"{self.stage} until {shown_time(self.expires)}" if self.expires else self.stage,
            *(f"{record.stage} waived: {record.waiver.reason}" for record in self.evidence if record.waiver),
            *(f"{g.stage} dismissed: {g.dismissal.reason}" for g in self.dismissals if g.dismissal),
            *self.overrides,
            *self.changes,
            self.reason,
            f"dirty: {', '.join(self.uncommitted)}" if self.uncommitted else "",
            "outside git" if self.outside_git else "",
        ]
        return "; ".join(filter(None, notes))


@dataclass(frozen=True)
class ChannelStatus:
    """What one channel holds, and all that deserves a look about it."""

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


@dataclass(frozen=True)
class MoveOutcome:
    """What became of a promotion or a rollback that the gate agreed to."""

    move: ChannelMove
    reference: Reference
    state: MoveState
    # For a rollback that was in place already: the command that goes back one release more, if there is one.
    further: str = ""
