"""The words that the page, the Markdown and `diff` share."""

from collections.abc import Iterator

from imagegate import console
from imagegate.attest.records import short, shown_time
from imagegate.report.overview import Overview
from imagegate.report.recorded import base_title
from imagegate.report.verdict import ChannelView, Place
from imagegate.verify.evidence import Measurement

PLACES: dict[Place, str] = {
    "here": "holds this image",
    "ungated": "holds it, ungated",
    "rolled-back": "rolled back",
    "superseded": "superseded",
    "ready": "ready to promote",
    "held": "held back",
    "unknown": "gate not asked",
}


def number(value: float | str) -> str:
    """Returns a value with three significant digits."""
    if isinstance(value, str):
        return value
    if 999.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    mantissa, _, power = (f"{value:.2e}" if 0 < abs(value) < 0.001 else f"{value:.3g}").partition("e")
    return f"{float(mantissa):g}e{int(power)}" if power else mantissa


def amount(measurement: Measurement) -> str:
    """Returns a measurement's value with its unit."""
    return f"{number(measurement.value)} {measurement.unit}".strip()


def limits(measurement: Measurement) -> str:
    """Returns a measurement's limits, or "" if it has none."""
    least, most = measurement.min, measurement.max
    if least is not None and least == most:
        return f"= {number(least)}"
    return ", ".join(f"{sign} {number(n)}" for sign, n in (("≥", least), ("≤", most)) if n is not None)


def duration(seconds: float) -> str:
    """Returns a stage's time in minutes and seconds."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


def facts(overview: Overview) -> Iterator[tuple[str, str]]:
    """Yields the names and values that head a report."""
    if overview.pins:
        yield "Base", base_title(overview.pins.base)
    if commit := overview.commit:
        yield "Commit", commit.id[:12] + " + local changes" * commit.dirty
    if overview.pushed:
        yield "Pushed", f"{shown_time(overview.pushed)} by {overview.pushed_by}"
    if overview.size is not None:
        yield "Download", console.size(overview.size)


def holding(channel: ChannelView) -> str:
    """Returns what a channel holds, and since when."""
    status = channel.status
    if status.digest is None:
        return "empty"
    since = f" since {shown_time(status.release.at)}" if status.release else ""
    return f"{status.tag or short(status.digest)}{since}"
