"""How far apart two greedy answers to one prompt are, and how far rounding alone would put them. Pure."""

import itertools
from collections.abc import Iterator, Sequence
from statistics import fmean, median, median_low

from imagegate.verify.checks.serving.probes.replies import BY_ID, Position, Reply
from imagegate.verify.checks.serving.probes.transcript import Exchange

# The steps between neighbouring logits that bfloat16 and float16 can have, coarsest first.
_STEPS = [2.0**-power for power in range(11)]
# The error of a log-probability in float32, with room to spare.
_FLOAT32_ERROR = 2e-5
_SAME_PATH = 0.005


def are_comparable(first: Reply, second: Reply) -> bool:
    """Returns whether both have log-probabilities, and name their tokens in the same way."""
    names = [reply.positions[0].token.startswith(BY_ID) for reply in (first, second) if reply.positions]
    return len(names) == 2 and names[0] == names[1]


def differences(first: Sequence[Position], second: Sequence[Position]) -> Iterator[float]:
    """Yields the difference at each position up to the first where the tokens differ, and at that one.

    After it the two have read different text, so nothing more can be compared.
    """
    for ours, theirs in zip(first, second, strict=False):
        difference = fmean(_difference(name, ours, theirs) for name in ours.top.keys() | theirs.top.keys())
        if ours.token != theirs.token:
            # Rounding makes two servers part only at a near tie. A penalty or a sampler does so anywhere.
            yield max(difference, _lead(ours, theirs.token), _lead(theirs, ours.token))
            return
        yield difference
        # Different pieces of a character read alike.
        if "\ufffd" in ours.token or not ours.token:
            return


def _difference(name: str, first: Position, second: Position) -> float:
    if name in first.top and name in second.top:
        return abs(first.top[name] - second.top[name])
    has, lacks = (first, second) if name in first.top else (second, first)
    # All that is known of a token which is not listed is that it is no likelier than the last that is.
    return max(has.top[name] - min(lacks.top.values()), 0.0)


def _lead(position: Position, other: str) -> float:
    return abs(position.top[position.token] - position.top.get(other, min(position.top.values())))


def shared_start(first: str, second: str) -> float:
    """Returns the share of the longer text that both start with."""
    longest = max(len(first), len(second))
    same = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, first, second)))
    return same / longest if longest else 1.0


def logit_step(exchanges: Sequence[Exchange]) -> float:
    """Returns the mean step to which the server rounds its logits, or 0 if it keeps them in float32.

    Log-probabilities in one place differ by as much as their logits do. In bfloat16, that is a multiple of
    1/8 for logits between 16 and 32.
    """
    steps = []
    for position in (position for each in exchanges for position in each.reply.positions):
        gaps = [a - b for a, b in itertools.pairwise(sorted(position.top.values(), reverse=True))]
        if len(gaps) >= 3 and any(gaps):
            fitting = (s for s in _STEPS if all(abs(g - s * round(g / s)) < _FLOAT32_ERROR for g in gaps))
            steps.append(next(fitting, 0.0))
    # By chance, all of a position's gaps may be multiples of a coarser step.
    return fmean(min(step, 2 * usual) for step in steps) if steps and (usual := median(steps)) else 0.0


def own_noise(exchanges: Sequence[Exchange]) -> float:
    """Returns how much the server differs from itself: among other requests, or on reading what it wrote."""
    found = []
    for each in exchanges:
        alone = each.reply
        if each.at_once and are_comparable(alone, each.at_once):
            found.append(fmean(differences(alone.positions, each.at_once.positions)))
        if (again := each.resumed) and again.positions and again.prompt_tokens and alone.prompt_tokens:
            rest = alone.positions[again.prompt_tokens - alone.prompt_tokens :]
            # Text may be split into other tokens than those that it was written in.
            if rest and rest[0].token == again.positions[0].token:
                found.append(fmean(differences(rest, again.positions)))
    # A request that happens to take the same path again shows nothing, and a single one may be an accident.
    found = [difference for difference in found if difference > _SAME_PATH]
    return median_low(found) if len(found) > 1 else 0.0
