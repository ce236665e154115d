"""`no_worse`: an image's measurements and size, against those of the release that the channel holds. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest

from imagegate.config.channels import SIZE
from imagegate.verify.evidence import Measurement

# By `STAGE.MEASUREMENT`, each with its stage, which is None for the image's size. A name may stand repeatedly.
Measurements = Mapping[str, tuple[str | None, list[Measurement]]]


@dataclass(frozen=True)
class Regression:
    """A measurement that is worse than the channel allows, or that cannot be shown not to be."""

    key: str
    stage: str | None
    # What follows the key in a sentence.
    finding: str

    @property
    def names(self) -> set[str | None]:
        """What `--accept-change` may call it."""
        return {self.key, self.stage, self.key.removeprefix(f"{self.stage}.")}


def measurements_of(stages: Mapping[str, Iterable[Measurement]], size: int | None) -> Measurements:
    """Returns these stages' measurements and, if it is known, the image's size in bytes."""
    found: dict[str, tuple[str | None, list[Measurement]]] = {}
    for stage, measurements in stages.items():
        for measurement in measurements:
            found.setdefault(f"{stage}.{measurement.name}", (stage, []))[1].append(measurement)
    if size is not None:
        found[SIZE] = None, [Measurement(name=SIZE, value=size, unit="bytes", better="lower")]
    return found


def regressions(tolerances: Mapping[str, str], held: Measurements, new: Measurements) -> Iterator[Regression]:
    """Yields each measurement that misses its tolerance. One that the held release lacks is skipped."""
    for key in filter(held.__contains__, tolerances):
        (stage, olds), news = held[key], new[key][1] if key in new else []
        # Values of one name are compared in their order, and any more with the last that the release had.
        pairs = zip_longest(olds, news)
        findings = (_finding(old or olds[-1], now, tolerances[key]) for old, now in pairs)
        if finding := next(filter(None, findings), None):
            yield Regression(key, stage, finding)


def _finding(old: Measurement, new: Measurement | None, tolerance: str) -> str | None:
    if new is None:
        return f"was {_shown(old)}, and is not measured on this image"
    change = f"went from {_shown(old)} to {_shown(new)}"
    if old.unit != new.unit or isinstance(old.value, str) or isinstance(new.value, str):
        return (
            None if (old.value, old.unit) == (new.value, new.unit) else f"{change}, which cannot be compared"
        )
    amount = float(tolerance.removesuffix("%"))
    allowed = abs(old.value) * amount / 100 if tolerance.endswith("%") else amount
    direction, rise = new.direction or old.direction, new.value - old.value
    is_turned = old.direction not in (None, direction)
    loss = {"higher": -rise, "lower": rise, None: abs(rise)}[None if is_turned else direction]
    # A change of exactly the tolerance is within it, whatever binary fractions make of that.
    if loss <= allowed * (1 + 1e-9):
        return None
    if is_turned:
        return f"{change}, by more than {tolerance}, and {direction} is now said to be better, unlike before"
    if direction is None:
        return f"{change}, by more than {tolerance}, and has no `better`, `min` or `max` to say which way is better"
    return f"{change}, which is worse by more than {tolerance}"


def _shown(measurement: Measurement) -> str:
    value = measurement.value
    number = value if isinstance(value, str) else f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.5g}"
    return f"{number} {measurement.unit}".strip()
