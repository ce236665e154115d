"""Where the time of recorded spans went: as tables, and in the JSON that Perfetto opens."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec

from imagegate import console

_SHOWN_BY_THE_EVENT = {"phase", "start_ns", "wall_ns", "thread", "rank"}

Count = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]


class Span(msgspec.Struct, frozen=True):
    """The fields that the report reads. Perfetto is given the others too."""

    phase: Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x1f\x7f]{1,200}\Z")]
    start_ns: Count
    wall_ns: Count
    gpu_ns: Count | None = None
    bytes: Count = 0
    rank: Count = 0
    thread: int = 0


class Phase(msgspec.Struct, frozen=True):
    """The totals of all spans that have one name."""

    phase: str
    calls: int
    wall_ns: int
    # Wall time outside the spans nested in it, so that these add up to the traced time.
    self_ns: int
    median_ns: int
    longest_ns: int
    gpu_ns: int | None
    # Fewer than `calls` if the GPU was behind when a span had to be written.
    gpu_calls: int
    bytes: int


class TracedProcess(msgspec.Struct, frozen=True):
    """The totals of one span file."""

    file: Path
    rank: int
    spans: int
    traced_ns: int
    start_ns: int


# Each span of a file, with all its fields.
Spans = Iterable[tuple[Span, dict[str, Any]]]


def show(phases: Sequence[Phase], processes: Sequence[TracedProcess]) -> None:
    """Prints a table of the phases, and one of the processes."""
    traced_ns, rows = sum(phase.self_ns for phase in phases) or 1, []
    for each in phases:
        times = map(_ms, (each.self_ns, each.wall_ns, each.median_ns, each.longest_ns))
        gpu = _ms(each.gpu_ns) + (f" ({each.gpu_calls} timed)" if 0 < each.gpu_calls < each.calls else "")
        share = f"{each.self_ns / traced_ns:.1%}"
        rows.append([each.phase, each.calls, share, *times, gpu, console.size(each.bytes)])
    header = ["phase", "calls", "share", "self ms", "wall ms", "median ms", "longest ms", "GPU ms", "input"]
    console.table(header, rows)
    console.say()
    rows = [[each.rank, each.spans, _ms(each.traced_ns), each.file.name] for each in processes]
    console.table(["rank", "spans", "traced ms", "file"], rows)


def write_perfetto(
    processes: Sequence[TracedProcess], read: Callable[[Path], Spans], output: IO[bytes]
) -> None:
    """Writes Chrome's trace event format: a process for each file, and a track for each of its threads."""
    # Its times are microseconds in floating point, which cannot hold a date to the nanosecond.
    origin = min(process.start_ns for process in processes)
    encode = msgspec.json.Encoder().encode
    separator = b'{"displayTimeUnit":"ms","traceEvents":[\n'
    for pid, process in enumerate(processes, start=1):
        name = f"rank {process.rank} ({process.file.stem})".encode(errors="replace").decode()
        heading = {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        output.write(separator + encode(heading))
        separator = b",\n"
        threads: dict[int, int] = {}
        # A server may still be adding to the file.
        for span, fields in islice(read(process.file), process.spans):
            event = {
                "name": span.phase,
                "cat": span.phase.partition(".")[0],
                "pid": pid,
                "tid": threads.setdefault(span.thread, len(threads) + 1),
                "ts": (span.start_ns - origin) / 1000,
                **({"ph": "X", "dur": span.wall_ns / 1000} if span.wall_ns else {"ph": "i", "s": "t"}),
                "args": {key: value for key, value in fields.items() if key not in _SHOWN_BY_THE_EVENT},
            }
            output.write(separator + encode(event))
    output.write(b"\n]}\n")


def _ms(nanoseconds: int | None) -> str:
    return "-" if nanoseconds is None else f"{nanoseconds / 1e6:.3f}"
