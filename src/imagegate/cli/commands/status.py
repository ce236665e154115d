"""`status`, `history`, `diff` and `report`: what the registry says of releases."""

from __future__ import annotations

from collections.abc import Sequence

from imagegate import console
from imagegate.cli.command import command, listed
from imagegate.report.terminal import channels, comparison_text
from imagegate.workflows.released import diff as comparing
from imagegate.workflows.released import report as reporting
from imagegate.workflows.released import status as reading

_HELP = {"variant": "A folder of images/. Default: all.", "channel": "One channel. Default: all."}
_COLOURS = {"good": "green", "warning": "yellow", "bad": "red", "neutral": "bold"}


@command("invoke status", **_HELP)
def status(variant: str = "", channel: str = "") -> reading.Status:
    """Show what is in each channel, who put it there, and on what evidence."""
    result = reading.status(variant, channel)
    channels.print_status(result.channels)
    return result


@command(
    "invoke history --variant=cpu --channel=stable",
    **_HELP,
    limit="How many events of each variant. Default: 20.",
    all="Every event.",
)
def history(variant: str = "", channel: str = "", limit: str = "", all: bool = False) -> reading.History:
    """List promotions, rollbacks, rejections, waivers and dismissals, newest first."""
    result = reading.history(variant, channel, limit, all)
    channels.print_history(result.history)
    if result.may_have_more:
        console.say("These are the newest. --all shows every event.", "dim")
    return result


@command(
    "invoke diff --variant=cpu --from=stable --to=v1.3",
    from_="A channel, a version tag or a digest. Default: the furthest channel that holds an image.",
    to="A channel, a version tag or a digest. Default: the newest push.",
)
def diff(variant: str = "", from_: str = "", to: str = "") -> comparing.Compared:
    """Show what would change if one release took another's place. Pulls no layer, and needs no engine."""
    result = comparing.diff(variant, from_, to)
    comparison_text.print_comparison(result.variant, *result.releases, result)
    return result


@command(
    "invoke report --variant=cpu --tag=stable",
    tag="A version tag or a channel. Default: the newest push.",
    local="Report this machine's results for the working tree's image, as after a `verify` that failed.",
    enable="With --local: an overlay that `verify` was given. May be repeated.",
    out="The folder to write into. Default: build/report/VARIANT.",
)
def report(
    variant: str = "",
    tag: str = "",
    digest: str = "",
    local: bool = False,
    enable: Sequence[str] = (),
    out: str = "",
    dry: bool = False,
) -> reporting.Reported:
    """Write a release's report: one HTML page, JUnit XML and Markdown."""
    result = reporting.report(variant, tag, digest, local, listed(enable), out, dry)
    if verdict := result.verdict:
        console.say(f"{result.title}: {verdict.headline}. {verdict.detail}", _COLOURS[result.tone])
    for caution in result.cautions or ():
        console.warn(caution)
    for path in result.shown_files:
        console.say(f"{'Would write' if dry else 'Wrote'} {path}")
    return result
