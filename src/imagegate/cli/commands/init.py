"""`init`, and what sets up an editor and a shell: `schema` and `completion`."""

from __future__ import annotations

from imagegate import console
from imagegate.cli.command import command, required
from imagegate.workflows.init import new_repository, schemas, shells


@command(
    "imagegate init releases --base=registry.example.com/vendor/llm:1.2.3",
    positional="directory",
    directory="The folder, given as the first word. It may exist; no file in it is replaced.",
    base="Start from this image, not from the example on Debian.",
    from_dockerfile="Start from this Dockerfile, which becomes the template unchanged.",
    variant="The name of the first variant.",
    install_from="The git URL or wheel from which CI installs imagegate. Default: where this one came from.",
    unpinned="Leave the pinning, which pulls the base, for `pin`.",
)
def init(
    directory: str = "",
    base: str = "",
    from_dockerfile: str = "",
    variant: str = "app",
    install_from: str = "",
    unpinned: bool = False,
    dry: bool = False,
) -> new_repository.NewRepository:
    """Make a release repository that builds, verifies and promotes as it stands."""
    made = new_repository.create(
        required("directory", directory), variant, base, from_dockerfile, install_from, not unpinned, dry
    )
    if dry:
        lines = [f"Would write into {made.shown_as}:", *made.files]
    else:
        lines = [f"{made.directory} is a release repository with the variant {variant}. Next:", *made.steps]
    console.say("\n  ".join(lines))
    return made


@command("invoke schema", out="The folder to write. Default: .schemas in the repository.")
def schema(out: str = "", dry: bool = False) -> schemas.WrittenSchemas:
    """Write JSON Schemas of the YAML files, by which editors complete and check them."""
    written = schemas.write(out, dry)
    console.table(["for", "would write" if dry else "wrote"], written.rows())
    return written


@command(
    'eval "$(imagegate completion --shell=bash)"',
    shell="bash, zsh or fish. Default: the one that SHELL names.",
)
def completion(shell: str = "") -> shells.Completion:
    """Print a script by which the shell completes the commands and flags of `imagegate` and `invoke`."""
    made = shells.completion(shell)
    console.say(made.script.strip())
    return made
