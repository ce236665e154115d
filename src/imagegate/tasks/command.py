"""What all commands share: `--json`, `--dry`, and the one place where an error becomes an exit status.

A command's module imports the rest of imagegate inside its functions, so that `--list` is quick.
"""

import atexit
import errno
import gc
import inspect
import io
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

from invoke.context import Context
from invoke.tasks import Task

Fields = Mapping[str, object]
Body = Callable[..., Fields]

VARIANT = "A folder of images/. Default: the only one, or cpu."
ENABLE = "Switch on an overlay that is off by default. May be repeated."

_SHARED_HELP = {"json": "Print one JSON object on standard output.", "dry": "Change nothing."}


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM, raised so that every `finally` on the way out runs."""

    def __init__(self, number: int) -> None:
        self.number = number


def command(
    *,
    example: str,
    help: Mapping[str, str] | None = None,
    repeated: Sequence[str] = (),
    positional: str | None = None,
) -> Callable[[Body], Task[Any]]:
    """Make a function an Invoke task.

    Its parameters are the flags, and each has a default: `""` for text, `False` for a switch, `()` for one
    named in `repeated`. It prints through `console`, and returns the fields of its JSON object. One that
    can change anything takes `dry`.
    """

    def decorate(body: Body) -> Task[Any]:
        own = dict(inspect.signature(body).parameters)

        def run(context: Context, **flags: Any) -> None:
            as_json = flags.pop("json", False)
            # Invoke has a --dry of its own, which may stand before the command's name.
            dry = flags.pop("dry", False) or context.config.run.dry
            # Invoke hands `--help` to a positional argument as its value.
            if positional and flags[positional] in ("--help", "-h"):
                from imagegate.tasks.program import main

                main(["imagegate", "--help", task.name])
            with output_checked():
                _execute(body, {**flags, "dry": dry} if "dry" in own else flags, as_json)

        keyword = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter("context", keyword)]
        for name, parameter in own.items():
            if name == positional:
                parameters.append(inspect.Parameter(name, keyword))
            elif name != "dry":
                # Invoke takes a flag's type from its default, and would make a tuple of each value's letters.
                default = None if name in repeated else parameter.default
                parameters.append(inspect.Parameter(name, keyword, default=default))
        parameters += [inspect.Parameter(name, keyword, default=False) for name in _SHARED_HELP]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__name__, run.__module__ = body.__name__, body.__module__
        run.__doc__ = f"{inspect.cleandoc(body.__doc__ or '')}\n\nExample: {example}"
        task: Task[Any] = Task(
            run,
            name=body.__name__.rstrip("_").replace("_", "-"),
            help={**_SHARED_HELP, **(help or {})},
            iterable=list(repeated),
            positional=[positional] if positional else [],
            auto_shortflags=False,
        )
        return task

    return decorate


def required(flag: str, value: str) -> str:
    """The value of a flag that the command cannot do without."""
    from imagegate.errors import BadInput

    if not value:
        raise BadInput(f"--{flag} is missing", remedy=f"Add --{flag}=..., as the command's --help shows.")
    return value


def listed(values: Sequence[str]) -> tuple[str, ...]:
    """A repeated flag's values, each of which may be a list with commas."""
    return tuple(dict.fromkeys(item.strip() for value in values for item in value.split(",") if item.strip()))


@contextmanager
def output_checked() -> Iterator[None]:
    """Ends the program with one line if standard output is closed, or does not take what the block prints."""
    from imagegate import console
    from imagegate.errors import OutputLost

    try:
        console.check_stdout()
        try:
            yield
        finally:
            console.check_stdout()
    except OutputLost as error:
        console.note(str(error), "red")
        raise SystemExit(128 + signal.SIGPIPE if error.reader_left else error.status) from None


def _execute(body: Body, flags: Mapping[str, Any], as_json: bool) -> None:
    from imagegate import console
    from imagegate.errors import BadInput, ImagegateError, OutputLost, Unavailable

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
            fields = body(**flags)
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
        from imagegate.host import process

        process.interrupt_all()
        raise Interrupted(number)

    earlier = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _print_json(fields: Fields) -> None:
    import msgspec

    from imagegate import console

    # msgspec would refuse a lone surrogate, as in a file's name that is not UTF-8.
    console.say_json(msgspec.json.encode(_encodable(msgspec.to_builtins(fields, enc_hook=str))))


def _encodable(value: object) -> object:
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
