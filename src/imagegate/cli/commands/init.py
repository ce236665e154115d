"""`init`, and what sets up an editor and a shell: `schema` and `completion`."""

from imagegate.cli.command import Fields, command, required

_SHELLS = ("bash", "zsh", "fish")


@command(
    example="imagegate init releases --base=registry.example.com/vendor/llm:1.2.3",
    help={
        "directory": "The folder, given as the first word. It may exist; no file in it is replaced.",
        "base": "Start from this image, not from the example on Debian.",
        "from_dockerfile": "Start from this Dockerfile, which becomes the template unchanged.",
        "variant": "The name of the first variant.",
        "install_from": "The git URL or wheel from which CI installs imagegate. Default: where this one came from.",
        "unpinned": "Leave the pinning, which pulls the base, for `pin`.",
    },
    positional="directory",
)
def init(
    directory: str = "",
    base: str = "",
    from_dockerfile: str = "",
    variant: str = "app",
    install_from: str = "",
    unpinned: bool = False,
    dry: bool = False,
) -> Fields:
    """Make a release repository that builds, verifies and promotes as it stands."""
    import shlex
    from pathlib import Path

    from imagegate import console
    from imagegate.config.reading.text import shown
    from imagegate.config.repository import Repository
    from imagegate.errors import BadInput, ImagegateError
    from imagegate.workflows.init import first_pins, installation, scaffold

    if base and from_dockerfile:
        raise BadInput("--base and --from-dockerfile both name a base", remedy="Give one of the two.")
    root = Path(required("directory", directory)).expanduser().absolute()
    source = installation.chosen(install_from) if install_from else installation.current()
    dockerfile = Path(from_dockerfile).expanduser().absolute() if from_dockerfile else None
    planned = scaffold.plan(root, variant, source, base, dockerfile)
    new, kept = scaffold.unwritten(root, planned)
    for warning in [
        *planned.warnings,
        *(f"{name} is yours, and stays. {advice}" for name, advice in kept.items()),
    ]:
        console.warn(warning.strip())
    fields = {"directory": root, "variant": variant, "files": sorted(new), "kept": sorted(kept)}
    if dry:
        console.say("\n  ".join([f"Would write into {shown(root)}:", *sorted(new)]))
        return fields

    scaffold.write(root, new)
    repository = Repository(root)
    if not unpinned and not repository.pins_path(variant).exists():
        try:
            first_pins.pin_new(repository, variant)
        except ImagegateError as error:
            # The files stay: mending the cause may well mean editing one of them.
            console.warn(f"{variant} is not pinned yet.\n{error}")
    pinned = repository.pins_path(variant).exists()
    steps = [] if root.samefile(".") else [f"cd {shlex.quote(shown(root))}"]
    steps += [
        "imagegate doctor --fix",
        *([] if pinned else ["imagegate pin"]),
        "imagegate release --to=stable",
    ]
    console.say("\n  ".join([f"{root} is a release repository with the variant {variant}. Next:", *steps]))
    return {**fields, "pinned": pinned}


@command(example="invoke schema", help={"out": "The folder to write. Default: .schemas in the repository."})
def schema(out: str = "", dry: bool = False) -> Fields:
    """Write JSON Schemas of the YAML files, by which editors complete and check them."""
    from pathlib import Path

    from imagegate import console
    from imagegate.config.reading.text import shown
    from imagegate.config.repository import Repository
    from imagegate.host import storage
    from imagegate.workflows.init import schemas

    folder = Path(out).expanduser().absolute() if out else Repository.find().root / schemas.FOLDER
    for name, data in schemas.files().items() if not dry else ():
        storage.write_atomically(folder / name, data)
    paths = {kind.pattern: folder / f"{kind.name}.json" for kind in schemas.KINDS}
    console.table(["for", "would write" if dry else "wrote"], [(k, shown(path)) for k, path in paths.items()])
    return {"schemas": paths}


@command(
    example='eval "$(imagegate completion --shell=bash)"',
    help={"shell": "bash, zsh or fish. Default: the one that SHELL names."},
)
def completion(shell: str = "") -> Fields:
    """Print a script by which the shell completes the commands and flags of `imagegate` and `invoke`."""
    import contextlib
    import io
    import os

    from invoke.completion.complete import print_completion_script

    from imagegate import console
    from imagegate.errors import BadInput, suggest

    shell = shell or os.path.basename(os.environ.get("SHELL", ""))
    if shell not in _SHELLS:
        raise BadInput(
            f"there is no completion for the shell '{shell}'",
            remedy=f"Set --shell. {suggest(shell, _SHELLS)}",
        )
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for program in ("imagegate", "invoke"):
            print_completion_script(shell, [program])
    console.say(printed.getvalue().strip())
    return {"shell": shell, "script": printed.getvalue()}
