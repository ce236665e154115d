"""Measurements across the releases of one channel, laid out as small line plots."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from imagegate.attest.records import ChannelMove, short
from imagegate.verify.evidence import Measurement

_MOST_PLOTS = 12


@dataclass(frozen=True)
class Point:
    """One release's value. `x` and `y` are percentages of the plot, from its top left."""

    release: str
    measurement: Measurement
    x: float
    y: float
    is_reported: bool


@dataclass(frozen=True)
class Trend:
    """One measurement over the releases that have it, oldest first."""

    name: str
    points: Sequence[Point]


def trends(promotions: Sequence[ChannelMove], digest: str, guarded: Collection[str]) -> list[Trend]:
    """Returns the measurements that several releases have: first the `guarded`, then those with a direction."""
    series: dict[str, list[tuple[int, ChannelMove, Measurement]]] = {}
    for place, promotion in enumerate(promotions):
        for stage, measurements in promotion.measurements.items():
            for measurement in (each for each in measurements if not isinstance(each.value, str)):
                series.setdefault(f"{stage}.{measurement.name}", []).append((place, promotion, measurement))
    names = [name for name in series if len(series[name]) > 1]
    names.sort(key=lambda name: (name not in guarded, series[name][-1][2].direction is None))
    found = []
    for name in names[:_MOST_PLOTS]:
        values = [float(measurement.value) for _, _, measurement in series[name]]
        low, span = min(values), max(values) - min(values)
        points = [
            Point(
                promotion.version.tag or short(promotion.digest),
                measurement,
                100 * place / (len(promotions) - 1),
                100 - 100 * (value - low) / span if span else 50,
                promotion.digest == digest,
            )
            for (place, promotion, measurement), value in zip(series[name], values, strict=True)
        ]
        found.append(Trend(name, points))
    return found
