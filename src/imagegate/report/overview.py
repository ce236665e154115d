"""All that a report says of one image, gathered once for the page, JUnit and Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from imagegate.attest.records import Commit, Patch, short
from imagegate.channels.events import Event
from imagegate.config.pins import Pins
from imagegate.report.stage_results import StageResult
from imagegate.report.trends import Trend
from imagegate.report.verdict import ChannelView, Headline


@dataclass(frozen=True, kw_only=True)
class Overview:
    """All that a report says of one image."""

    variant: str
    # The manifest's digest, or the engine's ID for an image that is not pushed.
    digest: str
    verdict: Headline
    stages: tuple[StageResult, ...]
    # What a reader must know before relying on the rest.
    cautions: tuple[str, ...]
    commit: Commit | None
    # Both are None if no trusted record says what the image is made of.
    pins: Pins | None
    patches: tuple[Patch, ...] | None
    written: datetime
    is_pushed: bool
    tags: tuple[str, ...] = ()
    # None in the embedded registry, whose address means nothing on another machine.
    reference: str | None = None
    size: int | None = None
    pushed: datetime | None = None
    pushed_by: str = ""
    channels: tuple[ChannelView, ...] = ()
    history: tuple[Event, ...] = ()
    # Over the newest releases of the channel that `trend_channel` names.
    trends: Sequence[Trend] = ()
    trend_channel: str = ""

    @property
    def version(self) -> str:
        """Its version tags, or else the start of its digest."""
        return ", ".join(self.tags) or short(self.digest)

    @property
    def title(self) -> str:
        """The variant and the version."""
        return f"{self.variant} {self.version}"
