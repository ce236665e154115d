"""Whether two servers give the same answers, up to rounding. Pure.

docs/reference/stages.md has the table of harmless and harmful changes that these limits come from.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from imagegate.verify.checks.serving import distance
from imagegate.verify.checks.serving.answers import groups_of, shown_answer, shown_prompt
from imagegate.verify.checks.serving.probes.replies import Reply
from imagegate.verify.checks.serving.probes.transcript import LONG, Exchange, Transcript
from imagegate.verify.evidence import Measurement

# The limit is the largest of a floor, the step of the logits, and a multiple of the server's own noise.
_LOWEST_LIMIT = 0.04
_TIMES_OWN_NOISE = 2
# More is a fault of the compared server, which must not excuse whatever the new one says.
_MOST_OWN_NOISE = 0.15
# One prompt has few positions, so its mean may stray further than a group's.
_TIMES_FOR_ONE_PROMPT = 3
# Answers that part at once have a single position, which is too few for a mean.
_FEWEST_POSITIONS = 8
# Without log-probabilities: the least share of its text that a group must have in common.
_LEAST_SHARED = 0.4
_SHOWN = 3


@dataclass(frozen=True)
class Agreement:
    """The verdict on two servers' answers."""

    # What passed, for the summary.
    summary: str
    problems: list[str] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)


@dataclass(frozen=True)
class _Pair:
    ours: Exchange
    theirs: Reply

    @property
    def differences(self) -> list[float]:
        return list(distance.differences(self.ours.reply.positions, self.theirs.positions))

    @property
    def mean(self) -> float:
        return _mean(self.differences)

    @property
    def shared(self) -> float:
        return distance.shared_start(self.ours.reply.text, self.theirs.text)

    @property
    def is_read_differently(self) -> bool:
        counts = (self.ours.reply.prompt_tokens, self.theirs.prompt_tokens)
        return all(counts) and counts[0] != counts[1]


def limit_for(exchanges: Sequence[Exchange]) -> tuple[float, str]:
    """Returns the mean difference that rounding alone may cause on this server, and what that follows from."""
    step, noise = distance.logit_step(exchanges), min(distance.own_noise(exchanges), _MOST_OWN_NOISE)
    return max(
        (_LOWEST_LIMIT, "the lowest default"),
        (step, "the step to which it rounds its logits"),
        (_TIMES_OWN_NOISE * noise, "twice its difference from itself"),
    )


def compare_answers(ours: Transcript, theirs: Transcript, name: str, limit: float | None) -> Agreement:
    """Returns how the answers agree with those of the server called `name`, which sets the default limit."""
    problems, pairs = list(_lost(ours, theirs, name)), []
    for own, other in zip(ours.exchanges, theirs.exchanges, strict=True):
        if not other.reply.problem:
            pairs.append(_Pair(own, other.reply))
        # A longer context than before is no change for the requests that were answered.
        elif not (own.group == LONG and 400 <= other.reply.status < 500):
            problems.append(
                f"{name} gives no proper answer to {shown_prompt(own.prompt)}: {other.reply.problem}"
            )
    problems = problems[:_SHOWN]
    if not pairs:
        return Agreement("", problems)
    if any(distance.are_comparable(pair.ours.reply, pair.theirs) for pair in pairs):
        found = _by_logprobs(
            pairs, name, *((limit, "`max_difference`") if limit else limit_for(theirs.exchanges))
        )
    else:
        found = _by_text(pairs, name)
    return Agreement(found.summary, [*problems, *found.problems], found.measurements)


def _lost(ours: Transcript, theirs: Transcript, name: str) -> Iterator[str]:
    """What clients of the compared server can ask for, and would now be refused."""
    new, old = ours.served, theirs.served
    if new.context and old.context and new.context < old.context:
        yield f"the context is {new.context} tokens, and that of {name} is {old.context}"
    if new.models and not ours.takes_any_model and (gone := [m for m in old.models if m not in new.models]):
        yield f"{name} serves the model {gone[0]!r:.100}, and this image only {new.models!r:.200}"
    has_them = [any(each.reply.positions for each in side.exchanges) for side in (ours, theirs)]
    if has_them == [False, True]:
        yield f"{name} gives log-probabilities, and this image gives none"


