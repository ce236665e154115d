"""Running other programs: by argv, and so that none outlives an interrupted command."""

import contextlib
import os
import platform
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from imagegate.errors import Unavailable
from imagegate.host.mask import Mask

_KEPT_LINES = 2000
_KEPT_BYTES = 1 << 20
_BLOCK = 1 << 16
# A longer line reaches `on_line` in pieces. One line can be a command's whole JSON object.
_LONGEST_LINE = 32 << 20
_GRACE_SECONDS = 5
# Debian puts daemons here, and leaves them off an ordinary user's PATH.
_SYSTEM_FOLDERS = ("/usr/sbin", "/sbin")

_running: set["subprocess.Popen[str]"] = set()


@dataclass(frozen=True)
class Completed:
    """How a program ended, and the last of what it printed."""

    status: int
    # The end of standard output and standard error, interleaved.
    output: str
    timed_out: bool = False

    def tail(self, lines: int = 15) -> list[str]:
        """Returns the last lines, masked, for an error to quote."""
        return Mask()(self.output).strip().splitlines()[-lines:]


def find_program(name: str) -> str | None:
    """Returns the path of a program on PATH or in the system's sbin folders, or None."""
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(_SYSTEM_FOLDERS))


def require_program(name: str, debian_package: str) -> str:
    """Returns the path of a program. Raises Unavailable, naming the package to install, if it is missing."""
    if found := find_program(name):
        return found
    raise Unavailable(
        f"{name} is not installed",
        remedy=f"Install it (on Debian: apt-get install {debian_package}), or run: imagegate doctor --fix",
    )


def run(
    argv: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    on_line: Callable[[str], None] | None = None,
) -> Completed:
    """Runs `argv` to its end, with `env` added to the environment. The caller judges the status.

    Only the end of the output is kept, so memory stays flat however much it prints.
    """
    try:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            # As text, a carriage return ends a line too, and progress is drawn with it.
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise Unavailable(
            f"cannot run {argv[0]}: {error.strerror}", remedy="Install it, or put it on PATH."
        ) from error
    assert child.stdout
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        _signal_group(child, signal.SIGKILL)

    timer = threading.Timer(timeout or 0, expire)
    end = bytearray()
    _running.add(child)
    with child:
        try:
            if timeout:
                timer.start()
            while piece := child.stdout.readline(_LONGEST_LINE) if on_line else child.stdout.read(_BLOCK):
                end += piece.encode()
                del end[:-_KEPT_BYTES]
                if on_line and (line := piece.strip()):
                    on_line(line)
            child.wait()
        except BaseException:
            _stop(child)
            raise
        finally:
            timer.cancel()
            _running.discard(child)
    lines = end.splitlines(keepends=True)[-_KEPT_LINES:]
    return Completed(child.returncode, b"".join(lines).decode(errors="replace"), expired.is_set())


def interrupt_all() -> None:
    """Asks every running child to stop. Signals reach only the main thread, and workers have children too."""
    for child in list(_running):
        _signal_group(child, signal.SIGTERM)


def _stop(child: "subprocess.Popen[str]") -> None:
    _signal_group(child, signal.SIGTERM)
    try:
        child.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        _signal_group(child, signal.SIGKILL)


def _signal_group(child: "subprocess.Popen[str]", number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


def host_architecture() -> str:
    """Returns this machine's processor, as OCI names it."""
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
