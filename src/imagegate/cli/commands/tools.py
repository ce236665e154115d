"""`libs`, `overlay` and `trace-report`: each works on a folder of files, with no engine."""

from __future__ import annotations

from collections.abc import Sequence

from imagegate import console
from imagegate.cli.command import command, listed, required
from imagegate.report import trace
from imagegate.workflows.tools import libraries, overlays, spans

_ABI_NAMES = {True: "C++11", False: "old", None: "-"}


@command(
    "imagegate libs --root=prebuilt --search-path=.venv/lib/python3.11/site-packages/torch/lib",
    root="The folder to judge, with those below it.",
    manifest="A list of checksums that must agree with it. Default: its SHA256SUMS, if it has one.",
    search_path="Resolve dependencies, with this as LD_LIBRARY_PATH. May be repeated.",
    driver="A library that the driver brings at run time, such as libcuda.so.1. May be repeated.",
    machine="The machine that the libraries must be for, such as aarch64. Default: this one.",
    sysroot="An unpacked image to resolve in. --root and --search-path are then paths inside it.",
    symbols="Judge nothing, and list the exported symbols, demangled, that match this pattern.",
)
def libs(
    root: str = "",
    manifest: str = "",
    search_path: Sequence[str] = (),
    driver: Sequence[str] = (),
    machine: str = "",
    sysroot: str = "",
    symbols: str = "",
) -> libraries.LibraryReport | libraries.SymbolSearch:
    """Judge a folder's native libraries from their files, without running any."""
    required("root", root)
    report = libraries.examine(root, manifest, search_path, listed(driver), machine, sysroot, symbols)
    if isinstance(report, libraries.SymbolSearch):
        lines = [f"{export.path}: {export.name}" for export in report.symbols]
        console.say("\n".join(lines) or f"No symbol matches {symbols}")
        return report
    rows = [
        (each.path, each.module or "-", _ABI_NAMES[each.cxx11_abi], "failed" if each.problems else "ok")
        for each in report.libraries
    ]
    console.table(("file", "module", "C++ ABI", "result"), rows)
    if not report.resolved:
        console.note("Dependencies were not resolved. For that, add --search-path=DIR, such as torch's lib.")
    return report


@command(
    "imagegate overlay --name=gdn-stability --source-root=site-packages --output-root=patched",
    name="A folder of overlays/, or the path of any folder with an overlay.yaml.",
    source_root="The folder that holds the packages, such as site-packages. It is only read.",
    output_root="Where the overlay's files go, at the same paths. --dry needs none.",
    enabled="Apply an overlay that is off by default.",
    pins="A pin file that the files must agree with, before and after.",
)
def overlay(
    name: str = "",
    source_root: str = "",
    output_root: str = "",
    enabled: bool = False,
    pins: str = "",
    dry: bool = False,
) -> overlays.AppliedOverlay:
    """Apply one overlay to a folder of files. With --dry, print its diff."""
    name, source_root = required("name", name), required("source-root", source_root)
    output_root = output_root if dry else required("output-root", output_root)
    done = overlays.apply(name, source_root, output_root, enabled, pins, dry)
    if isinstance(done.diff, str):
        console.say(done.diff.removesuffix("\n")) if done.diff else console.note("No file would change.")
        return done
    if rows := [(r.id, r.state, r.matches, r.file) for r in done.reports if not r.skipped]:
        console.table(["edit", "state", "matches", "file"], rows)
    console.say(f"Wrote {done.written} file{'s' * (done.written != 1)} to {output_root}")
    return done


@command(
    "invoke trace-report /tmp/spans",
    positional="folder",
    folder="Where the span files (*.jsonl) are.",
    out="The file for Perfetto. Default: perfetto.json in that folder.",
)
def trace_report(folder: str = "", out: str = "", dry: bool = False) -> spans.TraceReport:
    """Show where the time of recorded spans went, and write a file that Perfetto opens."""
    report = spans.report(folder, out, dry)
    trace.show(report.phases, report.processes)
    console.say(f"\n{'Would write' if dry else 'Wrote'} {report.perfetto}, for https://ui.perfetto.dev")
    return report
