"""From finished files to the Dockerfile steps that put each at its real path, with its owner and mode."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from imagegate.errors import Drift
from imagegate.hashing import fingerprint, sha256
from imagegate.host.blobs import Blob, Data, unread
from imagegate.image.build.archive import Member, archive, size_of
from imagegate.image.build.context import File
from imagegate.image.build.dockerfile import instructions
from imagegate.image.inspect.survey import Located, Place
from imagegate.overlay.contents import with_execute_bits
from imagegate.overlay.diffs.unified import NO_FILE
from imagegate.overlay.source import OverlaySource
from imagegate.overlay.stack import Patched

FOLDER = "imagegate-files"
_REMOVE = "import os, sys; [os.remove(path) for path in sys.argv[1:] if os.path.lexists(path)]"
_REMOVE_LISTED = (
    "import json, os, sys; paths = [*json.load(open(sys.argv[1])), sys.argv[1]]; "
    "[os.remove(path) for path in paths if os.path.lexists(path)]"
)
# More paths go into a file, since a command line has a limit.
_MOST_ARGUMENTS = 200
# Each COPY is a layer, and an image holds 125.
MOST_COPIES = 8
# A folder with this many bytes keeps a layer of its own, which an edit elsewhere does not push again.
_HEAVY = 16 << 20


@dataclass(frozen=True)
class Steps:
    lines: list[str]
    files: dict[str, File]


def check_targets(changes: Mapping[str, Data | None], located: Mapping[str, Located]) -> None:
    """A file for a package that the image lacks would land where nothing imports it."""
    brings_wheel = any(".dist-info/" in path for path in changes)
    problems = []
    spellings: dict[str, str] = {}
    for path, content in unread(changes).items():
        package = path.split("/")[0]
        if others := {spellings.setdefault(place.path, path) for place in located[path].places} - {path}:
            problems.append(f"{path}: is the same file as {min(others)}, so one edit would erase the other")
        elif located[path].places[0].is_directory:
            problems.append(f"{path}: is a folder in the image")
        elif content is not None and not (
            located[path].has_package or f"{package}/__init__.py" in changes or brings_wheel
        ):
            problems.append(f"{path}: the image's Python finds no package '{package}'")
    if problems:
        raise Drift(
            "files have no place in the image",
            details=problems,
            remedy="Correct the edit's `file`, or the variant's `python` and `env`. A new package needs __init__.py.",
        )


def check_removals(overlays: Iterable[OverlaySource], located: Mapping[str, Located]) -> None:
    """A file that a diff removes from a package which the image lacks would pass for one that is gone already."""
    steps = [step for overlay in overlays for step in overlay.steps]
    brought = {step.path.split("/")[0] for step in steps if step.content or (step.diff and step.diff.creates)}
    astray = [
        f"{step.path}: the image's Python finds no package '{package}'"
        for step in steps
        if step.diff
        and step.diff.patches[-1].new == NO_FILE
        and not (step.edit.optional or step.edit.may_lack)
        if (package := step.path.split("/")[0]) not in brought and not located[step.path].has_package
    ]
    if astray:
        raise Drift(
            "a diff removes files that have no place in the image",
            details=astray,
            remedy="Set the edit's `strip` to the number of folders before the package, or say `may_lack: all`.",
        )


def check_folders(folders: Mapping[str, Located]) -> None:
    """An empty folder may not take the place of a file."""
    if taken := [path for path, located in folders.items() if located.places[0].mode is not None]:
        raise Drift(
            "empty folders have no place in the image",
            details=[f"{path}: is a file in the image" for path in taken],
            remedy="Remove the folder, or put a file into it and delete the image's.",
        )


def removal(
    changes: Mapping[str, Data | None], located: Mapping[str, Located], python: str, user: str
) -> Steps:
    """Remove deleted files, and the bytecode of all changed ones, which could win over their source."""
    doomed: set[str] = set()
    for path, content in unread(changes).items():
        for place in located[path].places:
            doomed.update(place.bytecode, [place.path] if content is None else [])
    if not doomed:
        return Steps([], {})
    steps, argv = Steps([], {}), [_REMOVE, *sorted(doomed)]
    if len(doomed) > _MOST_ARGUMENTS:
        listed = json.dumps(sorted(doomed), indent=0).encode()
        name = f"removed-{sha256(listed)[:12]}.json"
        steps = Steps(
            [instructions.copy(f"{FOLDER}/{name}", f"/{name}", 0, 0)], {f"{FOLDER}/{name}": File(listed)}
        )
        argv = [_REMOVE_LISTED, f"/{name}"]
    run = instructions.exec_form("RUN", [python, "-B", "-S", "-c", *argv])
    steps.lines.extend(["USER 0:0", run, f"USER {user}"] if user else [run])
    return steps


def copies(patched: Patched, located: Mapping[str, Located], folders: Collection[Place] = ()) -> Steps:
    """One COPY for each folder and owner, and one ADD for all that would make too many, and for empty `folders`.

    Each goes into a real folder that exists, so it replaces no link (moby#41035) and resets no folder's
    owner or mode, as a tree copied onto / would.
    """
    groups: dict[tuple[str, int, int], dict[str, File]] = defaultdict(dict)
    for place, file in _files(patched, located):
        inside = posixpath.relpath(place.path, place.existing_folder)
        groups[place.existing_folder, place.uid, place.gid][inside] = file
    own_layer = list(groups)
    if len(groups) > MOST_COPIES:
        sizes = {group: sum(map(size_of, files.values())) for group, files in groups.items()}
        heaviest = sorted(groups, key=lambda group: (-sizes[group], group))[:MOST_COPIES]
        own_layer = [group for group in heaviest if sizes[group] >= _HEAVY]
    steps = Steps([], {})
    for folder, uid, gid in sorted(own_layer):
        files = groups.pop((folder, uid, gid))
        # Named by content, which still tells BuildKit of a change after git or tar has reset the times.
        source = (
            f"{FOLDER}/{fingerprint({name: (file.hash, file.mode) for name, file in files.items()})[:12]}"
        )
        steps.lines.append(instructions.copy(f"{source}/", posixpath.join(folder, ""), uid, gid))
        steps.files.update({f"{source}/{name}": file for name, file in files.items()})
    members: dict[str, Member] = {}
    for place in (place for place in folders if not place.is_directory):
        members |= _members(place.existing_folder, place.path, Member(None, place.uid, place.gid))
    for (folder, uid, gid), files in groups.items():
        for name, file in files.items():
            members |= _members(folder, posixpath.join(folder, name), Member(file, uid, gid))
    if members:
        name, tar = archive(members)
        steps.lines.append(instructions.exec_form("ADD", [f"{FOLDER}/{name}", "/"]))
        steps.files[f"{FOLDER}/{name}"] = tar
    return steps


def _files(patched: Patched, located: Mapping[str, Located]) -> Iterator[tuple[Place, File]]:
    for path, content in unread(patched.files).items():
        if content is None:
            continue
        executable = True if path in patched.executable else False if path in patched.not_executable else None
        inherited = located[patched.origins[path]].places[0].mode if path in patched.origins else None
        for place in located[path].places:
            mode = next(mode for mode in (inherited, place.mode, 0o644) if mode is not None)
            source = content.path if isinstance(content, Blob) else content
            yield place, File(source, with_execute_bits(mode, executable))


def _members(existing_folder: str, path: str, member: Member) -> Iterator[tuple[str, Member]]:
    """The member, and the new folders above it."""
    yield path, member
    while (path := posixpath.dirname(path)) != existing_folder:
        yield path, Member(None, member.uid, member.gid)
