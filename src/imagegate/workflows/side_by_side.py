"""Releasing several variants at once. Each has a process of its own, so no failure reaches another."""

import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from imagegate import console
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Drift, ImagegateError, Reason, Refused, Unavailable
from imagegate.host import process

Report = dict[str, Any]

_MOST_AT_ONCE = 4


def release_each(repository: Repository, flags: dict[str, Sequence[str]]) -> list[Report]:
    """The JSON object of `release` for each variant, given its flags."""

    def release(variant: str) -> Report:
        reports: list[Report] = []

        def relay(line: str) -> None:
            if report := _as_report(line):
                reports.append(report)
            else:
                console.note(f"[{variant}] {line}")

        argv = [
            sys.executable,
            "-m",
            "imagegate",
            "release",
            f"--variant={variant}",
            *flags[variant],
            "--json",
        ]
        done = process.run(argv, cwd=repository.root, on_line=relay)
        died = {"ok": False, "status": Unavailable.status, "error": f"it ended with status {done.status}"}
        return {**(reports[-1] if reports else died), "variant": variant}

    pool = ThreadPoolExecutor(min(_MOST_AT_ONCE, max(2, os.cpu_count() or 2)))
    try:
        return list(pool.map(release, flags))
    finally:
        pool.shutdown(cancel_futures=True)


def _as_report(line: str) -> Report | None:
    try:
        report = msgspec.json.decode(line, type=Report)
    except msgspec.DecodeError:
        return None
    return report if "ok" in report else None


def failure(reports: Sequence[Report], fields: dict[str, object]) -> ImagegateError | None:
    """One error for all that failed. As in `verify`, a verdict goes before a lack."""
    if not (failed := [report for report in reports if not report["ok"]]):
        return None
    problem = f"not released: {', '.join(report['variant'] for report in failed)}"
    status = min(report["status"] for report in failed)
    if status == Refused.status:
        reasons = [
            Reason(r["code"], r["stage"], f"{report['variant']}: {r['message']}", r["remedy"])
            for report in failed
            for r in report.get("reasons", ())
        ]
        return Refused(problem, reasons, fields=fields)
    kind = {BadInput.status: BadInput, Drift.status: Drift}.get(status, Unavailable)
    return kind(problem, remedy="Each cause is shown above, under its variant's name.", fields=fields)
