"""What goes into a wheel that is built from source. Reading it takes no engine and no network."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from imagegate.config.reading.checkout import is_litter
from imagegate.config.reading.requirements import read_requirements
from imagegate.config.repository import Repository
from imagegate.config.variant import RecipeBase, SourceWheel
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint, sha256_of_file
from imagegate.host import git
from imagegate.host.wheels import Requirement
from imagegate.kernels.plan import recipe_hash

_LEFT_OUT = (".git", "__pycache__")


@dataclass(frozen=True)
class SourceInputs:
    """One entry of a variant's `source_wheels`, with the files that it names."""

    name: str
    settings: SourceWheel
    # By path below `settings.path`. A commit's files are fetched only when it is built.
    files: dict[str, Path]
    build_requirements: list[Requirement]
    # The hash that the pins hold. Where a commit is fetched from is no part of it.
    pin: str


def read_source(repository: Repository, name: str, settings: SourceWheel, named_by: str) -> SourceInputs:
    """Returns the inputs of a source build. Raises BadInput for a file that is missing or cannot be taken."""
    listed, builder = settings.build_requirements, settings.runs_in
    needed = read_requirements(repository.file(listed, named_by)) if listed else []
    files = _folder(repository, settings.path, named_by) if settings.path else {}
    pin = fingerprint(
        {path: _identity(file) for path, file in files.items()},
        sorted((str(each), each.marker, sorted(each.hashes)) for each in needed),
        recipe_hash(repository, builder.recipe) if isinstance(builder, RecipeBase) else builder,
        *(settings.commit, settings.subdirectory, settings.env, settings.config_settings),
    )
    return SourceInputs(name, settings, files, needed, pin)


def files_in(folder: Path) -> dict[str, Path]:
    """Returns each file and link below the folder by its path there, less git's own, bytecode and litter."""
    files = {}
    for at, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in _LEFT_OUT]
        for path in (Path(at, name) for name in (*folders, *names) if name not in _LEFT_OUT):
            if (path.is_symlink() or path.is_file()) and not is_litter(name := path.relative_to(folder)):
                files[name.as_posix()] = path
    return dict(sorted(files.items()))


def is_program(path: Path) -> bool:
    """Returns the one permission that git keeps."""
    return bool(path.lstat().st_mode & stat.S_IXUSR)


def _identity(path: Path) -> tuple[str, bool] | str:
    return os.readlink(path) if path.is_symlink() else (sha256_of_file(path), is_program(path))


def _folder(repository: Repository, path: str, named_by: str) -> dict[str, Path]:
    """What a clone would have, so that the leftovers of a local build move no pin."""
    folder = repository.file(path, named_by)
    if (repository.root / "pins").resolve().is_relative_to(folder.resolve()):
        raise BadInput(
            f"{named_by}: the source {path} holds the pins, which cannot hold their own hash",
            remedy="Move the project into a folder of its own, or give `git` and `commit`.",
        )
    found = files_in(folder)
    ignored = git.ignored(folder, found)
    if not (files := {name: file for name, file in found.items() if name not in ignored}):
        raise BadInput(
            f"{named_by}: the source {path} is not a folder with files that git keeps",
            remedy="Name the folder that holds pyproject.toml or setup.py, or give `git` and `commit`.",
        )
    return files
