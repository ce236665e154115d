"""Answers requests about its container, on standard input and output. Any request may be repeated without harm.

A message is a line of JSON whose `size` says how many bytes follow. A reply's line starts with `MARK`, since a
script that stands in for Python may print something first.
"""

import contextlib
import json
import os
import re
import signal
import stat
import sys
import tarfile
import time
from typing import Any

MARK = b"imagegate-reply "
# The first is of cgroup v2, and the second of v1.
_MEMORY_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def write(path: str, offset: int, data: bytes = b"") -> None:
    """Writes part of a file."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.seek(offset)
        file.write(data)


def read(path: str, offset: int, most: int) -> bytes | None:
    """Returns part of a regular file, or None if there is none that this user can read."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(most)


def await_file(path: str, seconds: float) -> bytes | None:
    """Returns a small file once it exists, or None after that time."""
    deadline = time.monotonic() + seconds
    while not os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(0.02)
    return read(path, 0, -1)


def describe(path: str) -> list[Any] | None:
    """Returns the fields of a `FileStat`, or None if the path leads nowhere."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    real, mode = os.path.realpath(path) if os.path.islink(path) else path, found.st_mode
    return [real, found.st_size, mode & 0o777, stat.S_ISREG(mode), stat.S_ISDIR(mode)]


def had_memory_kill() -> bool:
    """Returns whether the kernel has killed any process of the container for memory."""
    for path in _MEMORY_EVENTS:
        with contextlib.suppress(OSError), open(path, encoding="ascii") as file:
            return bool(re.search(r"(?m)^oom_kill [1-9]", file.read()))
    return False


def terminate() -> None:
    """Sends SIGTERM to the container's first process."""
    os.kill(1, signal.SIGTERM)


def written_files() -> list[str]:
    """Returns the files that have changed since the container started, but for those on a mount."""
    with open("/proc/1/stat", "rb") as first, open("/proc/self/mounts", "rb") as table:
        ticks = int(first.read().rpartition(b")")[2].split()[19])
        mounts = {os.fsdecode(line.split()[1].replace(b"\\040", b" ")) for line in table}
    started = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
    written = []
    for parent, folders, files in os.walk("/"):
        folders[:] = [name for name in folders if os.path.join(parent, name) not in mounts]
        for path in (os.path.join(parent, name) for name in files):
            with contextlib.suppress(OSError):
                if path not in mounts and os.lstat(path).st_ctime >= started:
                    written.append(path)
    return written


def pack(folder: str, path: str) -> None:
    """Writes a folder to a tar file, under its own name."""
    with tarfile.open(path, "w") as archive:
        archive.add(folder, os.path.basename(folder.rstrip("/")))


def main() -> None:
    """Answers until its input ends."""
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    while line := requests.readline():
        request = json.loads(line)
        if len(data := requests.read(request["size"])) < request["size"]:
            break
        reply: dict[str, Any]
        try:
            value = globals()[request["name"]](**request["arguments"], **({"data": data} if data else {}))
            reply, data = ({}, value) if isinstance(value, bytes) else ({"value": value}, b"")
        except OSError as error:
            reply, data = {"error": str(error)}, b""
        replies.write(MARK + json.dumps({**reply, "size": len(data)}).encode() + b"\n" + data)
        replies.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
