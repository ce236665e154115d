"""The copies that Python really imports have their pinned bytes and modes, no bytecode wins over them, and
what they newly import exists. The same holds as the entry point imports them.
"""

import os
import stat
import sys
from collections.abc import Iterator
from typing import Any

from imagegate.image.inspect.probes import distributions, locate
from imagegate.overlay.file_types import FOLDER
from imagegate.verify.checks.files.probes import entry_view, needs
from imagegate.verify.checks.files.probes.pinned_file import (
    bytecode_problems,
    difference,
    digest,
    is_pinned_special,
)
from imagegate.verify.probes.report import Answer, answer


def run(request: dict[str, Any]) -> Answer:
    """Returns the verdict on the files. `environments` are for the host, which judges their packages."""
    files, base = request["files"], request["base_packages"]
    problems = [f"{file['path']}: {problem}" for file in files for problem in _problems(**file)]
    # Until the files are the pinned ones, what those import says nothing about this image.
    problems = problems or needs.unmet(request["needs"])
    entry = entry_view.Seen() if problems else entry_view.judge(request)
    own = [] if base is None else [distributions.describe(sys.path, base)]
    summary = "; ".join([f"{len(files)} files have their pinned hashes", *entry.notes])
    return answer(summary, problems or entry.problems, environments=[*own, *entry.environments])


def _problems(
    path: str,
    sha256: str | None,
    before: str | None,
    locations: list[str],
    executable: bool | None = None,
    link: str | None = None,
    permissions: str | None = None,
) -> Iterator[str]:
    located = locate.locate(path)
    real = os.path.realpath(located)
    rival = locate.rival(path)
    if sha256 is None:
        leftovers = [located, *locations, *([located + "c"] if located.endswith(".py") else [])]
        if present := next(filter(os.path.lexists, leftovers), None):
            yield f"must not exist, and the image has {present}"
        return
    if rival:
        yield f"{rival} wins the import"
        return
    if link or is_pinned_special(located, sha256) or sha256 == digest(FOLDER):
        for copy in dict.fromkeys([located, *locations]):
            if not is_pinned_special(copy, sha256):
                yield f"{copy} is pinned as {f'a link to {link}' if link else 'a folder or link'}, and is not that"
            elif permissions:
                yield from _permission_problems(copy, permissions, executable)
        return
    if locations and real != locations[0]:
        yield (
            f"Python finds it at {real}, and it is pinned at {locations[0]}: "
            "another copy wins the import, or a folder has replaced a symbolic link"
        )
    for copy in dict.fromkeys([real, *locations]):
        try:
            with open(copy, "rb") as file:
                data = file.read()
        except OSError as error:
            yield f"user {os.getuid()} cannot read {copy}: {error.strerror}"
            continue
        if executable not in (None, bool(os.stat(copy).st_mode & stat.S_IXUSR)):
            yield f"{copy} is pinned as {'executable, and is not' if executable else 'not executable, and is'}"
        if permissions:
            yield from _permission_problems(copy, permissions, executable)
        if digest(data) != sha256:
            yield f"{copy} {difference(data, sha256, before)}"
        elif copy == real and located.endswith(".py"):
            yield from bytecode_problems(located, data, is_patched=sha256 != before)


def _permission_problems(path: str, pinned: str, executable: bool | None) -> Iterator[str]:
    """Where a later edit says whether the file is executable, that stands in place of the pinned bits."""
    status, (mode, owner) = os.stat(path), pinned.split()
    differing = (stat.S_IMODE(status.st_mode) ^ int(mode, 8)) & (0o7777 if executable is None else 0o7666)
    if differing or owner != f"{status.st_uid}:{status.st_gid}":
        found = f"{stat.S_IMODE(status.st_mode):o} {status.st_uid}:{status.st_gid}"
        yield f"{path} has the mode and owner {found}, and {pinned} is pinned"
