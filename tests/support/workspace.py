"""A folder in which a test writes files and runs the real command line."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

PROJECT = Path(__file__).parents[2]
CASES = PROJECT / "tests" / "cases"
# The process tells its own peak. `ru_maxrss` would count the builder's, and pytest's from before the exec.
_PEAK = """
import atexit, re, runpy, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
runpy.run_module("imagegate", run_name="__main__")
"""


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def reasons(self):
        return {(reason["code"], reason["stage"]) for reason in self.json["reasons"]}

    @property
    def stages(self):
        return {stage["name"]: stage["result"] for stage in self.json["stages"]}

    @property
    def summaries(self):
        return {stage["name"]: stage["summary"] for stage in self.json["stages"]}

    @property
    def ran(self):
        """The stages whose results were not cached."""
        return {stage["name"] for stage in self.json["stages"] if not stage["cached"]}


@dataclass
class Workspace:
    root: Path
    env: dict = field(default_factory=dict)

    def write(self, files):
        """Write {relative path: bytes, or text to dedent}."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return self

    def copy_from(self, folder, names):
        for name in names:
            if (folder / name).is_dir():
                shutil.copytree(folder / name, self.root / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(folder / name, self.root / name)
        return self

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def contents(self, but=None):
        """Every file's bytes, but for those in a folder of that name."""
        files = (path for path in self.root.rglob("*") if path.is_file() and but not in path.parts)
        return {path: path.read_bytes() for path in files}

    def start(self, *arguments, env=None):
        return subprocess.Popen(
            [sys.executable, "-m", "imagegate", *map(str, arguments)],
            cwd=self.root,
            # Without bytecode, each command would spend half a second on compiling imagegate.
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", **self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, status=0, env=None):
        """Run `imagegate ARGUMENTS`, and require that exit status (None takes any) and no traceback."""
        with self.start(*arguments, env=env) as child:
            stdout, stderr = child.communicate()
        outcome = Outcome(child.returncode, stdout, stderr)
        assert "\nTraceback (most recent call last)" not in f"\n{stderr}", stderr
        assert status in (None, outcome.status), f"exit {outcome.status}\n{outcome.text}"
        return outcome

    def peak_bytes(self, *arguments):
        """Run a command that must succeed, and give the most memory that it held."""
        argv, env = [sys.executable, "-c", _PEAK, *arguments], {**os.environ, **self.env}
        done = subprocess.run(argv, cwd=self.root, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return int(done.stderr.split()[-1]) << 10
