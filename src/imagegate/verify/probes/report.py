"""The answer of a probe that judges. It passed if it names no problem and keeps every limit."""

from collections.abc import Sequence
from typing import Any

Answer = dict[str, Any]

# The exit status by which a script or a host command says that it reached no verdict.
COULD_NOT_RUN = 2


def answer(
    summary: str, problems: Sequence[str] = (), measurements: Sequence[Any] = (), **more: Any
) -> Answer:
    """Returns a probe's answer. `summary` says what passed. Each problem is one line that names its cause."""
    return {"summary": summary, "problems": list(problems), "measurements": list(measurements), **more}
