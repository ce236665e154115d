"""What the pipeline's benchmarks share: a scratch release repository, and timing by turns."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from imagegate.engine.builder import find_client
from imagegate.engine.client import Engine
from imagegate.engine.connect import connect

PROJECT = Path(__file__).parents[1]
RELEASE_REPOSITORY = ("imagegate.yaml", "tasks.py", "images", "overlays", "kernels", "pins", "scripts")

_missed = []


@dataclass
class Bench:
    """A copy of the release repository, with a registry and results of its own, on the usual engine."""

    root: Path
    engine: Engine
    env: dict
    # Of the last command, with the programs that it started.
    peak_megabytes: float = 0

    def run(self, *argv, status=0):
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            child = subprocess.Popen(argv, cwd=self.root, env=self.env, stdout=stdout, stderr=stderr)
            _, ending, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(ending)
            self.peak_megabytes = usage.ru_maxrss * 1024 / 1e6
            stdout.seek(0)
            stderr.seek(0)
            if child.returncode != status:
                sys.exit(
                    f"{' '.join(map(str, argv))} exited {child.returncode}\n{stdout.read()}{stderr.read()}"
                )
            return stdout.read()

    def invoke(self, *arguments):
        return json.loads(self.run(sys.executable, "-m", "invoke", *arguments, "--json"))

    def docker(self, *arguments, status=0):
        return self.run(find_client().program, *arguments, status=status).strip()

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)


@contextmanager
def workbench():
    engine = connect()
    before = _tags(engine)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "repository")
        root.mkdir()
        for name in RELEASE_REPOSITORY:
            (shutil.copytree if (PROJECT / name).is_dir() else shutil.copy)(PROJECT / name, root / name)
        own = {"IMAGEGATE_HOME": f"{folder}/home", "IMAGEGATE_KEY": "", "PYTHONDONTWRITEBYTECODE": ""}
        bench = Bench(root, engine, {**os.environ, **engine.cli_env, **own, "DOCKER_BUILDKIT": "1"})
        try:
            yield bench
        finally:
            bench.invoke("down")
            for tag in _tags(engine) - before:
                if not tag.startswith("localhost/imagegate/base/"):
                    engine.remove(tag)
    exit_if_missed()


def exit_if_missed():
    if _missed:
        sys.exit(f"Missed: {'; '.join(_missed)}")


def _tags(engine):
    return {tag for image in engine.api.images() for tag in image["RepoTags"] or ()}


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def by_turns(rounds, *measures):
    """The median of what each function returns. They take turns, so a slow minute slows them all."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def row(work, ours, baseline, result, target, holds):
    if not holds:
        _missed.append(work)
    print(f"| {work} | {ours} | {baseline} | {result} | {target} | {'yes' if holds else 'NO'} |", flush=True)


def header():
    print("| work | imagegate | baseline | result | target | holds |\n|---|---|---|---|---|---|", flush=True)
