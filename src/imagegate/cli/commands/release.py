"""`verify`, `push`, `release` and `keygen`: from the working tree to signed evidence in a registry."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from imagegate import console
from imagegate.cli.command import SHARED_HELP, command, listed, required
from imagegate.report.terminal import channels, stages
from imagegate.workflows import keygen as keys
from imagegate.workflows import release as releasing
from imagegate.workflows import results, side_by_side
from imagegate.workflows import verify as verifying


@command(
    "invoke verify --variant=cpu --stage=gdn",
    stage="Run only this stage. May be repeated.",
    image="Verify this image, and build none. A registry's image gets the signed results attached.",
    force="Run stages that have passed already on this image, check and device.",
    runs_on="Run the stages there this time: `kubernetes://CONTEXT/NAMESPACE`, a Docker context, or a host URL.",
    platform="Run the stages only for this one of the variant's `platforms`.",
)
def verify(
    variant: str = "",
    stage: Sequence[str] = (),
    image: str = "",
    enable: Sequence[str] = (),
    force: bool = False,
    runs_on: str = "",
    platform: str = "",
    dry: bool = False,
) -> verifying.Verified:
    """Run the variant's stages in containers, building the image first if need be."""
    result = verifying.verify(variant, listed(stage), image, listed(enable), force, runs_on, platform, dry)
    if result.would_run:
        console.say(
            f"Would run {', '.join(result.would_run)} on {image or f'the image of {result.variant}'}."
        )
    stages.print_stages(result.runs)
    return result


@command("invoke push --variant=cpu --tag=v1.2", tag="The version tag. It never moves.")
def push(
    variant: str = "", tag: str = "", enable: Sequence[str] = (), allow_dirty: bool = False, dry: bool = False
) -> results.Result:
    """Push the image, with this machine's results as signed evidence."""
    return _printed(releasing.push(variant, required("tag", tag), listed(enable), allow_dirty, dry), "build")


@command(
    "invoke release --variant=cpu --to=stable",
    variant=f"{SHARED_HELP['variant']} Several, with commas, run side by side.",
    all="Every variant that is pinned.",
    tag="The version tag. Default: one made from the image's ID.",
    to="Promote through each channel up to this one. Default: only push.",
    force="Run stages again, even those that have passed.",
)
def release(
    variant: Sequence[str] = (),
    all: bool = False,
    tag: str = "",
    to: str = "",
    enable: Sequence[str] = (),
    force: bool = False,
    allow_dirty: bool = False,
    dry: bool = False,
) -> results.Result:
    """Build, verify, push and promote."""
    result = releasing.release(listed(variant), all, tag, to, listed(enable), force, allow_dirty, dry)
    return _printed(result, "build and verify")


@command(
    "invoke keygen --name=ci --out=~/.config/imagegate/ci.key",
    name="The key's name: its public half becomes pins/keys/NAME.pub.",
    out="A new file for the private half, outside git.",
)
def keygen(name: str = "", out: str = "", dry: bool = False) -> keys.KeyPair:
    """Make a key that signs evidence and promotions."""
    result = keys.make_key(required("name", name), required("out", out), dry)
    console.say(f"{'Would write' if dry else 'Wrote'} {result.shown_public}. Commit it.")
    console.say(f"To sign with this key: export IMAGEGATE_KEY={shlex.quote(str(result.private))}")
    return result


def _printed(
    result: releasing.Planned | releasing.Released | side_by_side.ReleasedSeveral, first: str
) -> results.Result:
    if isinstance(result, side_by_side.ReleasedSeveral):
        console.table(["variant", "result"], result.rows)
    elif isinstance(result, releasing.Planned):
        then = f", then promote it to {' and '.join(result.to)}" if result.to else ""
        where = f"{result.registry or 'the embedded registry'} as {result.tag or 'build-ID'}"
        console.say(f"Would {first} {result.variant}, and push it to {where}{then}.")
    else:
        stages.print_stages(result.runs)
        if result.digest:
            console.say(
                f"{'Pushed' if result.is_new_push else 'Already pushed:'} {result.reference}@{result.digest}"
            )
        for move in result.moves:
            channels.print_move(move)
        if result.unverified:
            console.say(
                f"This machine has no result for {', '.join(result.unverified)}. On any machine, run:"
            )
            console.say(f"  invoke verify {result.flags} --image={result.reference}")
        elif not (result.moves or result.error):
            console.say(f"Next: invoke promote --variant={result.variant} --tag={result.tag} --to=CHANNEL")
    return result
