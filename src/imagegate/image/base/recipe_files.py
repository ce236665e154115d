"""The files of a recipe's folder, which its setup script sees as /recipe."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath

from imagegate.config.reading.checkout import is_litter
from imagegate.config.reading.text import shown
from imagegate.errors import BadInput
from imagegate.image.build.context import EMPTY_FOLDER, File
from imagegate.image.build.context_files import check_file, is_executable

# What git, Python's tools and editors keep for themselves.
_TOOLS = re.compile(
    r"\.git(ignore|attributes|keep|modules)?|__pycache__|\.\w+_cache|\.(venv|nox|tox|idea|vscode|editorconfig)"
    r"|\.ipynb_checkpoints|\..*\.sw[a-p]|\.#.*"
)


def recipe_files(folder: Path, read_already: Collection[str | None]) -> dict[str, File]:
    """Returns every file and empty folder in `folder`, with links followed, less those named in `read_already`."""
    return {name: file for name, file in _walk(folder, PurePath(), ()) if name not in read_already}


def _walk(folder: Path, name: PurePath, above: tuple[Path, ...]) -> Iterator[tuple[str, File]]:
    path = folder / name
    if not path.is_dir():
        check_file(path)
        yield name.as_posix(), File(path.read_bytes(), 0o755 if is_executable(path.stat().st_mode) else 0o644)
        return
    if path.resolve() in above:
        raise BadInput(f"{shown(path)} is a link to a folder that holds it", remedy="Remove the link.")
    entries = sorted(entry.name for entry in path.iterdir())
    kept = [entry for entry in entries if not (_TOOLS.fullmatch(entry) or is_litter(PurePath(entry)))]
    if not kept and entries != ["__pycache__"]:
        yield (name / EMPTY_FOLDER).as_posix(), File(b"")
    for entry in kept:
        yield from _walk(folder, name / entry, (*above, path.resolve()))
