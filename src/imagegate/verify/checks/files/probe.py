"""The copies that Python really imports have their pinned bytes and modes, no bytecode wins over them, and
what they newly import exists. The same holds as the entry point imports them.
"""

import os
import stat
import sys
from collections.abc import Iterator
from typing import Any

from imagegate.image.inspect.probes import distributions, locate
from imagegate.verify.checks.files.probes import entry_view, needs
from imagegate.verify.checks.files.probes.pinned_file import bytecode_problems, difference, digest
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
    path: str, sha256: str | None, before: str | None, locations: list[str], executable: bool | None = None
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
        if digest(data) != sha256:
            yield f"{copy} {difference(data, sha256, before)}"
        elif copy == real and located.endswith(".py"):
            yield from bytecode_problems(located, data, is_patched=sha256 != before)
