"""The `imagegate` command: the same tasks as `invoke`, in any folder."""

import io
import sys
from typing import NoReturn

from invoke.collection import Collection
from invoke.program import Program

import imagegate
from imagegate.cli.namespace import namespace
from imagegate.cli.output import output_checked


def main(argv: list[str] | None = None) -> NoReturn:
    """Runs the command line, and exits with its status."""
    # Invoke copies the parser of every task twice, so it is given only those that the line could mean.
    words, tasks = (argv or sys.argv)[1:], namespace.tasks
    named = [tasks[word] for word in dict.fromkeys(words) if word in tasks]
    chosen = Collection(*named) if words and words[0] in tasks else namespace
    program = Program(name="imagegate", binary="imagegate", version=imagegate.__version__, namespace=chosen)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Invoke prints the help itself. Held back until the end, a failure to write it is ours to report.
        sys.stdout.reconfigure(write_through=False)
    with output_checked():
        program.run(argv)
    raise SystemExit(0)
