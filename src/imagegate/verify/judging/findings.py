"""From how a probe's container ended to a verdict. Nothing but the probe's own answer is a pass."""

import math
import signal
from typing import Any

import msgspec

from imagegate.config.stages import BaseStage
from imagegate.engine.containers import Finished
from imagegate.errors import Unavailable
from imagegate.image.inspect.probing import ProbeRun
from imagegate.verify.evidence import Direction, Finding, Measurement, missed_speed

# Why a container did not start, where that is the image's doing and not the engine's.
_IMAGE_AT_FAULT = (
    "executable file",
    "no such file or directory: unknown",
    "no matching entries",
    "permission denied: unknown",
    "exec format error",
    "chdir to cwd",
)
_KILLED = 128 + signal.SIGKILL
_DEEPEST_OUTPUTS = 64


class _Verdict(msgspec.Struct, frozen=True):
    summary: str
    problems: list[str]
    measurements: list[dict[str, Any]] = []
    outputs: Any = None
    conclusive: bool = True
    proof: bool | None = None


class _Reported(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A measurement as a script writes it. A misspelt limit must not pass for no limit."""

    name: str
    value: bool | float | str
    max: float | None = None
    min: float | None = None
    # The same as `max`.
    limit: float | None = None
    unit: str = ""
    better: Direction | None = None


def judge(stage: BaseStage, run: ProbeRun) -> Finding:
    """Returns the verdict on a probe's run. Raises `Unavailable` where the machine failed, and not the image."""
    log = run.finished.log
    if problem := abnormal_end(stage, run.finished):
        return Finding(result="failed", summary=problem, log=log, conclusive=False)
    if not run.answered:
        last = "".join(log.strip().splitlines()[-1:])
        if "No space left on device" in last:
            raise _no_verdict(f"the engine's disk filled up during the stage {stage.name}", last)
        summary = f"the check ended with status {run.finished.status} and reported no result"
        # An import that aborts is bad news, which a retry must not erase. It is no verdict on a patch, though.
        summary = f"{summary}, after: {last}" if last else summary
        return Finding(result="failed", summary=summary, log=log, proof=False)
    return judge_answer(run.answer, log)


def judge_answer(reported: object, log: str) -> Finding:
    """Returns a pass only for a whole answer that names no problem and keeps every limit."""
    try:
        answer = msgspec.convert(reported, _Verdict)
        listed = msgspec.convert(answer.measurements, list[_Reported])
        measurements, outputs = tuple(map(_measurement, listed)), _storable(answer.outputs)
    except msgspec.ValidationError as error:
        summary = f"the results are not valid: {error}"
        return Finding(result="failed", summary=summary, log=log, conclusive=False)
    beyond = [str(measurement) for measurement in measurements if not measurement.within_limits]
    problems = [*answer.problems, *beyond]
    is_only_slow = not answer.problems and missed_speed(measurements)
    return Finding(
        result="failed" if problems else "passed",
        summary=_encodable("\n".join(problems) or answer.summary),
        measurements=measurements,
        log=log,
        outputs=outputs,
        conclusive=(answer.conclusive and not is_only_slow) or not problems,
        proof=answer.conclusive if is_only_slow and answer.proof is None else answer.proof,
    )


def abnormal_end(stage: BaseStage, finished: Finished) -> str | None:
    """Returns why the container ended before its check could answer, or None if it ran to its end."""
    if finished.status is None:
        if not any(cause in finished.log for cause in _IMAGE_AT_FAULT):
            raise _no_verdict(
                f"the engine could not start the container of the stage {stage.name}", finished.log
            )
        return f"the container did not start: {finished.log}"
    if finished.timed_out:
        return f"timed out after {stage.timeout:g} s"
    # The engine can miss the kernel's notice of a kill for memory.
    if finished.out_of_memory or (finished.status == _KILLED and stage.memory):
        return "killed for using too much memory" + (
            f" (the limit is {stage.memory})" if stage.memory else ""
        )
    # Nothing inside a container can kill its first process, so this says nothing about the image.
    if finished.status == _KILLED:
        raise _no_verdict(
            f"the container of the stage {stage.name} was killed from outside",
            "The engine was stopped, someone killed it, or the host ran out of memory.",
        )
    return None


def early_exit(stage: BaseStage, ending: Finished, summary: str = "") -> Finding:
    """Returns the failure of a server that ended unasked, or badly. Raises as `abnormal_end` does."""
    killed = abnormal_end(stage, ending)
    summary = summary or f"the entry point exited {ending.status} before it was asked to"
    return Finding(result="failed", summary=killed or summary, conclusive=not killed)


def with_read_only_advice(stage: BaseStage, finding: Finding) -> Finding:
    """Returns the finding, which names the refused write and the ways out if a read-only root made it fail."""
    refused = [line for line in finding.log.splitlines() if "Read-only file system" in line]
    if not (stage.read_only and finding.result == "failed" and refused):
        return finding
    advice = (
        "The stage has `read_only: true`, so only /tmp is writable. Have the image write there (through HOME or "
        "a cache's variable), or remove `read_only` if it is deployed with a writable root."
    )
    return msgspec.structs.replace(finding, summary=f"{finding.summary}\n{refused[-1].strip()}\n{advice}")


def _no_verdict(problem: str, detail: str) -> Unavailable:
    return Unavailable(
        problem, details=[detail], remedy="Mend the cause, and run the command again. No result was recorded."
    )


def _encodable(text: str) -> str:
    """A model's output may hold half a surrogate pair, which neither UTF-8 nor a signed record can."""
    return text.encode(errors="backslashreplace").decode()


def _storable(value: object, depth: int = 0) -> object:
    """JSON lacks infinity and NaN, and would store each as null. Spelt out, NaN also equals itself."""
    if depth > _DEEPEST_OUTPUTS:
        raise msgspec.ValidationError(f"`outputs` are nested more than {_DEEPEST_OUTPUTS} levels deep")
    if isinstance(value, dict):
        return {_encodable(key): _storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return _encodable(value) if isinstance(value, str) else value


def _measurement(reported: _Reported) -> Measurement:
    value = _encodable(reported.value) if isinstance(reported.value, str) else float(reported.value)
    most = reported.limit if reported.max is None else reported.max
    for bound in (most, reported.min):
        if bound is not None and not math.isfinite(bound):
            raise msgspec.ValidationError(f"the limit of {reported.name} is {bound}")
    return Measurement(
        name=_encodable(reported.name),
        value=value if isinstance(value, str) or math.isfinite(value) else str(value),
        max=most,
        min=reported.min,
        unit=_encodable(reported.unit),
        better=reported.better,
    )
