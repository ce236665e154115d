"""Span files: where the time went, and the same spans in the JSON that Perfetto opens.

A span file is JSON Lines, with a process's spans in the order in which they ended. Files reach
gigabytes, so they are streamed, and only a few integers are kept for each span.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import msgspec

from imagegate.errors import BadInput

LONGEST_LINE = 1 << 20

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
    file: Path
    rank: int
    spans: int
    traced_ns: int
    start_ns: int


@dataclass(frozen=True)
class TraceSummary:
    phases: tuple[Phase, ...]
    processes: tuple[TracedProcess, ...]
    # Files that end in half a line, as a full disk or a killed process leaves them.
    cut_short: tuple[Path, ...]


@dataclass
class _Totals:
    walls: "array[int]" = field(default_factory=lambda: array("q"))
    self_ns: int = 0
    gpu_ns: int = 0
    gpu_calls: int = 0
    bytes: int = 0

    def add(self, span: Span, self_ns: int) -> None:
        self.walls.append(span.wall_ns)
        self.self_ns += self_ns
        self.bytes += span.bytes
        if span.gpu_ns is not None:
            self.gpu_ns += span.gpu_ns
            self.gpu_calls += 1

    def as_phase(self, name: str) -> Phase:
        walls = sorted(self.walls)
        gpu_ns = self.gpu_ns if self.gpu_calls else None
        median = walls[len(walls) // 2]
        return Phase(
            name, len(walls), sum(walls), self.self_ns, median, walls[-1], gpu_ns, self.gpu_calls, self.bytes
        )


class _Nesting:
    """One thread's spans that no later span has yet been seen to hold."""

    def __init__(self) -> None:
        self.starts, self.walls = array("q"), array("q")

    def self_ns(self, span: Span) -> int:
        inner = 0
        while self.starts and span.start_ns <= self.starts[-1] < span.start_ns + span.wall_ns:
            self.starts.pop()
            inner += self.walls.pop()
        # A span with no length holds no time, and would hide the spans before it from their parent.
        if span.wall_ns:
            self.starts.append(span.start_ns)
            self.walls.append(span.wall_ns)
        return max(0, span.wall_ns - inner)


def span_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder", remedy="Name the folder that the spans were written to.")
    return sorted(path for path in folder.rglob("*.jsonl") if path.is_file())


def summarise(folder: Path) -> TraceSummary:
    totals: defaultdict[str, _Totals] = defaultdict(_Totals)
    processes, cut_short = [], []
    for path in span_files(folder):
        threads: defaultdict[int, _Nesting] = defaultdict(_Nesting)
        count, traced_ns, start_ns, rank = 0, 0, 1 << 63, 0
        for span, _ in _read(path):
            if span is None:
                cut_short.append(path)
                continue
            self_ns = threads[span.thread].self_ns(span)
            totals[span.phase].add(span, self_ns)
            count, traced_ns, rank = count + 1, traced_ns + self_ns, span.rank
            start_ns = min(start_ns, span.start_ns)
        if count:
            processes.append(TracedProcess(path, rank, count, traced_ns, start_ns))
    if not processes:
        raise BadInput(
            f"{folder} holds no spans in *.jsonl files",
            remedy="Check that recording was switched on, and that the server could write to this folder.",
        )
    phases = sorted(
        (each.as_phase(name) for name, each in totals.items()), key=lambda p: (-p.self_ns, p.phase)
    )
    return TraceSummary(tuple(phases), tuple(sorted(processes, key=lambda p: p.rank)), tuple(cut_short))


def write_perfetto(processes: Sequence[TracedProcess], output: BinaryIO) -> None:
    """Write Chrome's trace event format: a process for each file, and a track for each of its threads."""
    # Its times are microseconds in floating point, which cannot hold a date to the nanosecond.
    origin = min(process.start_ns for process in processes)
    encode = msgspec.json.Encoder().encode
    separator = b'{"displayTimeUnit":"ms","traceEvents":[\n'
    for pid, process in enumerate(processes, start=1):
        name = f"rank {process.rank} ({process.file.stem})".encode(errors="replace").decode()
        output.write(
            separator + encode({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
        )
        separator = b",\n"
        threads: dict[int, int] = {}
        # A server may still be adding to the file.
        for _, (span, fields) in zip(range(process.spans), _read(process.file), strict=False):
            if span is None:
                break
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


_SHOWN_BY_THE_EVENT = {"phase", "start_ns", "wall_ns", "thread", "rank"}
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def _read(path: Path) -> Iterator[tuple[Span | None, dict[str, Any]]]:
    """Each span with all its fields. None stands for a last line that was cut short."""
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), b""), start=1):
            try:
                if len(line) > LONGEST_LINE:
                    raise ValueError(f"the line is longer than {LONGEST_LINE} bytes")
                if not line.isspace():
                    fields = _decode(line)
                    yield msgspec.convert(fields, Span), fields
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                if line.endswith(b"\n") or len(line) > LONGEST_LINE:
                    raise BadInput(
                        f"{path}:{number}: not a span",
                        details=[str(error), "A span is a JSON object with phase, start_ns and wall_ns."],
                        remedy="Move the file out of the folder, or remove that line.",
                    ) from None
                yield None, {}
