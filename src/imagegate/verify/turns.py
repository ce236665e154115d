"""Keeping other stages off the machine while one measures speed, even those of another command."""

import fcntl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TextIO

from imagegate import console
from imagegate.config.stages import BaseStage
from imagegate.errors import Unavailable
from imagegate.host import storage

_POLL_SECONDS = 0.1
# Benchmarks share no card with each other.
_gpu_turn = threading.Lock()


@contextmanager
def turn(stage: BaseStage, stopping: threading.Event) -> Iterator[None]:
    """Waits until the stage may run, and holds its turn. Raises `Unavailable` once `stopping` is set."""
    kind = fcntl.LOCK_EX if stage.runs_alone else fcntl.LOCK_SH
    with _gpu_turn if stage.needs else nullcontext(), _lock_file() as file:
        if not _took(file.fileno(), kind):
            others = "the other stages" if stage.runs_alone else "a stage that measures speed"
            with console.step(f"Stage {stage.name} waits for {others}"):
                while not stopping.wait(_POLL_SECONDS) and not _took(file.fileno(), kind):
                    pass
        if stopping.is_set():
            raise Unavailable("interrupted")
        yield


@contextmanager
def beside_stages() -> Iterator[None]:
    """Holds a turn for heavy work that is no stage. Its wait cannot be interrupted, so it is for daemon threads."""
    with _lock_file() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def _lock_file() -> TextIO:
    path = storage.state_dir() / "stages.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("a")


def _took(descriptor: int, kind: int) -> bool:
    """A call that blocks could not be interrupted outside the main thread."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
