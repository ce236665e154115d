"""`pin`."""

from __future__ import annotations

from collections.abc import Sequence

from imagegate import console
from imagegate.cli.command import command, listed
from imagegate.report import changes
from imagegate.workflows.pin import update


@command(
    "invoke pin --variant=cpu --update-base",
    check="Write nothing, and exit 3 if the pins would change. With --update-base --dry, "
    "only ask the registry whether the tag has moved, and pull nothing.",
    update_base="Move to what the base's tag names now; from a stand-in, to the real base.",
    base="Pin this image in place of the one that image.yaml names.",
    stand_in="Pin the variant's stand-in.",
    allow_lost="Accept the loss of this edit, stage or library. May be repeated.",
    refresh="Merge the overlays' diffs and whole files into the new base, and rewrite them for review.",
)
def pin(
    variant: str = "",
    check: bool = False,
    update_base: bool = False,
    base: str = "",
    stand_in: bool = False,
    dry: bool = False,
    allow_lost: Sequence[str] = (),
    refresh: bool = False,
) -> update.PinResult:
    """Write pins/VARIANT.yaml: the base, each patched file before and after, and each kernel's PTX.

    A move to another base first shows what it does to packages, edits and libraries.
    If an edit, a stage or a library would be lost, it exits 3 until --allow-lost names each.
    """
    result = update.pin(
        variant, update.PinOptions(update_base, base, stand_in, listed(allow_lost), check, dry, refresh)
    )
    for loss in result.lost if result.lost and result.pins else ():
        console.say(f"Allowed: {loss.message}.", "yellow")
    if result.diff:
        changes.print_diff("\n".join(result.diff))
    if result.summary:
        console.say(result.summary)
    return result
