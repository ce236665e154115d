"""`resolve`, `identify`, `export` and `import`: handing a release to deployment."""

from __future__ import annotations

from collections.abc import Sequence

from imagegate import console
from imagegate.cli.command import command, listed, required
from imagegate.report.terminal import identity
from imagegate.workflows.handoff import identify as identifying
from imagegate.workflows.handoff import resolve as resolving
from imagegate.workflows.handoff import transfer


@command(
    "imagegate resolve --variant=cpu --channel=stable --write=chart/values.yaml",
    channel="The channel whose release is meant.",
    tag="A version tag, in place of --channel.",
    write="A Helm values, Kustomize or Compose file to write the digest into.",
    key="Where in that file, such as services.llm.image. May be repeated. Default: the one place that names the image.",
)
def resolve(
    variant: str = "",
    channel: str = "",
    tag: str = "",
    write: str = "",
    key: Sequence[str] = (),
    dry: bool = False,
) -> resolving.Resolution:
    """Print a release's reference by digest, if its signed record agrees and nothing bad is known of it.

    It needs no engine and no private key. Standard output holds the reference alone.
    """
    result = resolving.resolve(variant, channel, tag, write, listed(key), dry)
    console.say(result.reference)
    if write:
        done = "Would write it into" if dry else "Wrote it into"
        console.note(f"{done} {write}" if result.changed else f"{write} has it already")
    return result


@command(
    "imagegate identify 3f1c9a27be04",
    positional="name",
    name="An inputs hash, a digest, an image ID or REPOSITORY@DIGEST, given as the first word. Twelve digits will do.",
    variant="A folder of images/. Default: all.",
)
def identify(name: str = "", variant: str = "") -> identifying.Identified:
    """Find the release, the commit and the evidence of a running container, by its inputs hash or its digest."""
    result = identifying.identify(name, variant)
    identity.print_releases(result.releases)
    return result


@command(
    "imagegate export --variant=cpu --tag=v1.3 --since=v1.2 --out=cpu-v1.3.tar",
    tag="A version tag or a channel.",
    out="The .tar file to write.",
    since="Leave out the layers of this release, which the site has. May be repeated.",
)
def export(
    variant: str = "",
    tag: str = "",
    digest: str = "",
    out: str = "",
    since: Sequence[str] = (),
    dry: bool = False,
) -> transfer.Exported:
    """Write a release, its controls and its records into one signed archive, which is an OCI image layout."""
    result = transfer.export_release(variant, tag, digest, required("out", out), listed(since), dry)
    saved = f", without {console.size(result.left_out_bytes)} that the site has" if since else ""
    console.say(
        f"{'Would write' if dry else 'Wrote'} {out}: {result.variant} {result.tag} and {result.records} records, "
        f"{console.size(result.bytes)}{saved}"
    )
    if result.rejected:
        console.warn(f"{result.tag} has been rejected. The archive says so, and no site will promote it.")
    return result


@command(
    "imagegate import cpu-v1.3.tar",
    positional="file",
    file="The archive that `export` wrote, given as the first word.",
)
def import_(file: str = "", dry: bool = False) -> transfer.Imported:
    """Check an archive's digests and signatures, and store its release in the registry. It moves no channel."""
    result = transfer.import_release(file, dry)
    done = "Already there:" if not result.changed else "Would import" if dry else "Imported"
    console.say(f"{done} {result.variant} {result.tag}, {result.reference or result.digest}", "green")
    if result.digest in result.rejected:
        console.warn(f"{result.tag} has been rejected, and no channel takes it")
    elif result.changed and not dry:
        console.say(f"Next: invoke promote --variant={result.variant} --tag={result.tag} --to=CHANNEL")
    if others := len({*result.rejected} - {result.digest}):
        console.say(
            f"Rejections of other images in the archive: {others}. `invoke status` shows if a channel holds one."
        )
    return result
