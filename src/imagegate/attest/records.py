"""What is signed and kept beside an image. Unknown fields are ignored, so later releases may add some."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec

from imagegate.hashing import fingerprint
from imagegate.verify.contents.sizes import Addition
from imagegate.verify.evidence import BaseRecord, Evidence, Measurement

T_co = TypeVar("T_co", covariant=True)
Time = Annotated[datetime, msgspec.Meta(tz=True)]

NEWEST_FORMAT = 1


def now() -> datetime:
    """Returns the time in UTC."""
    return datetime.now(timezone.utc)


def shown_time(time: datetime) -> str:
    """Returns a time as the commands print it."""
    return time.astimezone(timezone.utc).strftime("%Y-%m-%d %H:%M UTC")


def short(digest: str) -> str:
    """Returns the twelve digits of a digest that the commands print."""
    return digest.removeprefix("sha256:")[:12]


class Commit(msgspec.Struct, frozen=True, kw_only=True):
    """The commit that an image was pushed from."""

    id: str
    # Whether inputs, stages or policy differed from it.
    dirty: bool
    time: Time
    remote: str = ""


class Patch(msgspec.Struct, frozen=True, kw_only=True):
    """One file that overlays changed. A hash of None is a file that does not exist."""

    path: str
    overlays: tuple[str, ...]
    before: str | None
    after: str | None
    # A unified diff, or as much of it as the limits allow.
    diff: str = ""
    # Why the diff is not whole: "binary", "too large" or "cut short".
    omitted: str = ""


class BasePredicate(msgspec.Struct, frozen=True, kw_only=True):
    """What every record but evidence starts with."""

    format: int = NEWEST_FORMAT
    variant: str
    digest: str
    at: Time
    # The signer's own word for who they are. The key is the proof.
    by: str


class Build(BasePredicate, frozen=True, kw_only=True):
    """One push: which image got which version tag, and what it was made of."""

    tag: str
    # The image's ID.
    image: str
    commit: Commit | None = None
    # The pin file's content.
    pins: dict[str, Any] = {}
    enabled: tuple[str, ...] = ()
    # These two are of the first platform.
    base: BaseRecord | None = None
    patches: tuple[Patch, ...] = ()
    other_bases: dict[str, BaseRecord] = {}
    # The digests of the unpatched images that stages compare with.
    controls: dict[str, str] = {}
    # `Inputs.hash`, and the hashes of those inputs that git ignores, which a promoter may lack.
    inputs: str = ""
    ignored_inputs: dict[str, str] = {}
    # The inputs, stages and policy files that differed from the commit.
    uncommitted: tuple[str, ...] = ()
    # The largest things that the variant added to its base.
    largest: tuple[Addition, ...] = ()
    # The digests of the manifests that hold what was learnt of a base in a registry, one for each platform.
    base_facts: tuple[str, ...] = ()


class Ban(msgspec.Struct, frozen=True, kw_only=True):
    """What carries a rejection or a withdrawal over to new builds of the same inputs."""

    inputs: str
    packages: str | None
    # How far each channel's sequence had come, which tells what was promoted before without a clock.
    sequences: dict[str, int]

    def reaches(self, version: "Version", promotions: Sequence["ChannelMove"]) -> bool:
        """Returns whether the ban holds for an image of this version, which has these promotions."""
        # An image that was pushed by hand has no record of its packages, and gets no benefit of the doubt.
        has_packages = None in (self.packages, version.packages) or self.packages == version.packages
        came_before = any(move.sequence <= self.sequences.get(move.channel, 0) for move in promotions)
        return self.inputs == version.inputs and has_packages and not came_before


class Rejection(BasePredicate, frozen=True, kw_only=True):
    """Bans a digest from every channel."""

    reason: str
    ban: Ban | None = None


class Waiver(BasePredicate, frozen=True, kw_only=True):
    """Excuses one stage of one digest until it expires."""

    stage: str
    reason: str
    expires: Time
    # The definitions under which the stage had failed conclusively. None in the first release's waivers.
    covers: tuple[str, ...] | None = None


class Dismissal(BasePredicate, frozen=True, kw_only=True):
    """Says that the failures known then were the check's or the machine's fault."""

    stage: str
    reason: str
    # The stage's results that were known then, by `record_id`.
    failures: tuple[str, ...]
    passes: tuple[str, ...] = ()


def record_id(record: Evidence | Waiver | Dismissal) -> str:
    """Returns a name for one run or decision, which is the same before and after it is signed, by any key."""
    if isinstance(record, Evidence):
        return fingerprint(record.stage, record.definition, record.result, record.finished, record.seconds)[
            :16
        ]
    return fingerprint(record.stage, record.reason, record.at)[:16]


class Version(msgspec.Struct, frozen=True, kw_only=True):
    """What tells the older of two releases, and two builds of the same inputs."""

    tag: str | None
    committed: Time | None = None
    pushed: Time
    # A clean commit with the overlays that were on. The first release's rollbacks name builds by this alone.
    source: str | None = None
    # `Inputs.hash`, and a hash of the recorded package versions.
    inputs: str | None = None
    packages: str | None = None


class AcceptedRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What the gate accepted for one stage."""

    stage: str
    # The digest of the manifest that holds the pass, the waiver or the dismissal.
    record: str
    key: str
    key_id: str
    at: Time
    waiver: Waiver | None = None
    dismissal: Dismissal | None = None

    @classmethod
    def of(cls, signed: "Attestation[Evidence | Waiver | Dismissal]") -> "AcceptedRecord":
        """Returns the reference to this pass, waiver or dismissal."""
        value = signed.value
        return cls(
            stage=value.stage,
            record=signed.record,
            key=signed.key,
            key_id=signed.key_id,
            at=value.finished if isinstance(value, Evidence) else value.at,
            waiver=value if isinstance(value, Waiver) else None,
            dismissal=value if isinstance(value, Dismissal) else None,
        )


