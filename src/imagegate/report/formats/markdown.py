"""A report as Markdown, short enough for a job's summary or a comment. The page has the diffs and all logs."""

import re
from collections.abc import Iterable, Iterator, Sequence

from imagegate.attest.records import short, shown_time
from imagegate.console import inert, plain_log
from imagegate.report import wording
from imagegate.report.overview import Overview

_MOST_ROWS = 40
_MOST_EVENTS = 6
_LOG_LINES = 30
# Markup, and what GitHub and GitLab make links, emoji or formulas of.
_SPECIAL = re.compile(r"[\\`*_{}\[\]<>|~&#$@!%]|:(?=//|[\w+-]+:)|(?<=www)\.", re.IGNORECASE)


def render_markdown(overview: Overview) -> str:
    """Returns the report as Markdown."""
    return "\n\n".join(filter(None, _blocks(overview))) + "\n"


def _blocks(overview: Overview) -> Iterator[str]:
    verdict = overview.verdict
    yield f"# {_text(overview.title)}: {_text(verdict.headline)}"
    yield f"**Verdict:** {_text(verdict.detail)}"
    yield from (f"**Caution:** {_text(caution)}" for caution in overview.cautions)
    image = ("Digest" if overview.is_pushed else "Image ID", overview.digest)
    yield "\n".join(f"- {name}: {_text(value)}" for name, value in (image, *wording.facts(overview)))

    yield _table(
        "Channels",
        ["Channel", "This image", "Holds"],
        [[c.name, wording.PLACES[c.place], wording.holding(c)] for c in overview.channels],
    )
    for channel in (channel for channel in overview.channels if channel.place == "held"):
        yield f"The gate refuses it for {_text(channel.name)}:"
        yield _fenced("\n".join(map(str, channel.reasons)))
    yield _table(
        "History",
        ["When", "Action", "Channel", "Version", "By", "Notes"],
        [
            [shown_time(e.at), e.action, e.channel or "", e.tag or short(e.digest), e.by, e.notes]
            for e in overview.history
        ],
        _MOST_EVENTS,
    )
    yield _table(
        "Stages",
        ["Stage", "Result", "Time", "Summary"],
        [
            [
                stage.name,
                stage.state,
                wording.duration(stage.evidence.seconds) if stage.evidence else "",
                stage.summary.partition("\n")[0] + f" ({stage.note})" * bool(stage.note),
            ]
            for stage in overview.stages
        ],
        len(overview.stages),
    )
    for stage in (stage for stage in overview.stages if stage.state == "failed"):
        yield f"### {_text(stage.name)} failed"
        yield _fenced(stage.summary)
        if end := plain_log(stage.log).rstrip().splitlines()[-_LOG_LINES:]:
            yield "The end of its log:"
            yield _fenced("\n".join(end))

    measured = [(stage.name, m) for stage in overview.stages for m in stage.measurements]
    yield _table(
        "Measurements",
        ["Stage", "Name", "Value", "Limit"],
        [
            [stage, m.name, wording.amount(m), wording.limits(m) + " (missed)" * (not m.within_limits)]
            for stage, m in sorted(measured, key=lambda pair: pair[1].within_limits)
        ],
    )
    yield _table(
        "Patches",
        ["File", "Change", "Overlays"],
        [
            [
                p.path,
                "edited" if p.before and p.after else "added" if p.after else "deleted",
                ", ".join(p.overlays),
            ]
            for p in overview.patches or ()
        ],
    )
    kernels = overview.pins.kernels if overview.pins else ()
    yield _table(
        "Kernels", ["Module", "GPU", "MD5"], [[m.name, m.arch, m.md5] for k in kernels for m in k.modules]
    )


def _text(text: str) -> str:
    """On one line, and never at its start, where more characters have a meaning."""
    return _SPECIAL.sub(r"\\\g<0>", " ".join(plain_log(text).split()))


def _fenced(text: str) -> str:
    # A job may also print the report into its log.
    text = inert(plain_log(text))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], most: int = _MOST_ROWS) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [f"## {title}", "", line(header), line("---" for _ in header)]
    lines += (line(map(_text, row)) for row in rows[:most])
    if len(rows) > most:
        lines += ["", f"The HTML report has {len(rows) - most} more."]
    return "\n".join(lines) if rows else ""
