"""Nox sessions for a release repository. Its whole `noxfile.py` can be:

    from imagegate import sessions

    sessions.register()

What follows `--` on Nox's command line goes to the command. The sessions guard nothing by their order:
`promote` asks the gate, whatever ran before it.
"""

import sys
from collections.abc import Callable

import nox

from imagegate import console
from imagegate.config.repository import Repository
from imagegate.errors import ImagegateError

__all__ = ["build", "pins", "promote", "register", "verify"]


def pins(session: nox.Session, variant: str) -> None:
    """Fail if the pins are stale. With `-- --update-base --dry`, fail if the base's tag has moved."""
    _run(session, variant, "pin", "--check")


def build(session: nox.Session, variant: str) -> None:
    """Build the image. With `-- --tag=TAG`, also push it."""
    pushes = any(argument.partition("=")[0] == "--tag" for argument in session.posargs)
    _run(session, variant, "push" if pushes else "build-image")


def verify(session: nox.Session, variant: str) -> None:
    """Run the stages. With `-- --image=TAG`, run them on a pushed image and attach the evidence."""
    _run(session, variant, "verify")


def promote(session: nox.Session, variant: str) -> None:
    """Ask the gate, and move a channel: `-- --tag=TAG --to=CHANNEL`."""
    _run(session, variant, "promote")


def register() -> None:
    """Give Nox `pins(V)`, `build(V)`, `verify(V)` and `promote(V)` for each pinned variant V.

    They run in the environment that Nox runs in. `promote` runs only when it is named.
    """
    try:
        repository = Repository.find()
    except ImagegateError as error:
        sys.exit(console.inert(str(error)))
    names = repository.variant_names()
    # Nox would skip a session that has no parameters, and exit 0. These fail, and say what to do.
    variants = [name for name in names if repository.pins_path(name).exists()] or names or [""]
    steps: tuple[Callable[[nox.Session, str], None], ...] = (pins, build, verify, promote)
    for step in steps:
        each = nox.parametrize("variant", variants, ids=variants)(step)
        nox.session(venv_backend="none", default=step is not promote)(each)


def _run(session: nox.Session, variant: str, command: str, *flags: str) -> None:
    named = ["--variant", variant] if variant else []
    session.run(sys.executable, "-m", "imagegate", command, *named, *flags, *session.posargs)