class ChannelMove(BasePredicate, frozen=True, kw_only=True):
    """A channel's tag was moved by the gate, or by a rollback. It is written just before the tag."""

    action: Literal["promotion", "rollback"]
    channel: str
    version: Version
    # Orders a channel's moves without clocks. Two made at once share a number.
    sequence: int
    # Where the tag pointed.
    previous: str | None
    accepted: tuple[AcceptedRecord, ...] = msgspec.field(default=(), name="grounds")
    dismissals: tuple[AcceptedRecord, ...] = ()
    # What a later rollback to this release judges by. None in the first release's promotions.
    definitions: dict[str, tuple[str, ...]] | None = None
    known_failures: tuple[str, ...] | None = None
    withdrawn: tuple[str, ...] = ()
    # So that building one of those again does not bring it back: by its inputs or, where its push recorded
    # none, by `Version.source`.
    bans: tuple[Ban, ...] = ()
    withdrawn_sources: tuple[str, ...] = ()
    # The inputs, stages and policy files that differed from the promoter's commit.
    uncommitted: tuple[str, ...] = ()
    outside_git: bool = False
    allowed_dirty: bool = False
    # What was measured, by stage, for plotting releases side by side.
    measurements: dict[str, tuple[Measurement, ...]] = {}
    # The names given to `--accept-change`, and the differences that those let through. `reason` says why.
    accepted_changes: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    reinstated: bool = False
    allowed_older: bool = False
    policy_commit: str | None = None
    reason: str = ""


Predicate = Evidence | Build | Rejection | Waiver | Dismissal | ChannelMove

# trusted    its signature is good, and the key counts
# retired    signed after the key was retired
# revoked    signed by a revoked key
# local      signed by this machine's own key, and judged for another registry than the embedded one
# altered    bears the name of a known key, and is not what that key signed
# unknown    signed by a key that is not in pins/keys/
# misplaced  speaks of another digest or variant than it is attached to
Trust = Literal["trusted", "retired", "revoked", "local", "altered", "unknown", "misplaced"]


@dataclass(frozen=True)
class Attestation(Generic[T_co]):
    """A predicate as it was read from a registry, with its signer and how far that is trusted."""

    value: T_co
    trust: Trust
    # The key's name, or the start of its id where it has none.
    key: str
    key_id: str
    # The digest of the manifest that holds the record.
    record: str

    @property
    def trusted(self) -> bool:
        """Whether good news in it counts."""
        return self.trust == "trusted"

    @property
    def from_known_key(self) -> bool:
        """Whether bad news in it counts. Revoking a key must not lift the bans that it signed."""
        return self.trust not in ("unknown", "misplaced")


@dataclass(frozen=True)
class DamagedRecord:
    """Something is stored as a record, and cannot be read."""

    kind: str
    reference: str
    problem: str


@dataclass(frozen=True)
class Attestations:
    """All that is attached to one digest, whatever its standing."""

    evidence: tuple[Attestation[Evidence], ...] = ()
    builds: tuple[Attestation[Build], ...] = ()
    rejections: tuple[Attestation[Rejection], ...] = ()
    waivers: tuple[Attestation[Waiver], ...] = ()
    dismissals: tuple[Attestation[Dismissal], ...] = ()
    damaged: tuple[DamagedRecord, ...] = ()

    @property
    def build(self) -> Build | None:
        """The newest trusted record of a push."""
        return max((b.value for b in self.builds if b.trusted), key=lambda build: build.at, default=None)
