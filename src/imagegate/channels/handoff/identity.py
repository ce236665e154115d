"""What is shown of the release that a container was found to be. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from imagegate.attest.records import Commit, Trust
from imagegate.channels.events import Event


@dataclass(frozen=True)
class SignedResult:
    """One run of a stage, and who vouches for it."""

    stage: str
    result: str
    summary: str
    at: datetime
    key: str
    standing: Trust
    # Empty where the evidence names none.
    platform: str


@dataclass(frozen=True)
class IdentifiedRelease:
    """One push of an image, and all that has been signed about that image."""

    variant: str
    tag: str
    digest: str
    reference: str
    inputs: str
    commit: Commit | None
    at: datetime
    by: str
    key: str
    standing: Trust
    # The overlays that changed a file.
    patches: Sequence[str]
    # The channels whose tags name it now.
    channels: Sequence[str]
    evidence: Sequence[SignedResult]
    history: Sequence[Event]
