"""Failures of a script's code that leave its exit status 0, such as those in a thread.

`script_main` loads this by its path, so it imports nothing of ours. It imports a library only if the script names it.
"""

import contextlib
import importlib
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Each file that begins so says what failed.
NOTES = "lost-"


class Watch:
    """Notes in `folder` each failure that nothing heeds, of the script or of the helpers beside it."""

    def __init__(self, script: str, folder: str) -> None:
        self.home, self.folder = os.path.dirname(script), Path(folder)
        files = {Path(script), *Path(self.home).rglob("*.py")}
        self.source = "\n".join(path.read_text("latin-1") for path in files)
        self.pid = os.getpid()
        self.heeds_futures = False

    def start(self) -> None:
        """Installs the hooks. Each only looks on, and calls what it replaces."""
        _before(threading, "excepthook", self._thread_died)
        _before(sys, "unraisablehook", self._callback_failed)
        if "asyncio" in self.source:
            importlib.import_module("logging").getLogger("asyncio").addFilter(self._asyncio_logged)
        if "PoolExecutor" in self.source:
            future = importlib.import_module("concurrent.futures").Future
            _before(future, "set_exception", self._future_failed)
            _after(future, "result", self._future_read)
            _after(future, "exception", self._future_read)
        # A process that the script stops, or that is stopped for being a daemon, may end with any status.
        if "Process" in self.source and not re.search(r"exitcode|\.(terminate|kill)", self.source):
            process = importlib.import_module("multiprocessing.process").BaseProcess
            _before(process, "start", self._process_starts)
            _after(process, "join", self._process_joined)
        if "unittest" in self.source and not re.search(r"wasSuccessful|\.(failures|errors)\b", self.source):
            _after(importlib.import_module("unittest").TextTestRunner, "run", self._tests_ran)

    def script_ended(self, error: BaseException) -> None:
        """Notes a failure of the script itself, in case an exit handler of the image puts 0 in its place."""
        has_failed = not isinstance(error, SystemExit) or error.code not in (None, 0)
        if has_failed and os.getpid() == self.pid:
            self._note("script", f"it had ended with {_last_line(error)}")

    def _thread_died(self, event: Any) -> None:
        # A daemon thread may well die as the script takes away what it serves.
        is_daemon = getattr(event.thread, "daemon", True)
        if event.exc_type is not SystemExit and (not is_daemon or issubclass(event.exc_type, AssertionError)):
            self._note_error("thread", event.exc_value)

    def _callback_failed(self, event: Any) -> None:
        if isinstance(event.exc_value, AssertionError):
            self._note_error("callback", event.exc_value)

    def _asyncio_logged(self, record: Any) -> bool:
        if record.exc_info and "never retrieved" in record.getMessage():
            self._note_error("task", record.exc_info[1])
        return True

    def _future_failed(self, _future: Any, error: BaseException) -> None:
        self._note_error("future", error)
        self._forget_futures_if_heeded()

    def _future_read(self, future: Any, _result: object) -> None:
        if self._is_own(future._exception):
            self.heeds_futures = True
            self._forget_futures_if_heeded()

    def _forget_futures_if_heeded(self) -> None:
        """A script that has seen one future fail has made its own decision about the others."""
        if self.heeds_futures:
            (self.folder / f"{NOTES}future").unlink(missing_ok=True)

    def _process_starts(self, process: Any) -> None:
        process.is_the_scripts = sys._getframe(2).f_code.co_filename.startswith(f"{self.home}/")

    def _process_joined(self, process: Any, _result: object) -> None:
        if getattr(process, "is_the_scripts", False) and process.exitcode and not process.daemon:
            self._note("process", f"a process that it started ended with status {process.exitcode}")

    def _tests_ran(self, _runner: Any, result: Any) -> None:
        if result and not result.wasSuccessful():
            self._note("tests", f"{len(result.failures) + len(result.errors)} of its tests failed")
        elif result and not result.testsRun:
            self._note("tests", "unittest found no test to run")

    def _is_own(self, error: BaseException | None) -> bool:
        """Whether it came through the script's code. By the text, which is all that another process hands back."""
        return error is not None and f'File "{self.home}/' in "".join(traceback.format_exception(error))

    def _note_error(self, place: str, error: BaseException) -> None:
        if self._is_own(error):
            self._note(place, f"a {place} failed with {_last_line(error)}")

    def _note(self, place: str, text: str) -> None:
        with (
            contextlib.suppress(FileExistsError),
            open(os.path.join(self.folder, NOTES + place), "xb") as file,
        ):
            file.write(text.encode(errors="backslashreplace"))


def _last_line(error: BaseException) -> str:
    return traceback.format_exception_only(error)[-1].strip()[:300]


def _before(owner: object, name: str, look: Callable[..., None]) -> None:
    original = getattr(owner, name)

    def hook(*arguments: Any) -> Any:
        look(*arguments)
        return original(*arguments)

    setattr(owner, name, hook)


def _after(owner: object, name: str, look: Callable[[Any, Any], None]) -> None:
    original = getattr(owner, name)

    def hook(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = None
        try:
            result = original(self, *arguments, **keywords)
        finally:
            look(self, result)
        return result

    setattr(owner, name, hook)
