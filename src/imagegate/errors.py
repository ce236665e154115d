"""Every failure that a user can meet, each with its exit status.

An error says what failed and where (`problem`), what was expected and found (`details`), and what to do
(`remedy`). `imagegate.cli.execute` is the one place that prints them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import ClassVar


@dataclass(eq=False)
class ImagegateError(Exception):
    """A failure that is printed without a traceback, and ends the command with `status`."""

    status: ClassVar[int]
    kind: ClassVar[str]

    problem: str
    details: Sequence[str] = field(default=(), kw_only=True)
    remedy: str = field(default="", kw_only=True)
    # What `--json` prints beside `ok` and `error`.
    fields: Mapping[str, object] = field(default_factory=dict, kw_only=True)

    @property
    def in_lines(self) -> str:
        """Returns the problem, the details and the remedy, as the summary of a stage has them."""
        return "\n".join(filter(None, [self.problem, *self.details, self.remedy]))

    def __str__(self) -> str:
        indented = [f"  {line}" for detail in self.details for line in detail.splitlines()]
        return "\n".join(filter(None, [f"{self.kind}: {self.problem}", *indented, self.remedy]))


class BadInput(ImagegateError):
    """A file or a flag is wrong."""

    status = 2
    kind = "error"


class Drift(ImagegateError):
    """A pin or an anchor no longer matches."""

    status = 3
    kind = "drift"


@dataclass(frozen=True)
class Reason:
    """One cause of a refusal. Programs match on `code` and `stage`; the rest is for people."""

    code: str
    stage: str | None = None
    message: str = ""
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.message}\n  fix: {self.remedy}" if self.remedy else self.message


class Refused(ImagegateError):
    """A check or the gate said no."""

    status = 4
    kind = "refused"

    def __init__(
        self, problem: str, reasons: Sequence[Reason], *, remedy: str = "", **fields: object
    ) -> None:
        self.reasons = tuple(reasons)
        details = [str(reason) for reason in reasons]
        super().__init__(problem, details=details, remedy=remedy, fields={**fields, "reasons": self.reasons})


class Unavailable(ImagegateError):
    """Something needed is missing or broke: engine, registry, device, compiler, disk. Never a verdict."""

    status = 5
    kind = "unavailable"


class OutputLost(Unavailable):
    """Standard output is full or closed, so a command's result reached nobody."""

    def __init__(self, cause: str, *, reader_left: bool = False) -> None:
        super().__init__(
            f"cannot write to standard output ({cause}); send it elsewhere, and run the command again"
        )
        self.reader_left = reader_left


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that points from a misspelt name to the names that exist."""
    names = sorted(known)
    if close := get_close_matches(name, names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
