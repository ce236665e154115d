"""`trace-report`."""

from imagegate.cli.command import Fields, command


@command(
    example="invoke trace-report /tmp/spans",
    help={
        "folder": "Where the span files (*.jsonl) are.",
        "out": "The file for Perfetto. Default: perfetto.json in that folder.",
    },
    positional="folder",
)
def trace_report(folder: str = "", out: str = "", dry: bool = False) -> Fields:
    """Show where the time of recorded spans went, and write a file that Perfetto opens."""
    import os
    import tempfile
    from pathlib import Path

    from imagegate import console
    from imagegate.errors import BadInput
    from imagegate.report import trace

    destination = Path(out or Path(folder, "perfetto.json"))
    if destination.suffix == ".jsonl" or destination.is_dir():
        raise BadInput(f"--out={destination} is a folder or a span file", remedy="Name a .json file.")
    with console.step("Reading spans"):
        summary = trace.summarise(Path(folder))
    for path in summary.cut_short:
        console.warn(f"{path} ends in half a line, which is left out")

    def ms(nanoseconds: int | None) -> str:
        return "-" if nanoseconds is None else f"{nanoseconds / 1e6:.3f}"

    traced_ns = sum(phase.self_ns for phase in summary.phases) or 1
    console.table(
        ["phase", "calls", "share", "self ms", "wall ms", "median ms", "longest ms", "GPU ms", "input"],
        [
            [
                phase.phase,
                phase.calls,
                f"{phase.self_ns / traced_ns:.1%}",
                *map(ms, (phase.self_ns, phase.wall_ns, phase.median_ns, phase.longest_ns)),
                ms(phase.gpu_ns)
                + (f" ({phase.gpu_calls} timed)" if 0 < phase.gpu_calls < phase.calls else ""),
                console.size(phase.bytes),
            ]
            for phase in summary.phases
        ],
    )
    console.say()
    console.table(
        ["rank", "spans", "traced ms", "file"],
        [[each.rank, each.spans, ms(each.traced_ns), each.file.name] for each in summary.processes],
    )
    if not dry:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with (
            console.step("Writing the trace"),
            tempfile.TemporaryDirectory(dir=destination.parent) as scratch,
        ):
            with Path(scratch, "trace").open("wb") as draft:
                trace.write_perfetto(summary.processes, draft)
            os.replace(draft.name, destination)
    console.say(f"\n{'Would write' if dry else 'Wrote'} {destination}, for https://ui.perfetto.dev")
    return {"phases": summary.phases, "processes": summary.processes, "perfetto": destination}
