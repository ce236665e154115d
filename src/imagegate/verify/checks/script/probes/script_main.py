"""The process of a user's script: `python script_main.py FOLDER`, where FOLDER holds `plan.json`.

It runs as a program, with none of the other probes on its path, and leaves what it has to say as files in FOLDER.
"""

import ast
import builtins
import contextlib
import importlib.util
import json
import os
import re
import runpy
import sys
import traceback
import types
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

PLAN = "plan.json"
# Exists once a test function has started.
ENTERED = "entered"
# Says why the check that was written did not run.
NOT_RUN = "not-run"
# Exists while the script may yet have checks to run. If it is left, something ended the process behind Python's back.
UNDER_WAY = "under-way"
# pytest's own count.
COUNTED = "counted"
_TESTS_FAILED, _INTERRUPTED, _NONE_COLLECTED = 1, 2, 5


class _Run:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        with open(os.path.join(folder, PLAN), encoding="utf-8") as file:
            self.plan = json.load(file)
        self.script: str = self.plan["script"]
        self.home = os.path.dirname(self.script)
        self.outcomes: list[str] = []

    def main(self) -> None:
        watching = runpy.run_path(os.path.join(os.path.dirname(__file__), "lost_failures.py"))
        watch = watching["Watch"](self.script, self.folder)
        watch.start()
        # As under `python -c`, imports start in the working directory, as the image's own program's would.
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = ""
        # Last, so that it hides none of the image's modules.
        sys.path.append(self.home)
        sys.argv = [self.script, *self.plan["args"]]
        if self._note_clashes():
            return
        # A script may leave that way itself, as past a teardown that hangs.
        if not re.search(r"\b(_exit|exec[lv]p?e?)\b", watch.source):
            self._note(UNDER_WAY, "")
        try:
            if self.plan["pytest"]:
                sys.exit(self._run_tests())
            self._run_script()
        except BaseException as error:
            if isinstance(error, SystemExit):
                self._judge_exit(error)
            watch.script_ended(error)
            raise
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(os.path.join(self.folder, UNDER_WAY))
            # An import may have put another folder first in the meantime.
            self._note_clashes()

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.outcomes.append(report.outcome)

    def _judge_exit(self, leaving: SystemExit) -> None:
        # The built-in `exit` is Python code too.
        frames = [f for f in traceback.extract_tb(leaving.__traceback__) if "_sitebuiltins" not in f.filename]
        # A process keeps eight bits of its status, and `os.system` returns 256 for a command that exited 1.
        if isinstance(leaving.code, int) and leaving.code and leaving.code % 256 == 0:
            leaving.code = 1
        elif not leaving.code and not frames[-1].filename.startswith(f"{self.home}/"):
            for frame in frames:
                if frame.filename == self.script and frame.lineno in self.plan["before_checks"]:
                    where = f"at line {frame.lineno}, {frames[-1].filename} ended it with status 0"
                    self._note(NOT_RUN, f"did not finish its checks: {where}. Catch SystemExit there.")

    def _run_script(self) -> None:
        with open(self.script, "rb") as file:
            tree = ast.parse(file.read(), self.script)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.lineno in self.plan["tests"]:
                marking = ast.parse(f"open({os.path.join(self.folder, ENTERED)!r}, 'w').close()").body[0]
                node.body.insert(
                    ast.get_docstring(node) is not None, ast.increment_lineno(marking, node.lineno - 1)
                )
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(module).update(__file__=self.script, __builtins__=builtins)
        exec(compile(tree, self.script, "exec", dont_inherit=True, optimize=0), vars(module))

    def _run_tests(self) -> int:
        if importlib.util.find_spec("pytest") is None:
            return self._note(
                NOT_RUN,
                "checks nothing: it defines tests that nothing calls, and the image has no pytest to run them. "
                "Call them at the end of the file, or add pytest to the variant's `requirements`.",
            )
        # The image's own options for pytest could leave tests out.
        os.environ.pop("PYTEST_ADDOPTS", None)
        own = [
            "-c",
            os.devnull,
            f"--rootdir={self.home}",
            f"--confcutdir={self.home}",
            "--import-mode=append",
        ]
        options = [*own, "-p", "no:cacheprovider", self.script, *self.plan["args"]]
        status = int(importlib.import_module("pytest").main(options, plugins=[self]))
        counts = ", ".join(f"{self.outcomes.count(each)} {each}" for each in sorted(set(self.outcomes)))
        if status == _NONE_COLLECTED or (status == 0 and "passed" not in self.outcomes):
            return self._note(NOT_RUN, f"checks nothing: pytest ran no test ({counts or 'none collected'})")
        if status not in (0, _TESTS_FAILED, _INTERRUPTED):
            return self._note(NOT_RUN, f"could not be run: pytest exited {status}")
        # An exception while the file is imported interrupts pytest, and is a failure like any other.
        self._note(COUNTED, f"under pytest: {counts or 'the tests could not be collected'}")
        return min(status, _TESTS_FAILED)

    def _note_clashes(self) -> bool:
        clashes = dict(clash for helper in self.plan["modules"] for clash in self._clash(helper))
        if clashes:
            hidden = "; ".join(f"`import {name}` finds {origin}" for name, origin in clashes.items())
            self._note(NOT_RUN, f"has a helper that the image hides: {hidden}. Rename the helper.")
        return bool(clashes)

    def _clash(self, helper: str) -> Iterator[tuple[str, str]]:
        """The first part of that dotted name which leads into the image, found without importing any."""
        name, *below = helper.split(".")
        spec: ModuleSpec | None = None
        # A script may put anything into sys.modules.
        with contextlib.suppress(ValueError):
            spec = importlib.util.find_spec(name)
        # A folder with no __init__.py is one package with all others of its name.
        while spec and not spec.origin and below:
            name = f"{name}.{below[0]}"
            spec = PathFinder.find_spec(below.pop(0), list(spec.submodule_search_locations or ()))
        if spec and spec.origin and not os.path.abspath(spec.origin).startswith(f"{self.home}/"):
            yield name, os.path.abspath(spec.origin) if spec.has_location else f"a {spec.origin} module"

    def _note(self, name: str, text: str) -> int:
        with open(os.path.join(self.folder, name), "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
        return 0


if __name__ == "__main__":
    _Run(sys.argv[1]).main()
