"""All output. Results go to standard output, and progress to standard error.

In a terminal, running steps show as live lines. Elsewhere they print plain lines, repeated while a step
is slow, and folded where the CI system can fold.

Whatever is printed here stays text: no caller's words reach a terminal as an escape, or a CI system as a command.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, TextIO

from imagegate.errors import OutputLost

if TYPE_CHECKING:
    from rich.progress import Progress

# Steps that end sooner than this never appear, so a run with nothing to do stays short.
_QUIET_SECONDS = 0.5
_HEARTBEAT_SECONDS = 10.0
# The spinner, the time and "999.9 MB of 999.9 MB". A title that leaves less is cut.
_ROOM_FOR_PROGRESS = 32
_COLOURS = {"red": 31, "green": 32, "yellow": 33, "dim": 2, "bold": 1}
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Controls, what reorders or breaks a line, and what UTF-8 cannot write. A diff keeps its CRLF and its form feeds.
_STEERS = re.compile(r"[\0-\x08\x0b\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)")
# GitHub's `::name::` counts after any white space. Without a runner in sight, `::std::size_t` in a diff is left alone.
_LINE_START = r"(?m)(?:^|(?<=\f))[^\S\n\f]*"
_ANY_COMMAND = re.compile(rf"{_LINE_START}(?=::)")
_KNOWN_COMMAND = re.compile(
    rf"{_LINE_START}(?=::(?i:debug|echo|error|notice|warning|(?:end)?group|\w+-[\w-]+)(?:::| ))"
)
# These count anywhere in a line: GitHub's older `##[`, Azure's `##vso[` and TeamCity's `##teamcity[`.
_INLINE_COMMAND = re.compile(r"##(?=(?i:vso|teamcity)?\[)")

_lock = threading.RLock()
_live: "Progress | None" = None
_stdout_is_reserved = False
_is_unseen = ContextVar("is_unseen", default=False)


def reserve_stdout(reserved: bool) -> None:
    """Sends results to standard error while `reserved`, so that under `--json` standard output holds one object."""
    global _stdout_is_reserved  # noqa: PLW0603
    _stdout_is_reserved = reserved


def stdout_is_reserved() -> bool:
    """Returns whether standard output is kept for `--json`."""
    return _stdout_is_reserved


def say(text: str = "", colour: str | None = None) -> None:
    """Prints a command's result. Raises OutputLost if standard output does not take it."""
    if _stdout_is_reserved:
        note(text, colour)
        return
    with _standard_output() as stream:
        _write(stream, inert(text), colour)


def say_bytes(pieces: Iterable[bytes]) -> None:
    """Writes a result that is for another program, unchanged. Raises OutputLost as `say` does."""
    with _standard_output() as stream:
        # A caller's StringIO takes only text.
        if hasattr(stream, "buffer"):
            stream.buffer.writelines(pieces)
        else:
            stream.writelines(piece.decode() for piece in pieces)
        stream.flush()


def say_json(encoded: bytes) -> None:
    """Prints one line of JSON with the same value, in which nothing steers a terminal or a CI system."""
    text = _STEERS.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded.decode())
    say_bytes([_INLINE_COMMAND.sub(r"#\\u0023", text).encode(), b"\n"])


def check_stdout() -> None:
    """Raises OutputLost if standard output is closed, or does not take what waits to be written to it."""
    say_bytes([])


def note(text: str, colour: str | None = None) -> None:
    """Prints progress, or a fact that the user should see on the way, to standard error."""
    _note_as_it_is(inert(text), colour)


def warn(text: str) -> None:
    """Prints a warning to standard error."""
    note(f"warning: {text}", "yellow")


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Prints rows in aligned columns under a header. No cell is cut or wrapped."""
    # rich would cut or wrap a digest to fit the terminal, and is slow to import.
    cells = [list(header), *([inert(str(cell)).replace("\n", " ") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        say(line.rstrip(), "bold" if number == 0 else None)


def size(count: float) -> str:
    """Returns a number of bytes in decimal units, such as "1.5 MB"."""
    from rich import filesize

    return filesize.decimal(round(count))


def printable(text: str) -> str:
    """Returns the text with an escape for each character that could steer a terminal, reorder a line or break XML."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text)


def inert(text: str) -> str:
    """Returns the text with a visible mark in whatever a terminal or a CI system would act on."""
    text = _STEERS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    commands = _ANY_COMMAND if os.environ.get("GITHUB_ACTIONS") else _KNOWN_COMMAND
    return _INLINE_COMMAND.sub("## ", commands.sub(r"\g<0>\\", text))


def without_escapes(text: str) -> str:
    """Returns a program's output without the sequences that colour it or move the cursor."""
    return _ESCAPE_SEQUENCE.sub("", text)


