"""Running a command: its JSON, its signals, and the one place where an error becomes an exit status."""

import atexit
import errno
import gc
import io
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

import msgspec

from imagegate import console
from imagegate.errors import BadInput, ImagegateError, OutputLost, Unavailable
from imagegate.host import process
from imagegate.workflows.results import Result


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM, raised so that every `finally` on the way out runs."""

    def __init__(self, number: int) -> None:
        self.number = number


def execute(body: Callable[[], Result], as_json: bool) -> None:
    """Calls a command's body, prints its JSON if asked, and exits with the status of any error."""

    def stop(error: ImagegateError, status: int | None = None) -> NoReturn:
        console.note(str(error), "red")
        if as_json:
            _print_json({**error.fields, "ok": False, "error": str(error), "status": status or error.status})
        raise SystemExit(status or error.status)

    # A command lives for seconds, and would spend a tenth of its imports on collecting nothing.
    gc.set_threshold(100_000)
    # Else Python spends a fifth of a short command's time on collecting what the process is about to drop.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Under an ASCII locale, a name with an accent must not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    console.reserve_stdout(as_json)
    try:
        with _signals_as_exceptions():
            result = body()
        fields = result.json_fields()
        if result.error:
            result.error.fields = {**fields, **result.error.fields}
            raise result.error
    except OutputLost:
        raise
    except ImagegateError as error:
        stop(error)
    except Interrupted as signalled:
        stop(Unavailable("interrupted", remedy="Run the command again to finish it."), 128 + signalled.number)
    except BrokenPipeError as error:
        raise OutputLost(str(error.strerror), reader_left=True) from error
    except OSError as error:
        console.check_stdout()
        where = f"{error.filename}: " if error.filename else ""
        problem = f"{where}{error.strerror or error}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            stop(
                Unavailable(problem, remedy="Free some disk (`imagegate clean`), and run the command again.")
            )
        kind = BadInput if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR) else Unavailable
        stop(kind(problem, remedy="Check the path and its permissions, and run the command again."))
    if as_json:
        _print_json({"ok": True, **fields})


@contextmanager
def _signals_as_exceptions() -> Iterator[None]:
    def interrupt(number: int, _frame: FrameType | None) -> None:
        process.interrupt_all()
        raise Interrupted(number)

    earlier = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _print_json(fields: Mapping[str, object]) -> None:
    # msgspec would refuse a lone surrogate, as in a file's name that is not UTF-8.
    console.say_json(msgspec.json.encode(_encodable(msgspec.to_builtins(fields, enc_hook=str))))


def _encodable(value: object) -> object:
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
