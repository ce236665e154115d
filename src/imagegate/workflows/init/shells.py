"""`completion`: Invoke's script for a shell, for both names of the program."""

import contextlib
import io
import os

from invoke.completion.complete import print_completion_script

from imagegate.errors import BadInput, suggest
from imagegate.workflows.results import Result

_SHELLS = ("bash", "zsh", "fish")


class Completion(Result):
    """A script that the shell evaluates to complete commands and flags."""

    shell: str
    script: str


def completion(shell: str) -> Completion:
    """Returns the completion script for `shell`, or else for the login shell."""
    shell = shell or os.path.basename(os.environ.get("SHELL", ""))
    if shell not in _SHELLS:
        remedy = f"Set --shell. {suggest(shell, _SHELLS)}"
        raise BadInput(f"there is no completion for the shell '{shell}'", remedy=remedy)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for program in ("imagegate", "invoke"):
            print_completion_script(shell, [program])
    return Completion(shell, printed.getvalue())
