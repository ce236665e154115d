"""Making a key: its public half for the repository, its private half for anywhere but git."""

import os
import re
from pathlib import Path

from imagegate import console
from imagegate.attest import keys
from imagegate.config.reading.text import shown
from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.host import git
from imagegate.workflows.results import Result, terminal_only


class KeyPair(Result):
    """The result of `keygen`: the files of the two halves."""

    name: str
    public: Path
    private: Path
    shown_public: str = terminal_only()


def make_key(name: str, out: str, dry: bool) -> KeyPair:
    """Writes a new key's public half into pins/keys/, and its private half to `out`."""
    # A shell leaves the ~ of --out=~/... as it is.
    repository, private = Repository.find(), Path(os.path.expanduser(out)).absolute()
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name) or name == keys.LOCAL_NAME:
        raise BadInput(
            f"{name!r} cannot be a key's name",
            remedy=f"Use letters, digits, '.', '_' and '-'. '{keys.LOCAL_NAME}' is the embedded registry's.",
        )
    folder = repository.root / "pins" / "keys"
    public = folder / f"{name}.pub"
    if public.exists():
        raise BadInput(
            f"{shown(public)} exists, and replacing it would void all that it has signed",
            remedy="Choose another name, and retire this key in imagegate.yaml.",
        )
    if private.exists() or private.is_symlink():
        raise BadInput(f"{shown(private)} exists", remedy="Name a new file with --out: none is overwritten.")
    if private.resolve().is_relative_to(folder.resolve()) or git.could_commit(private.resolve()):
        raise BadInput(
            f"{shown(private)} could be committed, and a private key must never be",
            remedy=f"Put it outside the repository: --out=~/.config/imagegate/{name}.key",
        )
    # The .gitignore of a new repository leaves out files of this ending.
    if private.resolve().is_relative_to(repository.root.resolve()) and private.suffix != ".key":
        console.warn(f"{shown(private)} lies where a commit could take it. Move it out.")
    if not dry:
        signer = keys.Signer.generate()
        signer.save_private(private)
        try:
            signer.save_public(public)
        except BaseException:
            private.unlink()
            raise
    return KeyPair(name, public, private, shown(public))
