"""Runs a variant's stages in the container that this file is in: `python3 FILE [--stage=NAME] [--json]`.

It needs Python 3.10 and nothing installed. Its results inform, and never promote an image: they are not
signed, and nothing ties them to a digest. Status 0 is all passed, 4 is a stage failed, 5 is one was not run.
"""

import argparse
import base64
import contextlib
import io
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from typing import Any

# In a request, this stands for the folder that the stage's files are unpacked into.
FOLDER = "@STAGE@"
GPU_PROBE = "imagegate.verify.probes.gpus"
_LOG_LINES = 40


@dataclass(frozen=True)
class StageReport:
    """One stage's entry in the JSON."""

    name: str
    result: str
    summary: str
    log: str = ""
    measurements: Any = ()


def main(packed: str) -> int:
    """Runs the chosen stages, and returns the exit status.

    `packed` is a zip of `plan.json`, `probes/` and `stages/NAME/`, in base 64.
    """
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(packed)))
    plan = json.loads(archive.read("plan.json"))
    parser = argparse.ArgumentParser(description=__doc__)
    names = [stage["name"] for stage in plan["stages"]]
    parser.add_argument("--stage", action="append", choices=names, help="run only this one; may be repeated")
    parser.add_argument("--json", action="store_true", help="print one JSON object on standard output")
    parser.add_argument("--verbose", action="store_true", help="print the log of each stage that passes too")
    options = parser.parse_args()
    screen = sys.stderr if options.json else sys.stdout
    # A stage may report what the encoding cannot write, such as a lone surrogate.
    if isinstance(screen, io.TextIOWrapper):
        screen.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    results = []
    for stage in plan["stages"]:
        if options.stage is None or stage["name"] in options.stage:
            results.append(result := _run_stage(archive, stage, plan["count_with"]))
            print(f"{result.result:8} {result.name}: {result.summary}", file=screen, flush=True)
            if options.verbose or result.result == "failed":
                lines = result.log.splitlines()[0 if options.verbose else -_LOG_LINES :]
                print("".join(f"    | {line}\n" for line in lines), end="", file=screen)
    print(f"These results of {plan['variant']} inform. Only `imagegate verify` can promote.", file=screen)
    found = {result.result for result in results}
    if options.json:
        stages = [vars(result) for result in results]
        report = {"ok": found == {"passed"}, "variant": plan["variant"], "stages": stages}
        # JSON has no NaN, so it stands as text.
        print(json.dumps(json.loads(json.dumps(report), parse_constant=str)))
    return 4 if "failed" in found else 5 if "not-run" in found else 0


def _run_stage(archive: zipfile.ZipFile, stage: dict[str, Any], count_with: str) -> StageReport:
    name = stage["name"]
    if stage["gpus"]:
        seen, _ = _probe(archive, {**stage, "probe": GPU_PROBE, "request": {"count_with": count_with}})
        if isinstance(seen, str) or seen["count"] < stage["gpus"]:
            count = 0 if isinstance(seen, str) else seen["count"]
            return StageReport(name, "not-run", f"needs {stage['gpus']} GPU, and this container has {count}")
    if absent := [folder for folder in stage["mounts"] if not os.path.exists(folder)]:
        return StageReport(name, "not-run", f"needs {', '.join(absent)}, which this container lacks")
    answer, log = _probe(archive, stage)
    if isinstance(answer, str):
        return StageReport(name, "failed", answer, log)
    problems = [*answer["problems"], *filter(None, map(_beyond_limits, answer["measurements"]))]
    summary = "\n    ".join(problems) or answer["summary"]
    if stage["read_only"] and not problems and not os.statvfs("/").f_flag & os.ST_RDONLY:
        summary += "; but on this container's root, which is not read-only"
    return StageReport(name, "failed" if problems else "passed", summary, log, answer["measurements"])


def _probe(archive: zipfile.ZipFile, stage: dict[str, Any]) -> tuple[Any, str]:
    """The probe's answer, or else text that says why there is none; and its log."""
    with tempfile.TemporaryDirectory(prefix="imagegate-") as folder:
        files = {
            "request.json": json.dumps(stage["request"]).replace(FOLDER, json.dumps(folder)[1:-1]).encode()
        }
        for prefix in ("probes/", f"stages/{stage['name']}/"):
            files |= {
                n.removeprefix(prefix): archive.read(n) for n in archive.namelist() if n.startswith(prefix)
            }
        for name, data in {**files, "out/log": b""}.items():
            os.makedirs(os.path.dirname(f"{folder}/{name}"), exist_ok=True)
            with open(f"{folder}/{name}", "wb") as file:
                file.write(data)
        argv = [sys.executable, "-B", "-u", f"{folder}/launch.py", stage["probe"]]
        with open(f"{folder}/out/log", "r+", encoding="utf-8", errors="replace") as log:
            status = _call(argv, stage, log.fileno())
            log.seek(0)
            text = log.read()
        if status is None:
            return f"timed out after {stage['timeout']:g} s", text
        if status or not os.path.exists(f"{folder}/out/answer.json"):
            return f"the check ended with status {status} and reported no result", text
        with open(f"{folder}/out/answer.json", encoding="utf-8") as answer:
            return json.load(answer), text


def _call(argv: list[str], stage: dict[str, Any], log: int) -> int | None:
    """The container may be serving, so no bytecode is written into it, and no process is left in it."""
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **stage["env"]}
    with subprocess.Popen(
        argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
    ) as child:
        try:
            return child.wait(stage["timeout"])
        except subprocess.TimeoutExpired:
            return None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def _beyond_limits(measurement: Any) -> str | None:
    try:
        if unknown := measurement.keys() - {"name", "value", "max", "min", "limit", "unit", "better"}:
            raise KeyError(*unknown)
        value, least = measurement["value"], measurement.get("min")
        most = measurement.get("limit") if measurement.get("max") is None else measurement["max"]
        is_nan = isinstance(value, float) and math.isnan(value)
        if not is_nan and (most is None or value <= most) and (least is None or value >= least):
            return None
    except (AttributeError, KeyError, TypeError):
        return f"this measurement is not valid: {measurement}"
    return f"beyond its limits: {json.dumps(measurement)}"
