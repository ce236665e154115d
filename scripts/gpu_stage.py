"""What the GPU stages share: their results, and timing by CUDA-graph replay."""

import json
import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

WRONG, COULD_NOT_RUN = 4, 2


class Wrong(Exception):
    """A failure that no number expresses."""


class CannotRun(Exception):
    """Something that the check needs is missing or broken, so it says nothing of the image."""


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float
    max: float | None = None
    min: float | None = None
    unit: str | None = None

    @property
    def holds(self) -> bool:
        # Written so that NaN meets no limit.
        return (self.max is None or self.value <= self.max) and (self.min is None or self.value >= self.min)


def run(check: Callable[[], tuple[str, Sequence[Measurement]]]) -> int:
    """Runs `check`, reports its summary and measurements, and returns the exit status."""
    measurements: Sequence[Measurement] = ()
    if not torch.cuda.is_available():
        status, summary = COULD_NOT_RUN, f"torch {torch.__version__} sees no GPU"
    else:
        # The references are so small that threads only get in each other's way, and in other stages'.
        torch.set_num_threads(1)
        try:
            summary, measurements = check()
            status = 0
        except Wrong as error:
            status, summary = WRONG, str(error)
        except CannotRun as error:
            status, summary = COULD_NOT_RUN, str(error)
    if missed := [measurement for measurement in measurements if not measurement.holds]:
        status, summary = WRONG, f"{missed[0].name} is {missed[0].value:.3g}, outside its limits"
    listed = [{key: value for key, value in asdict(one).items() if value is not None} for one in measurements]
    results = json.dumps({"summary": summary, "measurements": listed})
    print(results)
    if path := os.environ.get("IMAGEGATE_RESULTS"):
        Path(path).write_text(results)
    return status


def require_precompiled(package: Any) -> None:
    if not package.kernel.precompiled:
        raise Wrong(f"{package.__name__} was compiled at import: the library in the image does not load")


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """Infinite for NaN, so that `max` cannot pass over it."""
    error = (found.to(expected) - expected).norm() / expected.norm().clamp(min=1e-30)
    return float(error.nan_to_num(nan=torch.inf, posinf=torch.inf))


def captured(calls: Sequence[Callable[[], object]]) -> Any:
    """A CUDA graph of `calls`. Capture fails if one launches on any stream but the current one."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    return graph


def replay_microseconds(calls: Sequence[Callable[[], object]], replays: int = 15) -> float:
    """The median time of one call, when all are replayed back to back in a graph."""
    calls[0]()
    graph = captured(calls)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(replays + 1)]
    # The first replays upload the graph, and give the host a lead over the GPU.
    for _ in range(3):
        graph.replay()
    events[0].record()
    for event in events[1:]:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    milliseconds = statistics.median(
        events[index].elapsed_time(events[index + 1]) for index in range(replays)
    )
    return float(1000 * milliseconds / len(calls))