def plain_log(text: str) -> str:
    """Returns a program's output without its colours, and with each redrawing of a line on a line of its own."""
    return printable(re.sub(r"\r+\n?", "\n", without_escapes(text)))


def folded(title: str, text: str) -> None:
    """Prints a log that GitHub Actions and GitLab show collapsed."""
    title = inert(" ".join(title.split()))
    body = inert("\n".join(f"  | {line}" for line in plain_log(text).splitlines()))
    if os.environ.get("GITHUB_ACTIONS"):
        _note_as_it_is(f"::group::{title}\n{body}\n::endgroup::")
    elif os.environ.get("GITLAB_CI"):
        mark = f"{int(time.time())}:log{time.monotonic_ns()}"
        _note_as_it_is(f"\x1b[0Ksection_start:{mark}[collapsed=true]\r\x1b[0K{title}\n{body}")
        _note_as_it_is(f"\x1b[0Ksection_end:{mark}\r\x1b[0K")
    else:
        _note_as_it_is(f"{title}\n{body}")


class Step:
    """A piece of work in progress. Set `detail` to say how far it has come."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.detail = ""
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        """Returns how long the step has run."""
        return time.monotonic() - self._started

    @property
    def brief(self) -> str:
        """Returns the detail on one line and without escapes, since it is often another program's output."""
        return " ".join(plain_log(self.detail).split())

    def progress(self, done: int, total: int | None = None) -> None:
        """Sets the detail to a count of bytes, out of `total` if that is known."""
        self.detail = f"{size(done)} of {size(total)}" if total else size(done)


@contextmanager
def step(title: str) -> Iterator[Step]:
    """Shows `title` while the block runs. It is safe to use from several threads."""
    if _is_unseen.get():
        yield Step(title)
        return
    current, shown, finished = Step(title), threading.Event(), threading.Event()
    show = _show_live if _is_terminal(sys.stderr) else _show_plain

    def watch() -> None:
        if not finished.wait(_QUIET_SECONDS):
            shown.set()
            show(current, finished)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield current
    finally:
        finished.set()
        watcher.join()
    if shown.is_set():
        note(f"{title}: done in {current.seconds:.1f} s", "dim")


@contextmanager
def unseen() -> Iterator[None]:
    """Hides this thread's steps. One that the command's end cuts off would leave its line on the terminal."""
    token = _is_unseen.set(True)
    try:
        yield
    finally:
        _is_unseen.reset(token)


def _show_plain(current: Step, finished: threading.Event) -> None:
    note(f"{current.title} ...")
    while not finished.wait(_HEARTBEAT_SECONDS):
        note(f"{current.title}: {current.seconds:.0f} s  {current.brief[:100]}".rstrip())


def _show_live(current: Step, finished: threading.Event) -> None:
    global _live  # noqa: PLW0603
    with _lock:
        live = _live = _live or _start_live_display()
        line = live.add_task(inert(current.title), detail="")
    while not finished.wait(0.2):
        live.update(line, detail=current.brief)
    with _lock:
        live.remove_task(line)
        if not live.tasks:
            live.stop()
            _live = None


def _start_live_display() -> "Progress":
    # These are slow to import, and only a slow step in a terminal needs them.
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    terminal = Console(file=sys.stderr)
    title = Column(no_wrap=True, max_width=max(terminal.width - _ROOM_FOR_PROGRESS, 16))
    detail = Column(no_wrap=True, ratio=1)
    live = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False, table_column=title),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", style="dim", markup=False, table_column=detail),
        console=terminal,
        expand=True,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    live.start()
    return live


def _is_terminal(stream: TextIO | None) -> bool:
    return bool(stream and stream.isatty()) and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")


@contextmanager
def _standard_output() -> Iterator[TextIO]:
    if sys.stdout is None:
        raise OutputLost("it is closed")
    try:
        yield sys.stdout
    except OSError as error:
        _discard(sys.stdout)
        raise OutputLost(str(error.strerror), reader_left=isinstance(error, BrokenPipeError)) from error


def _note_as_it_is(text: str, colour: str | None = None) -> None:
    """Progress that cannot be shown is no reason to stop the work, or to change its exit status."""
    try:
        if sys.stderr is not None:
            _write(sys.stderr, text, colour)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python would try the unwritten bytes again as it exits, complain, and change the exit status."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _write(stream: TextIO, text: str, colour: str | None) -> None:
    coloured = colour and _is_terminal(stream) and not os.environ.get("NO_COLOR")
    with _lock:
        if _live and _is_terminal(stream):
            _live.console.out(text, style=colour if coloured else None, highlight=False)
        else:
            print(
                f"\x1b[{_COLOURS[str(colour)]}m{text}\x1b[0m" if coloured else text, file=stream, flush=True
            )
