"""The stages that a command ran, for a terminal."""

from collections.abc import Sequence

from imagegate import console
from imagegate.verify.evidence import Evidence

_COLOURS = {"passed": "green", "failed": "red", "not-run": "yellow"}
_LOG_LINES = 20


def print_stages(runs: Sequence[tuple[Evidence, bool]]) -> None:
    """Prints a line for each result, with whether it was cached, and then the end of each failure's log."""
    width = max((len(evidence.stage) for evidence, _ in runs), default=0)
    # Evidence of 0.1.0 names no platform.
    has_several, platform = len({e.platform for e, _ in runs if e.platform}) > 1, None
    for evidence, cached in runs:
        if (has_several or evidence.emulated) and platform != (platform := evidence.platform):
            console.say(f"{platform}{', under emulation' if evidence.emulated else ''}:")
        took = "cached" if cached else f"{evidence.seconds:.1f} s"
        first = evidence.summary.partition("\n")[0]
        console.say(
            f"{evidence.result:<7}  {evidence.stage:<{width}}  {took:>7}  {first}", _COLOURS[evidence.result]
        )
    for evidence, _ in runs:
        if evidence.result == "failed" and evidence.log.strip():
            end = "\n".join(evidence.log.rstrip().splitlines()[-_LOG_LINES:])
            console.folded(f"The end of the log of {evidence.stage}:", end)
