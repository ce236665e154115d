"""Measurements laid out for drawing. Every position is a percentage of the chart's width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from imagegate.report.stage_results import StageResult
from imagegate.verify.evidence import Measurement

# The axis of errors, in powers of ten of each error's own limit.
_LEAST_POWER, _MOST_POWER = -5, 1
_TICKS = {-4: "1/10,000", -2: "1/100", 0: "limit"}


@dataclass(frozen=True)
class Mark:
    """One measurement on a chart."""

    measurement: Measurement
    position: float
    limits: tuple[float, ...] = ()


@dataclass(frozen=True)
class Charts:
    """Each by stage."""

    # A bare number with an upper limit.
    errors: dict[str, list[Mark]]
    # A number with a unit, and something to hold it against.
    benchmarks: dict[str, list[Mark]]
    others: dict[str, list[Measurement]]


def _error_position(power: float) -> float:
    return 100 * (min(max(power, _LEAST_POWER), _MOST_POWER) - _LEAST_POWER) / (_MOST_POWER - _LEAST_POWER)


ERROR_TICKS = {words: _error_position(power) for power, words in _TICKS.items()}


def charts(stages: Sequence[StageResult]) -> Charts:
    """Returns the stages' measurements, sorted into charts of errors, of benchmarks, and of the rest."""
    found = Charts({}, {}, {})
    for stage in stages:
        timed = [m for m in stage.measurements if m.unit and not isinstance(m.value, str) and m.value >= 0]
        for measurement in stage.measurements:
            if measurement in timed and _has_yardstick(measurement, timed):
                found.benchmarks.setdefault(stage.name, []).append(_bar(measurement, timed))
            elif not measurement.unit and measurement.min is None and (measurement.max or 0) > 0:
                found.errors.setdefault(stage.name, []).append(_dot(measurement))
            else:
                found.others.setdefault(stage.name, []).append(measurement)
    return found


def _has_yardstick(measurement: Measurement, timed: Sequence[Measurement]) -> bool:
    """A bar with no limit and no neighbour would always be full."""
    has_limit = measurement.min is not None or measurement.max is not None
    return has_limit or sum(other.unit == measurement.unit for other in timed) > 1


def _dot(measurement: Measurement) -> Mark:
    value, limit = measurement.value, measurement.max or 1
    # Text is NaN or infinity, which is past any limit.
    power = math.inf if isinstance(value, str) else math.log10(value) if value > 0 else -math.inf
    return Mark(measurement, _error_position(power - math.log10(limit)))


def _bar(measurement: Measurement, of_stage: Sequence[Measurement]) -> Mark:
    """Bars start at zero, and those of one stage and unit share a scale."""
    peers = (m for m in of_stage if m.unit == measurement.unit)
    longest = max(float(number or 0) for m in peers for number in (m.value, m.min, m.max)) or 1
    limits = (limit for limit in (measurement.min, measurement.max) if limit is not None and limit >= 0)
    return Mark(
        measurement, 100 * (float(measurement.value) / longest), tuple(100 * (n / longest) for n in limits)
    )
