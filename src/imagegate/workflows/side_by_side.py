"""Releasing several variants at once. Each has a process of its own, so no failure reaches another."""

import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from imagegate import console
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Drift, ImagegateError, Reason, Refused, Unavailable, suggest
from imagegate.host import process
from imagegate.workflows.results import Result

Report = dict[str, Any]

_MOST_AT_ONCE = 4


class ReleasedSeveral(Result):
    """The result of `release` for several variants: the JSON object of each, and those that are not pinned."""

    variants: Sequence[Report]
    skipped: Sequence[str]

    @property
    def rows(self) -> list[tuple[str, str]]:
        """Each variant, with its digest or the first line of its error."""
        return [
            (r["variant"], r.get("digest", "would be released") if r["ok"] else r["error"].splitlines()[0])
            for r in self.variants
        ]


def release_several(
    names: Sequence[str], to: str, enabled: Sequence[str], flags: Sequence[str]
) -> ReleasedSeveral:
    """Runs `release` with these flags for each named variant or, with no names, for each pinned one."""
    repository = Repository.find()
    if to:
        repository.config().channel(to)
    for name in names:
        repository.variant_path(name)
    skipped = [] if names else [n for n in repository.variant_names() if not repository.pins_path(n).exists()]
    for name in skipped:
        console.warn(f"skipping {name}, which is not pinned. To pin it: invoke pin --variant={name}")
    chosen = names or [name for name in repository.variant_names() if name not in skipped]
    if not chosen:
        raise Drift("no variant is pinned", remedy="Run: invoke pin --variant=NAME")
    # An overlay is switched on in the variants that have it.
    overlays = {name: repository.variant(name).overlays if enabled else () for name in chosen}
    known = {overlay for own in overlays.values() for overlay in own}
    if unknown := [overlay for overlay in enabled if overlay not in known]:
        raise BadInput(
            f"none of these variants lists the overlay '{unknown[0]}'", remedy=suggest(unknown[0], known)
        )
    reports = _release_each(
        repository, {n: [*flags, *(f"--enable={o}" for o in enabled if o in overlays[n])] for n in chosen}
    )
    return ReleasedSeveral(reports, skipped, error=_failure(reports))


def _release_each(repository: Repository, flags: dict[str, Sequence[str]]) -> list[Report]:
    """The JSON object of `release` for each variant, given its flags."""

    def release(variant: str) -> Report:
        reports: list[Report] = []

        def relay(line: str) -> None:
            if report := _as_report(line):
                reports.append(report)
            else:
                console.note(f"[{variant}] {line}")

        arguments = ["release", f"--variant={variant}", *flags[variant], "--json"]
        done = process.run(
            [sys.executable, "-m", "imagegate", *arguments], cwd=repository.root, on_line=relay
        )
        died = {"ok": False, "status": Unavailable.status, "error": f"it ended with status {done.status}"}
        return {**(reports[-1] if reports else died), "variant": variant}

    with ThreadPoolExecutor(min(_MOST_AT_ONCE, max(2, os.cpu_count() or 2))) as pool:
        return list(pool.map(release, flags))


def _as_report(line: str) -> Report | None:
    try:
        report = msgspec.json.decode(line, type=Report)
    except msgspec.DecodeError:
        return None
    return report if "ok" in report else None


def _failure(reports: Sequence[Report]) -> ImagegateError | None:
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
        return Refused(problem, reasons)
    kind = {BadInput.status: BadInput, Drift.status: Drift}.get(status, Unavailable)
    return kind(problem, remedy="Each cause is shown above, under its variant's name.")
