"""From what the servers said, and how fast, to the stage's finding. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from imagegate.verify.checks.serving import answers, speed
from imagegate.verify.checks.serving.agreement import compare_answers
from imagegate.verify.checks.serving.probes.timing import Round
from imagegate.verify.checks.serving.probes.transcript import Transcript
from imagegate.verify.checks.serving.settings import ServingStage
from imagegate.verify.evidence import Against, Finding, Measurement


@dataclass
class Observed:
    """What one server has shown so far."""

    transcript: Transcript
    start_up: float
    rounds: list[Round] = field(default_factory=list)
    log: str = ""


def flaws(stage: ServingStage, transcript: Transcript) -> list[str]:
    """Returns the problems that no comparison can excuse."""
    exchanges, broken = transcript.exchanges, transcript.problems
    wrong = [*answers.unanswered(exchanges, "degenerate" in stage.accepts), *answers.mixed(exchanges)]
    # An endpoint that refuses everything is named once.
    refused = {name for name, group in answers.groups_of(exchanges).items() if not group[0].at_once}
    wrong = [
        line for line in wrong if not (broken and line.partition(":")[0] in refused & set(stage.endpoints))
    ]
    return [*_under("protocol", dict.fromkeys(broken)), *_under("answers", wrong)]


def judge_alone(stage: ServingStage, ours: Observed, excused: Transcript | None = None) -> Finding:
    """Returns the verdict of the absolute checks. Degenerate text passes where that in `excused` is too."""
    transcript, problems = ours.transcript, flaws(stage, ours.transcript)
    if "degenerate" not in stage.accepts:
        theirs = answers.degenerate(excused.exchanges) if excused else {}
        found = answers.degenerate(transcript.exchanges)
        problems += _under("answers", (line for group, line in found.items() if group not in theirs))
    measurements = _measurements(stage, ours)
    slow = _under("speed", (str(each) for each in measurements if not each.within_limits))
    rate = next((each.value for each in measurements if each.name == "throughput"), 0)
    summary = (
        f"keeps to the API, and answered {len(transcript.exchanges)} prompts; "
        f"{rate:,.0f} tokens/s with {stage.concurrency} requests at once"
    )
    return Finding(
        result="failed" if problems or slow else "passed",
        summary="\n".join([*problems, *slow]) or summary,
        measurements=measurements,
        log=ours.log,
        # A busy machine is slow too, so one missed speed limit is not yet the image's fault.
        conclusive=bool(problems) or not slow,
        proof=True,
    )


def judge_beside(
    stage: ServingStage,
    ours: Observed,
    theirs: Observed,
    name: str,
    against: Against | None,
    alternated: bool,
) -> Finding:
    """Returns the verdict of the absolute checks and of the comparison with the server called `name`."""
    alone = judge_alone(stage, ours, theirs.transcript)
    agreement = compare_answers(ours.transcript, theirs.transcript, name, stage.max_difference)
    slowdowns = speed.slowdowns(ours.rounds, theirs.rounds, stage.max_slowdown)
    count = len(slowdowns[0].ratios)
    rounds = (
        f"{count} alternating rounds" if alternated else f"{count} rounds of one server and then of the other"
    )
    slower = [
        f"beside {name} in {rounds}, {each}; the limit is {each.limit:g}" for each in slowdowns if each.fails
    ]
    differences = [*_under("answers", agreement.problems), *_under("speed", slower)]
    measured = (*alone.measurements, *agreement.measurements, *(each.measurement for each in slowdowns))
    finding = replace(alone, measurements=measured, against=against)
    if alone.result == "failed":
        return replace(finding, summary="\n".join([alone.summary, *differences]))
    if differences:
        return replace(
            finding,
            result="failed",
            summary="\n".join(differences),
            conclusive=against is None and bool(agreement.problems),
            against=against and replace(against, differs=True),
        )
    times = ", ".join(f"{each}{' but not clear of the noise' * each.is_lost_in_noise}" for each in slowdowns)
    return replace(finding, summary=f"{alone.summary}; {agreement.summary}; in {rounds}, {times}")


def _measurements(stage: ServingStage, ours: Observed) -> tuple[Measurement, ...]:
    found = [Measurement(name="start-up", value=ours.start_up, unit="s", better="lower")]
    if ours.rounds:
        first = 1000 * ours.transcript.first_request
        found.append(Measurement(name="first-request", value=first, unit="ms", better="lower"))
        found += speed.speeds(ours.rounds, stage.min_tokens_per_second)
    if context := ours.transcript.served.context:
        found.append(Measurement(name="context", value=float(context), unit="tokens", better="higher"))
    return tuple(found)


def _under(topic: str, problems: Iterable[str]) -> Sequence[str]:
    # A model's text may hold half a surrogate pair, but `repr` has escaped all that is quoted.
    return [f"{topic}: {problem}" for problem in problems]
