"""`shell` and `capture`: edit files in the image, and keep the edits as an overlay."""

from __future__ import annotations

from collections.abc import Sequence

from imagegate import console
from imagegate.cli.command import command, listed, required
from imagegate.workflows.capture import overlay
from imagegate.workflows.capture import shell as shells


@command(
    "invoke shell --variant=cpu --user=0",
    run="Run this shell command, and exit 4 if it fails.",
    user="UID[:GID] in place of the image's user. To edit its files, 0.",
    gpus="How many GPUs it must get. Default: as many as the variant's stages use, if there are any.",
    network="Give it the network, which stages do not have.",
    stage="Take this stage's variables, user, mounts, memory and GPUs.",
    mount="SOURCE:TARGET, read-only: a path on the engine's host, or a volume. May be repeated.",
)
def shell(
    variant: str = "",
    run: str = "",
    user: str = "",
    gpus: str = "",
    network: bool = False,
    stage: str = "",
    enable: Sequence[str] = (),
    dry: bool = False,
    mount: Sequence[str] = (),
) -> shells.ShellResult:
    """Open a shell in the built image, with its devices.

    A container in which files were changed is kept, for `capture`. Any other is removed.
    """
    result = shells.open_shell(
        variant,
        listed(enable),
        run=run,
        user=user,
        gpus=gpus,
        network=network,
        like=stage,
        mounts=mount,
        dry=dry,
    )
    if not result.image:
        console.say(f"Would build {result.variant}, and run {run or 'a shell'} in it.")
    return result


@command(
    "invoke capture --variant=cpu --name=my-fix",
    name="The new folder of overlays/.",
    container="Its name or ID. Default: the variant's only running one, or else the last that `shell` kept.",
    package="An edited copy of a package, in a folder named as it is imported, in place of a container.",
    only="Take only this file or folder: an absolute path, or the end of one. May be repeated.",
)
def capture(
    variant: str = "",
    name: str = "",
    container: str = "",
    package: str = "",
    only: Sequence[str] = (),
    dry: bool = False,
) -> overlay.CaptureResult:
    """Turn the changes in a container, or in a copy of a package, into an overlay of the variant.

    Bytecode, logs and temporary files are passed over. With --dry, print the diff.
    """
    result = overlay.capture(variant, required("name", name), container, package, only, dry)
    if result.summary:
        console.say(result.summary)
    return result
