"""`trace-report`: reading span files, and adding up where the time went.

A span file is JSON Lines, with a process's spans in the order in which they ended. Files reach
gigabytes, so they are streamed, and only a few integers are kept for each span.
"""

from array import array
from collections import defaultdict
from pathlib import Path
from statistics import median_high
from typing import Any

import msgspec

from imagegate import console
from imagegate.errors import BadInput
from imagegate.host import storage
from imagegate.report.trace import Phase, Span, Spans, TracedProcess, write_perfetto
from imagegate.workflows.results import Result

_LONGEST_LINE = 1 << 20
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class TraceReport(Result):
    """The phases, costliest first, the processes by rank, and the file for Perfetto."""

    phases: list[Phase]
    processes: list[TracedProcess]
    perfetto: Path


def report(folder: str, out: str, dry: bool) -> TraceReport:
    """Adds up the span files below `folder`, and writes the file for Perfetto whole or not at all."""
    destination = Path(out or Path(folder, "perfetto.json"))
    if destination.suffix == ".jsonl" or destination.is_dir():
        raise BadInput(f"--out={destination} is a folder or a span file", remedy="Name a .json file.")
    with console.step("Reading spans"):
        phases, processes = _add_up(Path(folder))
    if not dry:
        with console.step("Writing the trace"), storage.draft_for(destination) as draft:
            with draft.open("wb") as file:
                write_perfetto(processes, _read, file)
            draft.replace(destination)
    return TraceReport(phases, processes, destination)


class _Totals:
    def __init__(self) -> None:
        self.walls = array("q")
        self.self_ns = self.gpu_ns = self.gpu_calls = self.bytes = 0

    def add(self, span: Span, self_ns: int) -> None:
        self.walls.append(span.wall_ns)
        self.self_ns += self_ns
        self.bytes += span.bytes
        if span.gpu_ns is not None:
            self.gpu_ns += span.gpu_ns
            self.gpu_calls += 1

    def as_phase(self, name: str) -> Phase:
        walls, gpu_ns = self.walls, self.gpu_ns if self.gpu_calls else None
        times = sum(walls), self.self_ns, median_high(walls), max(walls)
        return Phase(name, len(walls), *times, gpu_ns, self.gpu_calls, self.bytes)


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


def _add_up(folder: Path) -> tuple[list[Phase], list[TracedProcess]]:
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder", remedy="Name the folder that the spans were written to.")
    totals: defaultdict[str, _Totals] = defaultdict(_Totals)
    processes = []
    for path in sorted(filter(Path.is_file, folder.rglob("*.jsonl"))):
        threads: defaultdict[int, _Nesting] = defaultdict(_Nesting)
        count, traced_ns, start_ns, rank = 0, 0, 1 << 63, 0
        for span, _ in _read(path):
            self_ns = threads[span.thread].self_ns(span)
            totals[span.phase].add(span, self_ns)
            count, traced_ns, rank = count + 1, traced_ns + self_ns, span.rank
            start_ns = min(start_ns, span.start_ns)
        if count:
            processes.append(TracedProcess(path, rank, count, traced_ns, start_ns))
    if not processes:
        remedy = "Check that recording was switched on, and that the server could write to this folder."
        raise BadInput(f"{folder} holds no spans in *.jsonl files", remedy=remedy)
    phases = [each.as_phase(name) for name, each in totals.items()]
    return sorted(phases, key=lambda p: (-p.self_ns, p.phase)), sorted(processes, key=lambda p: p.rank)


def _read(path: Path) -> Spans:
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE + 1), b""), start=1):
            try:
                if len(line) > _LONGEST_LINE:
                    raise ValueError(f"the line is longer than {_LONGEST_LINE} bytes")
                if not line.isspace():
                    fields = _decode(line)
                    yield msgspec.convert(fields, Span), fields
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                if line.endswith(b"\n") or len(line) > _LONGEST_LINE:
                    raise BadInput(
                        f"{path}:{number}: not a span",
                        details=[str(error), "A span is a JSON object with phase, start_ns and wall_ns."],
                        remedy="Move the file out of the folder, or remove that line.",
                    ) from None
                # As a full disk or a killed process leaves it.
                console.warn(f"{path} ends in half a line, which is left out")
                return