def _by_logprobs(pairs: list[_Pair], name: str, limit: float, source: str) -> Agreement:
    means = {
        group: _mean([difference for pair in members for difference in pair.differences])
        for group, members in _groups(pairs).items()
    }
    worst = sorted(pairs, key=lambda pair: -pair.mean)
    beyond = [f"{mean:.3g} in {group}" for group, mean in means.items() if mean > limit]
    if not beyond and worst[0].mean > _TIMES_FOR_ONE_PROMPT * limit:
        beyond = [
            f"{worst[0].mean:.3g} in one prompt, which may have {_TIMES_FOR_ONE_PROMPT} times the limit"
        ]
    problems = []
    if beyond:
        heading = f"log-probabilities differ from those of {name} by {' and '.join(beyond)}"
        shown = [_example(pair, name, f"{pair.mean:.3g}") for pair in worst[:_SHOWN] if pair.mean > limit]
        problems.append("\n".join([f"{heading}; the limit is {limit:.3g} ({source})", *shown]))
    elif retold := [pair for pair in pairs if _is_retold(pair.ours.reply, pair.theirs)]:
        shown = [_example(pair, name, "same tokens") for pair in retold[:_SHOWN]]
        problems.append("\n".join([f"the tokens of {name} make other text here, or end elsewhere", *shown]))
    most = max(means.values())
    return Agreement(
        f"answers as {name} does (log-probabilities differ by {most:.2g}, and may by {limit:.2g})",
        problems,
        [Measurement(name="answers-difference", value=most, max=limit)],
    )


def _is_retold(ours: Reply, theirs: Reply) -> bool:
    """Whether the model chose the same tokens, and the server decoded, parsed or ended them in another way."""
    short, long = sorted((ours, theirs), key=lambda reply: len(reply.positions))
    tokens = [position.token for position in short.positions]
    if tokens != [position.token for position in long.positions[: len(tokens)]]:
        return False
    if len(tokens) < len(long.positions):
        # A server may leave the end token out of its list, and then the two may have parted at a near tie with it.
        first, second, *_ = [*sorted(long.positions[len(tokens)].top.values(), reverse=True), 0.0]
        return short.finish != long.finish and first - second > 1
    texts = [(reply.text.strip(), reply.content.strip()) for reply in (ours, theirs)]
    return texts[0] != texts[1] and not any("\ufffd" in text for text, _ in texts)


def _by_text(pairs: list[_Pair], name: str) -> Agreement:
    shares = {group: fmean(pair.shared for pair in members) for group, members in _groups(pairs).items()}
    found = [
        f"{group} share {share:.0%} of their text" for group, share in shares.items() if share < _LEAST_SHARED
    ]
    if misread := sum(pair.is_read_differently for pair in pairs):
        found.append(f"{misread} prompts are read as another number of tokens")
    worst = sorted(pairs, key=lambda pair: (not pair.is_read_differently, pair.shared))[:_SHOWN]
    shown = [_example(pair, name, f"{pair.shared:.0%} shared") for pair in worst]
    heading = f"beside {name}, with no log-probabilities to compare, {', and '.join(found)}"
    least = min(shares.values())
    return Agreement(
        f"answers share at least {least:.0%} of their text with those of {name} (with no log-probabilities to "
        "compare, only a gross change would show)",
        ["\n".join([heading, *shown])] if found else [],
        [Measurement(name="shared-text", value=least, min=_LEAST_SHARED)],
    )


def _groups(pairs: list[_Pair]) -> dict[str, list[_Pair]]:
    return {name: [p for p in pairs if p.ours.group == name] for name in groups_of([p.ours for p in pairs])}


def _mean(differences: list[float]) -> float:
    return sum(differences) / max(len(differences), _FEWEST_POSITIONS)


def _example(pair: _Pair, name: str, figure: str) -> str:
    ours, theirs = pair.ours.reply, pair.theirs
    read = (
        f", read as {ours.prompt_tokens} tokens and not {theirs.prompt_tokens}"
        if pair.is_read_differently
        else ""
    )
    heading = f"  {shown_prompt(pair.ours.prompt)} ({figure}{read})"
    if ours.text == theirs.text:
        return f"{heading}\n    both: {shown_answer(ours)}"
    return f"{heading}\n    this image: {shown_answer(ours)}\n    {name}: {shown_answer(theirs)}"
