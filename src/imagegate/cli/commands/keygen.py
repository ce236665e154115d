"""`keygen`."""

from imagegate.cli.command import Fields, command, required


@command(
    example="invoke keygen --name=ci --out=~/.config/imagegate/ci.key",
    help={
        "name": "The key's name: its public half becomes pins/keys/NAME.pub.",
        "out": "A new file for the private half, outside git.",
    },
)
def keygen(name: str = "", out: str = "", dry: bool = False) -> Fields:
    """Make a key that signs evidence and promotions."""
    import os
    import shlex
    from pathlib import Path

    from imagegate import console
    from imagegate.config.reading.text import shown
    from imagegate.config.repository import Repository
    from imagegate.workflows.keygen import make_key

    # A shell leaves the ~ of --out=~/... as it is.
    private = Path(os.path.expanduser(required("out", out))).absolute()
    public = make_key(Repository.find(), required("name", name), private, dry)
    console.say(f"{'Would write' if dry else 'Wrote'} {shown(public)}. Commit it.")
    console.say(f"To sign with this key: export IMAGEGATE_KEY={shlex.quote(str(private))}")
    return {"name": name, "public": str(public), "private": str(private)}
