"""The verdict of a program, from its exit status and its results file."""

import signal

from imagegate.verify.checks.script.probes import results_file
from imagegate.verify.probes.report import COULD_NOT_RUN, Answer, answer

# A kill for memory arrives as the signal, or as a shell's status for it that the script passes on.
_NO_VERDICT = (COULD_NOT_RUN, -signal.SIGKILL, 128 + signal.SIGKILL)


def verdict(name: str, ending: str, status: int, results: results_file.Results) -> Answer:
    """Returns a pass only for status 0 and results that are understood and hold. `ending` follows `name` in words."""
    summary = results.summary or f"{name} {ending}"
    problems = [summary] if status else []
    if not status and not results.passed:
        problems.append(f"{name} reports that it did not pass{results.summary and ': '}{results.summary}")
    if results.unread:
        unread = (
            f"the file that IMAGEGATE_RESULTS names is not valid: {line}" for line in results.unread[:10]
        )
        problems += [*unread, results_file.SHAPES]
    said_no = status not in _NO_VERDICT and (bool(status) or results.says_no)
    return answer(summary, problems, results.measurements, outputs=results.outputs, conclusive=said_no)
