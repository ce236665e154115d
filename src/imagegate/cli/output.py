"""Failing in one line when standard output is full or closed."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from imagegate import console
from imagegate.errors import OutputLost


@contextmanager
def output_checked() -> Iterator[None]:
    """Ends the program with one line if standard output is closed, or does not take what the block prints."""
    try:
        console.check_stdout()
        try:
            yield
        finally:
            console.check_stdout()
    except OutputLost as error:
        console.note(str(error), "red")
        raise SystemExit(128 + signal.SIGPIPE if error.reader_left else error.status) from None
