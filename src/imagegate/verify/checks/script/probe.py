"""Runs a user's script in a process of its own, and reports how it ended."""

import ast
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import tokenize
from dataclasses import replace
from pathlib import Path
from typing import Any

from imagegate.verify.checks.script.probes import lost_failures, results_file, script_main
from imagegate.verify.checks.script.probes.script_source import (
    Outline,
    inert_checks,
    outline,
    with_asserts_kept,
)
from imagegate.verify.checks.script.probes.verdict import verdict
from imagegate.verify.probes.report import Answer, answer


def run(request: dict[str, Any]) -> Answer:
    """Returns the verdict of the script: its exit status, and what its results file says."""
    name, script = request["name"], Path(request["script"])
    found = _outline(script)
    if found.idle and not found.tests:
        problem = (
            f"{name} checks nothing: {found.idle}. Have it run its checks, and exit 0 only if they hold."
        )
        return answer("", [problem], conclusive=False)
    if inert := _inert_checks(script.parent):
        return answer(
            "", [f"{name} has a check that cannot fail: {line}" for line in inert], conclusive=False
        )
    with tempfile.TemporaryDirectory(dir=request["scratch"]) as scratch:
        folder = Path(scratch)
        if sys.flags.optimize:
            script = _copy_with_asserts(script.parent, folder / "script") / script.name
        plan = {
            "script": str(script),
            "args": request["args"],
            "modules": request["modules"],
            "tests": found.tests,
            "before_checks": found.before_checks,
        }
        # A file with both tests and statements may call its tests in ways that only running it shows.
        status = _call(folder, {**plan, "pytest": bool(found.idle)})
        results = results_file.read(str(folder / "results.json"))
        left_untested = found.tests and not found.idle and not (folder / script_main.ENTERED).exists()
        if left_untested and not (status or results.says_no or results.unread):
            status = _call(folder, {**plan, "pytest": True})
            results = results_file.read(str(folder / "results.json"))
        not_run, counted = (_noted(folder / note) for note in (script_main.NOT_RUN, script_main.COUNTED))
        lost = ", and ".join(map(_noted, sorted(folder.glob(f"{lost_failures.NOTES}*"))))
        if not status and (folder / script_main.UNDER_WAY).exists():
            not_run = (
                "did not finish its checks: code that it called ended the process with status 0. "
                "If that is meant, call that code in a subprocess."
            )
    if lost and not status:
        return verdict(name, f"exited 0, but {lost}", 1, replace(results, summary=""))
    if not_run:
        return answer("", [f"{name} {not_run}"], conclusive=False)
    ending = f"was killed by {signal.strsignal(-status)}" if status < 0 else counted or f"exited {status}"
    return verdict(name, ending, status, results)


def _outline(script: Path) -> Outline:
    try:
        return outline(ast.parse(script.read_bytes()))
    except (SyntaxError, ValueError):
        # Running it shows the error as Python words it.
        return Outline(None, [])


def _inert_checks(home: Path) -> list[str]:
    found = []
    for path in sorted(home.rglob("*.py")):
        with contextlib.suppress(SyntaxError, ValueError):
            found += [f"{path.name}, {line}" for line in inert_checks(ast.parse(path.read_bytes()))]
    return found


def _copy_with_asserts(source: Path, copy: Path) -> Path:
    """The image's own code keeps its PYTHONOPTIMIZE, and the asserts of these files hold in any process."""
    shutil.copytree(source, copy)
    for path in copy.rglob("*.py"):
        # A helper that is no valid Python fails where it is imported, if it is.
        with contextlib.suppress(SyntaxError, ValueError), tokenize.open(path) as file:
            path.write_text(with_asserts_kept(file.read()), encoding=file.encoding)
    return copy


def _call(folder: Path, plan: dict[str, Any]) -> int:
    (folder / script_main.PLAN).write_text(json.dumps(plan), encoding="utf-8")
    return subprocess.call(
        [sys.executable, "-u", script_main.__file__, str(folder)],
        env={**os.environ, "IMAGEGATE_RESULTS": str(folder / "results.json")},
    )


def _noted(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else ""
