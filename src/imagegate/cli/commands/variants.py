"""`variants` and `standalone`: what a CI system or another host needs to know of the variants."""

from __future__ import annotations

from collections.abc import Sequence

from imagegate import console
from imagegate.cli.command import command, listed
from imagegate.workflows import variants
from imagegate.workflows.tools import standalone_file


@command(
    "invoke variants --changed-since=origin/main --json",
    changed_since="Only those that a file which differs from this git commit goes into.",
)
def variants_(changed_since: str = "") -> variants.VariantList:
    """List the variants. The JSON field `matrix` is a CI job matrix of the pinned ones."""
    found, rows = variants.list_variants(changed_since), []
    for each in found.variants:
        pinned = "to its stand-in" if each.stand_in else "yes" if each.pinned else "no"
        first, *more = each.changed or [each.description or each.base]
        about = f"{first} and {len(more)} more" if more else first
        rows.append((each.name, pinned, "yes" if each.gpu else "no", about))
    if rows:
        console.table(["variant", "pinned", "gpu", "changed" if changed_since else "description"], rows)
    elif changed_since:
        console.say(f"No variant has changed since {changed_since}.")
    else:
        console.say("There are no variants.")
    return found


@command(
    "invoke standalone --variant=bi100 --out=check_bi100.py",
    out="The file to write. Default: check_VARIANT.py.",
    stage="Take only this stage. May be repeated.",
)
def standalone(
    variant: str = "", out: str = "", stage: Sequence[str] = (), enable: Sequence[str] = (), dry: bool = False
) -> standalone_file.StandaloneFile:
    """Write the in-container stages as one file, which runs in a live container with nothing installed."""
    made = standalone_file.write(variant, out, listed(stage), listed(enable), dry)
    console.say(f"{'Would write' if dry else 'Wrote'} {made.file}, with the stages {', '.join(made.stages)}.")
    if made.left_out:
        console.say(f"Left out, because they need an engine: {', '.join(made.left_out)}.")
    console.say(f"In the container, run: {made.python} {made.file.name}")
    return made
