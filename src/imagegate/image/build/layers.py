"""From a build plan to its layers, cut so that a small edit leaves the large ones as they were."""

import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from imagegate.errors import BadInput
from imagegate.image.build import self_description
from imagegate.image.build.context import EARLIEST_TIME, File
from imagegate.image.build.plan import BuildPlan
from imagegate.image.inspect.places import Place
from imagegate.image.native import caches
from imagegate.image.oci.layer import Layer
from imagegate.image.oci.tars import Member, make_layer, whiteout
from imagegate.overlay.file_types import Link, Permissions, Special

# The files of an edit that weigh this much get a layer of their own, and so does a file of this size within them.
# An engine takes longer to add a layer than to unpack that much again.
_HEAVY = 512 << 10
# An image holds 125 layers, and the base has its share.
_MOST_HEAVY = 8
# What a member costs in a tar, besides its content.
_HEADER = 512
_LAST = "overlays"
_DELETED = Member(tarfile.REGTYPE, 0o644, 0, 0, EARLIEST_TIME)


def layers_of(plan: BuildPlan) -> list[tuple[str, Layer]]:
    """Returns the layers that carry out the plan, each with what it holds, from the heaviest to the lightest."""
    folders = dict(_existing_folders(plan))
    members = _members(plan, folders)
    made = [
        (title, make_layer(_with_folders({path: members[path] for path in paths}, members, folders)))
        for title, paths in _cut(plan, members)
    ]
    # Each of these changes with any input, since it is made from them.
    return made + [("compile caches", make_layer(each)) for each in caches.cache_members(plan)]


def _existing_folders(plan: BuildPlan) -> Iterator[tuple[str, Member]]:
    paths = [*plan.surveyed.located, *plan.patched.empty_folders]
    try:
        found = plan.prepared.surveyor.folders(paths)
    except BadInput:
        # With nothing to patch, an image needs no Python.
        if paths:
            raise
        found = {}
    for path, permissions in {"/etc": Permissions(0o755, 0, 0), **found}.items():
        yield path, Member(tarfile.DIRTYPE, *permissions, EARLIEST_TIME)


def _members(plan: BuildPlan, folders: Mapping[str, Member]) -> dict[str, Member]:
    """All that differs from the prepared image. Where two steps meet one path, the later of `render` wins."""
    files = dict(_placed(plan.kernels, folders))
    deleted = {*plan.removed, *plan.removed_folders}
    files = {path: member for path, member in files.items() if path not in deleted}
    for placed in (plan.archived, dict.fromkeys(plan.empty_folders), plan.overlays):
        for path, member in _placed(placed, folders):
            files[path] = files.get(path, member) if member.sha256 == "" and not member.target else member
    if described := self_description.file_of(plan):
        files[self_description.PATH] = _member(described, 0, 0)

    def is_there_to_delete(path: str) -> bool:
        above = list(_above(path))
        is_hidden = any(f in deleted or (f in files and files[f].type != tarfile.DIRTYPE) for f in above)
        return path not in files and not is_hidden and all(folder in folders for folder in above)

    return files | {whiteout(path): _DELETED for path in deleted if is_there_to_delete(path)}


def _placed(placed: Mapping[Place, File | None], folders: Collection[str]) -> Iterator[tuple[str, Member]]:
    """The files, and then the new folders above them. None stands for an empty folder."""
    for place, file in placed.items():
        if file:
            yield place.path, _member(file, place.uid, place.gid)
    named = {place.path for place, file in placed.items() if file}
    for place, file in sorted(placed.items(), key=lambda item: item[0].path):
        for folder in [*([] if file else [place.path]), *_above(place.path)]:
            if folder in folders or folder in named:
                break
            named.add(folder)
            yield folder, Member(tarfile.DIRTYPE, 0o755, place.uid, place.gid, EARLIEST_TIME)


def _member(file: File, uid: int, gid: int) -> Member:
    if isinstance(file.content, Link):
        return Member(tarfile.SYMTYPE, 0o777, uid, gid, EARLIEST_TIME, file.content.target)
    if isinstance(file.content, Special):
        return Member(tarfile.DIRTYPE, file.mode, uid, gid, EARLIEST_TIME, sha256=file.hash)
    return Member(tarfile.REGTYPE, file.mode, uid, gid, file.mtime, "", file.size, file.hash, file.open)


def _cut(plan: BuildPlan, members: Mapping[str, Member]) -> list[tuple[str, list[str]]]:
    """A file goes with the last edit that touched it, so a patch on a package that a wheel brought is light."""
    surveyed = plan.surveyed
    makers = dict.fromkeys(surveyed.kernel_files, "kernels")
    makers |= {step.path: f"{o.name}, {step.edit.id}" for o in surveyed.overlays for step in o.steps}
    made_by = {
        real: maker
        for path, maker in makers.items()
        if path in surveyed.located
        for place in surveyed.located[path].places
        for real in (place.path, whiteout(place.path), *map(whiteout, place.bytecode))
    }
    groups: dict[str, list[str]] = defaultdict(list)
    for path, member in members.items():
        maker = made_by.get(path, _LAST)
        groups[f"{maker}, large files" if member.size >= _HEAVY else maker].append(path)
    rest = groups.pop(_LAST, [])
    weights = {title: sum(_HEADER + members[path].size for path in paths) for title, paths in groups.items()}
    heavy = sorted((title for title in groups if weights[title] >= _HEAVY), key=lambda t: (-weights[t], t))
    cut = [(title, groups.pop(title)) for title in heavy[:_MOST_HEAVY]]
    cut.append(("more large edits", [path for title in heavy[_MOST_HEAVY:] for path in groups.pop(title)]))
    cut.append((_LAST, [*rest, *(path for paths in groups.values() for path in paths)]))
    return [(title, paths) for title, paths in cut if paths]


def _with_folders(
    own: Mapping[str, Member], members: Mapping[str, Member], existing: Mapping[str, Member]
) -> dict[str, Member]:
    """Each folder as the finished image has it. An engine would make one that is not named root's, with mode 755."""
    parents = {posixpath.dirname(path) for path in own}
    above = {folder for parent in parents for folder in _above(f"{parent}/file")}
    return {folder: members.get(folder) or existing[folder] for folder in above} | dict(own)


def _above(path: str) -> Iterator[str]:
    while (path := path.rpartition("/")[0].rstrip("/")) != "":
        yield path
