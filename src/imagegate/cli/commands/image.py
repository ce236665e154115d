"""`render`, `build-image` and `warm-up`."""

from __future__ import annotations

from collections.abc import Sequence

from imagegate import console
from imagegate.cli.command import command, listed
from imagegate.workflows import build, warming
from imagegate.workflows import render as rendering


@command(
    "invoke render --variant=cpu --out=/tmp/context",
    out="The folder to write. Default: build/context/VARIANT.",
    platform="Which of the variant's `platforms`. Default: the first.",
)
def render(
    variant: str = "", out: str = "", enable: Sequence[str] = (), platform: str = "", dry: bool = False
) -> rendering.RenderResult:
    """Write the build context, which plain `docker build` takes on any machine that has the base."""
    result = rendering.render(variant, out, listed(enable), platform, dry)
    console.say(result.summary)
    return result


@command(
    "invoke build-image --variant=bi100",
    check_reproducible="Also build twice with no cache, and exit 4 unless both give one image.",
    platform="Build only this one of the variant's `platforms`.",
)
def build_image(
    variant: str = "",
    enable: Sequence[str] = (),
    check_reproducible: bool = False,
    platform: str = "",
    dry: bool = False,
) -> build.BuildResult:
    """Check the pins, apply the overlays, build the kernels, and build the image."""
    result = build.build(variant, listed(enable), check_reproducible, platform, dry)
    if result.largest:
        console.note("The largest things that it adds to its base:")
        for addition in result.largest:
            console.note(f"{console.size(addition.bytes):>10}  {addition.path}")
    if result.in_private_engine:
        console.note(
            f"The image is in imagegate's private engine: export DOCKER_HOST={result.docker_host}", "dim"
        )
    names = (
        result.platforms.values() if result.platforms else [result.image or f"Would build {result.summary}."]
    )
    console.say("\n".join(names))
    return result


@command(
    "invoke warm-up --variant=app",
    stage="A `warm` stage to run, in place of all. May be repeated.",
)
def warm_up(
    variant: str = "", stage: Sequence[str] = (), enable: Sequence[str] = (), dry: bool = False
) -> warming.WarmUp:
    """Run the server of each `warm` stage on its device, and keep what it compiles for the next build."""
    result = warming.warm_up(variant, listed(enable), listed(stage), dry)
    if dry:
        console.say(f"Would warm up {result.variant} with: {', '.join(result.stages)}")
    for archive in result.archives:
        counts = ", ".join(f"{count} files of {cache}" for cache, count in archive.files.items())
        console.say(f"Wrote {archive.path}: {counts or 'nothing was compiled'}")
    for name in result.removed:
        console.say(f"Removed {name}, which was made from other inputs")
    return result
