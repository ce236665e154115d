"""Whether one server is slower than another, from rounds in which each took its turn. Pure.

Each round votes on whether the slowdown is beyond the limit, and rounds go on until one side has a clear lead.
That is Wald's sequential test: it is quick on a quiet machine, and no single bad moment decides it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from imagegate.verify.checks.serving.probes.timing import Round
from imagegate.verify.evidence import TIMES_AS_LONG, Measurement

LEAD_TO_PASS = 3
LEAD_TO_FAIL = 6
MOST_ROUNDS = 16
# The client cannot time less, and two such times have no ratio.
_RESOLUTION = 1e-4
# By the field of `Round`: the measurement's name, and what it is in words.
_TIMES = {
    "first_token": ("first-token", "the first token takes"),
    "between_tokens": ("between-tokens", "each further token takes"),
    "per_token": ("throughput", "requests at once take"),
}


@dataclass(frozen=True)
class Slowdown:
    """One kind of time, as a multiple of the compared server's, in each round."""

    name: str
    words: str
    ratios: Sequence[float]
    limit: float

    @property
    def is_beyond(self) -> bool | None:
        """Whether it is clearly beyond the limit, or clearly within. None while neither is clear."""
        lead = 0
        for ratio in self.ratios:
            lead += 1 if ratio > self.limit else -1
            if lead in (LEAD_TO_FAIL, -LEAD_TO_PASS):
                return lead > 0
        return None

    @property
    def fails(self) -> bool:
        """Whether the median is beyond the limit, and clear of the noise."""
        is_clear = min(self.ratios) > 1 if self.is_beyond is None else self.is_beyond
        return is_clear and median(self.ratios) > self.limit and len(self.ratios) >= LEAD_TO_FAIL

    @property
    def is_lost_in_noise(self) -> bool:
        """Whether the median is beyond the limit, and not clear of the noise."""
        return median(self.ratios) > self.limit and not self.fails

    @property
    def measurement(self) -> Measurement:
        """The median ratio, with the limit unless the noise kept that from being judged."""
        limit = None if self.is_lost_in_noise else self.limit
        return Measurement(
            name=f"{self.name}-slowdown",
            value=median(self.ratios),
            max=limit,
            unit=TIMES_AS_LONG,
            better="lower",
        )

    def __str__(self) -> str:
        spread = f"{min(self.ratios):.2f} to {max(self.ratios):.2f}"
        return f"{self.words} {median(self.ratios):.2f} {TIMES_AS_LONG} ({spread})"


def slowdowns(ours: Sequence[Round], theirs: Sequence[Round], max_slowdown: float) -> list[Slowdown]:
    """Returns the ratios of each kind of time, round by round."""
    return [
        Slowdown(
            name,
            words,
            [
                (getattr(own, key) + _RESOLUTION) / (getattr(other, key) + _RESOLUTION)
                for own, other in zip(ours, theirs, strict=False)
            ],
            1 + max_slowdown,
        )
        for key, (name, words) in _TIMES.items()
    ]


def is_decided(found: Sequence[Slowdown]) -> bool:
    """Returns whether another round could not change the verdict."""
    return any(each.is_beyond and each.fails for each in found) or all(
        each.is_beyond is False for each in found
    )


def speeds(rounds: Sequence[Round], floor: float | None) -> list[Measurement]:
    """Returns one server's own speeds, as the medians of its rounds."""

    def milliseconds(name: str, key: str) -> Measurement:
        value = 1000 * median(getattr(each, key) for each in rounds)
        return Measurement(name=name, value=value, unit="ms", better="lower")

    rate = 1 / median(each.per_token for each in rounds)
    return [
        milliseconds("later-requests", "request"),
        milliseconds("first-token", "first_token"),
        milliseconds("between-tokens", "between_tokens"),
        Measurement(name="throughput", value=rate, min=floor, unit="tokens/s", better="higher"),
    ]
