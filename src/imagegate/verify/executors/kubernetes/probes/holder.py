"""The first process of a container: it runs each call that arrives, and keeps the outcome until that is fetched.

So a call outlives the connection that brought it. Call N is `N.tar`, with its files, and `N.json`. It starts once
`N.go` exists and is cut short by `N.stop`. It leaves `N.log`, and then `N.ended`.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
from typing import IO, Any

_POLL_SECONDS = 0.05


def main(work: str, calls: str) -> None:
    """Serves calls until the pod is removed, or until one that only brings files."""
    # A pod that is being removed must give no result: whatever it checks may have been stopped first.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    number = 0
    while True:
        stem = os.path.join(calls, str(number := number + 1))
        while not os.path.exists(f"{stem}.go"):
            time.sleep(_POLL_SECONDS)
        _unpack(f"{stem}.tar", work, calls)
        with open(f"{stem}.json", encoding="utf-8") as file:
            call = json.load(file)
        if not call:
            os._exit(0)
        ending = _run(call, stem)
        with open(f"{stem}.ending", "w", encoding="utf-8") as file:
            json.dump(ending, file)
        os.rename(f"{stem}.ending", f"{stem}.ended")


def _unpack(path: str, work: str, calls: str) -> None:
    for entry in os.scandir(work):
        if not entry.is_dir(follow_symlinks=False):
            os.unlink(entry.path)
        elif entry.path != calls:
            shutil.rmtree(entry.path)
    with tarfile.open(path) as archive:
        # The archive is imagegate's own, and a mounted folder may hold links to absolute paths.
        archive.extraction_filter = lambda member, _: member
        archive.extractall(work)
    os.unlink(path)


def _run(call: dict[str, Any], stem: str) -> dict[str, Any]:
    # As the container got it: Python adds a locale to its own copy.
    with open("/proc/self/environ", "rb") as file:
        env = dict(os.fsdecode(entry).partition("=")[::2] for entry in file.read().split(b"\0") if entry)
    child = subprocess.Popen(
        call["argv"],
        env=env | call["env"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    log = bytearray()
    relay = threading.Thread(target=_relay, args=(child.stdout, log, call["longest_log"]), daemon=True)
    relay.start()
    deadline = time.monotonic() + call["seconds"]
    while child.poll() is None and time.monotonic() < deadline and not os.path.exists(f"{stem}.stop"):
        time.sleep(_POLL_SECONDS)
    timed_out = child.returncode is None
    with contextlib.suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)
    status = child.wait()
    # A process that left the group may hold the pipe open.
    relay.join(2)
    with open(f"{stem}.log", "wb") as file:
        file.write(bytes(log))
    return {"status": status if status >= 0 else 128 - status, "timed_out": timed_out}


def _relay(output: IO[bytes], log: bytearray, longest: int) -> None:
    """The container's log is for people who watch. The kubelet may rotate it at any moment, so the end is kept."""
    while piece := os.read(output.fileno(), 1 << 16):
        log += piece
        del log[:-longest]
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
