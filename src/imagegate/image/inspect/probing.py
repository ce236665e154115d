"""Running one of our probes in an image, whatever its entry point, user and working directory are."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

import imagegate
from imagegate.engine import containers
from imagegate.engine.client import Engine
from imagegate.engine.containers import WORK, Finished, Job

_PACKAGE = Path(imagegate.__file__).parent


@dataclass(frozen=True)
class ProbeRun:
    finished: Finished
    answered: bool
    answer: Any = None


@cache
def probe_files() -> Mapping[str, bytes]:
    """The launcher, and every `probes` package under its real name, so that probes can import each other."""
    files = {
        "launch.py": (_PACKAGE / "image/inspect/probes/launch.py").read_bytes(),
        "imagegate/__init__.py": b"",
    }
    for source in sorted(_PACKAGE.glob("**/probes/*.py")):
        name = source.relative_to(_PACKAGE.parent)
        files |= {f"{package}/__init__.py": b"" for package in name.parents[1:-1]}
        files[name.as_posix()] = source.read_bytes()
    return files


def run_probe(
    engine: Engine,
    job: Job,
    python: str,
    module: str,
    request: object,
    give_up: Callable[[], bool] | None = None,
) -> ProbeRun:
    """Call `run(request)` of `module` in a container made as `job` says, but for its argv."""
    inputs = {**probe_files(), "request.json": msgspec.json.encode(request), **job.inputs}
    job = replace(job, argv=[python, "-u", f"{WORK}/launch.py", module], inputs=inputs)
    finished = containers.run(engine, job, give_up)
    try:
        # Python's reader, which takes the NaN that Python's writer writes.
        answer = json.loads(finished.outputs["answer.json"])
    except (KeyError, ValueError):
        return ProbeRun(finished, answered=False)
    return ProbeRun(finished, finished.status == 0, answer)
