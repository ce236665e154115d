"""Running one of our probes in an image, whatever its entry point, user and working directory are."""

import json
import re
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

_ROOT = Path(imagegate.__file__).parents[1]
_OWN_IMPORT = re.compile(r"(?m)^ *(?:from|import) (imagegate[\w.]*)(?: import (\([^)]*\)|.*))?")


@dataclass(frozen=True)
class ProbeRun:
    """How a probe's container ended, and the probe's answer if it gave one."""

    finished: Finished
    answered: bool
    answer: Any = None


@cache
def probe_files(*modules: str) -> Mapping[str, bytes]:
    """Returns the launcher, these probes and what they import of ours, by path. With none named, all probes."""
    files = {"launch.py": (_ROOT / "imagegate/image/inspect/probes/launch.py").read_bytes()}
    waiting = [_source(module) for module in modules or probes_under("")]
    while waiting:
        name = (source := waiting.pop()).relative_to(_ROOT)
        if str(name) not in files and source.is_file():
            # A package's own module may import what the image lacks.
            files |= {f"{package}/__init__.py": b"" for package in name.parents[:-1]}
            files[str(name)] = source.read_bytes()
            for module, names in _OWN_IMPORT.findall(files[str(name)].decode()):
                waiting += [_source(module), *(_source(f"{module}.{n}") for n in re.findall(r"\w+", names))]
    return files


def probes_under(package: str) -> list[str]:
    """Returns the modules of all probes in one of imagegate's packages, or with "" in all of them."""
    found = (
        path
        for pattern in ("probe.py", "probes/*.py")
        for path in sorted(Path(_ROOT, "imagegate", package).glob(f"**/{pattern}"))
    )
    return [".".join(path.relative_to(_ROOT).with_suffix("").parts) for path in found]


def _source(module: str) -> Path:
    return _ROOT / f"{module.replace('.', '/')}.py"


def run_probe(
    engine: Engine,
    job: Job,
    python: str,
    module: str,
    request: object,
    give_up: Callable[[], bool] | None = None,
) -> ProbeRun:
    """Returns the outcome of `run(request)` of `module`, in a container made as `job` says, but for its argv."""
    job = replace(job, argv=probe_command(python, module), inputs=probe_inputs(module, request, job.inputs))
    return probe_outcome(containers.run(engine, job, give_up))


def probe_command(python: str, module: str) -> list[str]:
    """Returns the command that runs a probe, in a container that has its inputs."""
    return [python, "-u", f"{WORK}/launch.py", module]


def probe_inputs(module: str, request: object, more: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns all the files that a probe needs, by their paths below `WORK`."""
    return {**probe_files(module), "request.json": msgspec.json.encode(request), **more}


def probe_outcome(finished: Finished) -> ProbeRun:
    """Returns the run of a probe whose container ended so."""
    try:
        # Python's reader, which takes the NaN that Python's writer writes.
        answer = json.loads(finished.outputs["answer.json"])
    except (KeyError, ValueError):
        return ProbeRun(finished, answered=False)
    return ProbeRun(finished, finished.status == 0, answer)
