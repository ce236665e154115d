"""Background servers that outlive a command: started once, shared, and stopped only if they are ours."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from imagegate.errors import Unavailable
from imagegate.host import storage

_START_SECONDS = 90
_STOP_SECONDS = 30


@dataclass(frozen=True)
class Daemon:
    """A background server whose process ID and log are kept in `folder`."""

    title: str
    folder: Path

    @property
    def log(self) -> Path:
        """Returns the path of the file that takes the server's output."""
        return self.folder / "daemon.log"

    @property
    def _record(self) -> Path:
        return self.folder / "process"

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Returns the lock to hold around a look at `pid` and the `start` that depends on it."""
        return storage.lock(self._record, f"starting or stopping the {self.title}")

    def pid(self) -> int | None:
        """Returns the ID of the process that we started, if it still runs. A reused ID does not count."""
        try:
            number, _, started = self._record.read_text().partition(" ")
        except FileNotFoundError:
            return None
        return int(number) if number.isdigit() and _start_time(int(number)) == started else None

    def start(
        self, argv: Sequence[str], is_ready: Callable[[], bool], env: Mapping[str, str] | None = None
    ) -> None:
        """Starts the server in a session of its own, and returns once it is ready."""
        self.folder.mkdir(parents=True, exist_ok=True)
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, str(self.log), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        variables = {**os.environ, **(env or {})}
        pid = os.posix_spawnp(argv[0], list(argv), variables, file_actions=streams, setsid=True)
        storage.write_atomically(self._record, f"{pid} {_start_time(pid)}".encode())
        self.wait_until(is_ready)

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        """Returns once the server is ready. Stops it and raises Unavailable if it dies or takes too long."""
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if self.pid() is None or time.monotonic() > deadline:
                self._end()
                raise Unavailable(
                    f"the {self.title} did not start",
                    details=self.log.read_text(errors="replace").splitlines()[-8:],
                    remedy=f"Mend the cause and run the command again. The whole log is {self.log}",
                )
            time.sleep(0.05)

    def stop(self) -> bool:
        """Stops the server, and returns whether it was running."""
        if not self._record.exists():
            return False
        with self.locked():
            return self._end()

    def _end(self) -> bool:
        pid = self.pid()
        for number in (signal.SIGTERM, signal.SIGKILL):
            if pid is None or self.pid() is None:
                break
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
            deadline = time.monotonic() + _STOP_SECONDS
            while self.pid() is not None and time.monotonic() < deadline:
                time.sleep(0.05)
        self._record.unlink(missing_ok=True)
        return pid is not None


def process_identity(pid: int) -> str | None:
    """Returns text that names this living process and no other, even after a reboot. None if it is gone."""
    started = _start_time(pid)
    return started and f"{pid} {started}"


def _start_time(pid: int) -> str | None:
    if not Path("/proc/self/stat").exists():
        listed = subprocess.run(["ps", "-o", "lstart=", "-p", str(pid)], capture_output=True, check=False)
        return listed.stdout.decode().strip() or None
    try:
        # The name in parentheses may hold spaces. State and start time are the 3rd and 22nd fields.
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None if fields[0] == "Z" else f"{boot}/{fields[19]}"
