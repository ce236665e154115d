"""Calling a function in a process of its own, so that an abort or a hang is a result."""

import json
import mmap
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

_LARGEST_REPLY = 16 << 20
# The ends of the failures that are the clock's or the memory's, as `isolated` words them.
_CUT_SHORT = re.compile(r": (it hung for \d+ s|the process was killed by signal 9 \(\w+\))$")


@dataclass(frozen=True)
class CallResult:
    """What a call returned, or why it did not return."""

    value: Any = None
    # How it went wrong, as the end of a sentence.
    failure: str | None = None


def isolated(function: Callable[[], Any], seconds: int = 0) -> CallResult:
    """Returns what `function` returns, which must be JSON, or how it failed. It runs in a fork of this process."""
    sys.stdout.flush()
    sys.stderr.flush()
    # Not a pipe, which a process that the child leaves behind would hold open.
    with mmap.mmap(-1, _LARGEST_REPLY) as shared:
        if (child := os.fork()) == 0:
            try:
                # The default action ends even a child that is stuck in native code.
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(seconds)
                shared.write(json.dumps(_attempt(function)).encode() + b"\n")
                sys.stdout.flush()
                sys.stderr.flush()
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        reply = shared.readline() if shared[0] else None
    if status == -signal.SIGALRM:
        return CallResult(failure=f"it hung for {seconds} s")
    if status < 0:
        return CallResult(failure=f"the process was killed by signal {-status} ({signal.strsignal(-status)})")
    if status or reply is None:
        return CallResult(failure=f"the process exited with status {status}")
    return CallResult(**json.loads(reply))


def conclusive(problems: Iterable[str]) -> bool:
    """Returns whether any of these problems is more than a hang or a kill for memory."""
    return not all(_CUT_SHORT.search(problem) for problem in problems)


def described(error: BaseException) -> str:
    """Returns the error's class and message in one line."""
    return f"{type(error).__name__}: {error}".splitlines()[0][:1000]


def _attempt(function: Callable[[], Any]) -> dict[str, Any]:
    try:
        return {"value": function()}
    except BaseException as error:  # a module may call sys.exit(0)
        traceback.print_exc()
        return {"failure": described(error)}
