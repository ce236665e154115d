"""A report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import jinja2
from markupsafe import Markup

import imagegate
from imagegate import console
from imagegate.attest.records import Patch, short, shown_time
from imagegate.report import charts, hunks, wording
from imagegate.report.overview import Overview

_EVENTS_SHOWN = 6
# A longer diff starts folded.
_MOST_LINES_OPEN = 60


@dataclass(frozen=True)
class ShownDiff:
    """One patch as the page shows it."""

    patch: Patch
    lines: list[hunks.Line]
    is_open: bool

    def count(self, sign: str) -> int:
        """Returns how many lines have this sign."""
        return sum(line.sign == sign for line in self.lines)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_as_text,
    )
    environment.filters |= {"short": short, "time": shown_time, "log": console.plain_log}
    return environment.get_template("page.html.j2")


def render_page(overview: Overview) -> str:
    """Returns the report as one HTML page."""
    return _template().render(
        overview=overview,
        charts=charts.charts(overview.stages),
        ticks=charts.ERROR_TICKS,
        overlays=_by_overlay(overview.patches or ()),
        with_changed_parts=hunks.with_changed_parts,
        events_shown=_EVENTS_SHOWN,
        say=wording,
        version=imagegate.__version__,
    )


def _as_text(value: object) -> object:
    return console.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _by_overlay(patches: Sequence[Patch]) -> dict[str, list[ShownDiff]]:
    """Of each overlay, the first short edit starts open: the others are as a rule the same edit again."""
    groups: dict[str, list[ShownDiff]] = {}
    opened: set[str] = set()
    for patch in patches:
        name, lines = " + ".join(patch.overlays), hunks.read_lines(patch.diff)
        is_open = bool(
            name not in opened and patch.before and patch.after and 0 < len(lines) <= _MOST_LINES_OPEN
        )
        if is_open:
            opened.add(name)
        groups.setdefault(name, []).append(ShownDiff(patch, lines, is_open))
    return groups
