"""Which of the repository's files a build gets. What cannot arrive as it is stops the command."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath

from docker.utils.build import Pattern
from docker.utils.fnmatch import fnmatchcase

from imagegate.config.reading.checkout import (
    LONGEST_LFS_POINTER,
    is_litter,
    refuse_lfs_pointer,
    refuse_private_key,
)
from imagegate.config.reading.text import read_text, shown
from imagegate.config.repository import Repository
from imagegate.errors import BadInput

# imagegate writes these, in the repository or in the context, so they cannot be inputs of an image.
_OURS = (".imagegate", "build/context", "pins", "Dockerfile", ".dockerignore")
# Taken only where `context` names them outright.
_TOOLS = (".git", ".venv", ".nox")


def check_file(path: Path) -> None:
    """Raises BadInput for a Git LFS pointer, a private key, or what is no regular file."""
    if not path.is_file():
        raise BadInput(
            f"{shown(path)} is a pipe, a socket, a device or a link to nothing, which a build cannot take",
            remedy="Remove it, or move it out of the folder.",
        )
    with path.open("rb") as file:
        refuse_lfs_pointer(shown(path), file.read(LONGEST_LFS_POINTER))
    refuse_private_key(shown(path), path)


def is_executable(mode: int) -> bool:
    """Returns the one permission that git keeps, and so the only one that may reach an image."""
    return bool(mode & stat.S_IXUSR)


def select(repository: Repository, named: Sequence[str], named_by: str) -> Iterator[PurePath]:
    """Yields the files, links and empty folders under the paths that `context` names, from the repository's root."""
    root, ignore = repository.root, _Ignore(repository.root / ".dockerignore")
    wanted = [PurePath(os.path.relpath(repository.file(name, named_by), root)) for name in named]

    def is_left_out(name: PurePath) -> bool:
        return str(name) in (*_OURS, *_TOOLS) or name.name == "__pycache__" or is_litter(PurePath(name.name))

    for start in wanted:
        if any(start.is_relative_to(ours) for ours in _OURS):
            raise BadInput(
                f"{named_by}: `context` names {start}, and imagegate keeps files of its own under that name",
                remedy="Move or copy what the image needs to another path, and name that.",
            )
        found = list(_walk(root, start, is_left_out, ignore))
        if not found and ignore.matches(start):
            raise BadInput(
                f"{named_by}: `context` names {start}, and .dockerignore leaves it out",
                remedy=f"Add `!{start}` to the end of .dockerignore, or take it out of `context`.",
            )
        for name in found:
            _check_name(name)
            if (root / name).is_symlink():
                _check_link(root, name, wanted, named_by)
        yield from found


class _Ignore:
    """A .dockerignore. The SDK's own matcher takes `data` for `Data`, which Docker does not."""

    def __init__(self, path: Path) -> None:
        lines = read_text(path).split("\n") if path.exists() else []
        patterns = (Pattern(line.strip()) for line in lines if not line.startswith("#"))
        self._patterns = [pattern for pattern in patterns if pattern.dirs]

    def matches(self, name: PurePath) -> bool:
        lineage = [str(part) for part in (name, *name.parents) if part.name]
        for pattern in reversed(self._patterns):
            if any(fnmatchcase(part, pattern.cleaned_pattern) for part in lineage):
                return not pattern.exclusion
        return False

    def may_spare_part_of(self, folder: PurePath) -> bool:
        return any(
            pattern.exclusion
            and ("**" in pattern.cleaned_pattern or all(map(fnmatchcase, folder.parts, pattern.dirs)))
            for pattern in self._patterns
        )


def _walk(
    root: Path, name: PurePath, is_left_out: Callable[[PurePath], bool], ignore: _Ignore
) -> Iterator[PurePath]:
    path, ignored = root / name, ignore.matches(name)
    if path.is_symlink() or not path.is_dir():
        yield from [] if ignored else [name]
    elif not ignored or ignore.may_spare_part_of(name):
        entries = [name / entry for entry in sorted(os.listdir(path))]
        found = [
            n for entry in entries if not is_left_out(entry) for n in _walk(root, entry, is_left_out, ignore)
        ]
        # `build` comes and goes with imagegate's own output, and so does a folder of nothing but bytecode.
        is_passing = str(name) in (".", "build") or [entry.name for entry in entries] == ["__pycache__"]
        yield from found or ([] if ignored or is_passing else [name])


def _check_name(name: PurePath) -> None:
    try:
        str(name).encode()
    except UnicodeEncodeError:
        raise BadInput(f"{os.fsencode(name)!r}: the name is not UTF-8", remedy="Rename the file.") from None


def _check_link(root: Path, name: PurePath, wanted: Sequence[PurePath], named_by: str) -> None:
    """A link arrives as a link. One that leads to a file of this checkout's must find it in the image too."""
    written = (root / name).readlink()
    target = Path(os.path.normpath((root / name).parent / written))
    is_inside = target.is_relative_to(root)
    if not os.path.lexists(target) or (written.is_absolute() and not is_inside):
        return  # it is meant for the image's own files
    if is_inside and not written.is_absolute():
        if any(
            target.is_relative_to(root / start) or (root / start).is_relative_to(target) for start in wanted
        ):
            return
        remedy = f"Add {target.relative_to(root)} to `context` and copy it too, or put the file in the link's place."
    else:
        remedy = (
            "Put the file in the link's place, or make it a relative link to something that `context` names."
        )
    raise BadInput(
        f"{named_by}: {name} in `context` is a link to {written}, which the build would not get",
        remedy=remedy,
    )
