"""From the files that a `diff` edit names to a series of patches for each path in the image."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from imagegate.config.overlay import Diff, several
from imagegate.config.reading.checkout import refuse_lfs_pointer, refuse_private_key
from imagegate.config.reading.text import decode, read_text, shown
from imagegate.errors import BadInput, suggest
from imagegate.overlay.diffs import reader
from imagegate.overlay.diffs.series import Series, added_text
from imagegate.overlay.diffs.unified import NO_FILE, FileDiff
from imagegate.overlay.paths import in_image, is_left_behind, own_file

LARGEST_DIFF = 64 << 20
COMPILED = "the image holds this source only compiled, so without it the image would have half of the change"
_ORDER = "series"
_SOURCE = re.compile(r"(^|/)(csrc/|CMakeLists\.txt$)|\.(c|cc|cpp|cxx|cu|cuh|h|hpp|hip|rs|pyx|cmake)$")


def series_by_path(edit: Diff, files: Sequence[str], folder: Path) -> dict[str, Series]:
    """Returns the patches for each file that the edit changes. `files` renames the only one, or picks some."""
    named = own_file(folder, edit.diff)
    found: dict[str, Series] = {}
    for path, strip in _listed(named, folder, edit.strip) if named.is_dir() else [(named, edit.strip)]:
        diffs = _parsed(path)
        if files and not named.is_dir() and len({diff.name for diff in diffs}) == 1 and not diffs[0].verb:
            found = dict.fromkeys(files, Series(tuple(replace(d, source=shown(path)) for d in diffs)))
            break
        kept = [diff for diff in diffs if not _is_excluded(_stripped(diff.name, diff, strip), edit)]
        for commit in _commits([_placed(diff, strip, edit.into or "", shown(path)) for diff in kept]):
            _extend(found, commit)
    for file in files:
        if file not in found:
            raise BadInput(f"{shown(named)} does not change {file}", remedy=suggest(file, found))
    chosen = {
        path: series
        for path, series in found.items()
        if (path in files if files else not is_left_behind(path))
    }
    if not chosen:
        remedy = "Narrow `exclude`." if edit.exclude else "Name a diff, or a folder of patches."
        raise BadInput(f"{shown(named)} changes no file", remedy=remedy)
    _check(chosen)
    return chosen


def is_compiled_source(path: str) -> bool:
    """Returns whether a file is one that a package's build compiles, and that its wheel usually lacks."""
    return bool(_SOURCE.search(path))


def _stripped(name: str, diff: FileDiff, strip: int | None) -> str:
    return "/".join(name.split("/")[diff.strip if strip is None else strip :])


def _is_excluded(name: str, edit: Diff) -> bool:
    """As for `git apply --exclude`, `*` also stands for `/`. A folder stands for all in it."""
    return any(
        fnmatchcase(spelling, pattern) or fnmatchcase(spelling, f"{pattern.rstrip('/')}/*")
        for pattern in several(edit.exclude)
        for spelling in (name, posixpath.join(edit.into or "", name))
    )


def _listed(series: Path, owner: Path, strip: int | None) -> Iterator[tuple[Path, int | None]]:
    """A folder's patches, in the order of quilt's `series` file, or else by name."""
    if (series / _ORDER).is_file():
        lines = [re.sub(r"(^|\s)#.*", "", line).split() for line in read_text(series / _ORDER).splitlines()]
    else:
        lines = [[path.name] for path in sorted(series.iterdir()) if not is_left_behind(path.name)]
    for name, *options in filter(None, lines):
        level = re.fullmatch(r"-p(\d)", "".join(options))
        if options and not level:
            raise BadInput(
                f"{shown(series / _ORDER)}: {name} has the options {' '.join(options)}",
                remedy="Give it none, or only -pN.",
            )
        path = own_file(owner, str((series / name).relative_to(owner)) if name[0] != "/" else name)
        yield path, int(level[1]) if level else strip


def _parsed(path: Path) -> list[FileDiff]:
    if not path.is_file() or path.stat().st_size > LARGEST_DIFF:
        raise BadInput(
            f"{shown(path)} is no file of at most {LARGEST_DIFF >> 20} MiB",
            remedy="Name a diff, and bring large files with `copy`.",
        )
    data = path.read_bytes()
    refuse_lfs_pointer(shown(path), data)
    try:
        # The files in a diff may each have another encoding, so their bytes are kept as they are.
        return reader.parse(decode(data, "surrogateescape"))
    except UnicodeDecodeError as error:
        raise BadInput(f"{shown(path)} is not {error.encoding} text", remedy="Save it as UTF-8.") from error
    except reader.Malformed as error:
        raise BadInput(
            f"{shown(path)}:{error.line}: {error.problem}",
            remedy="Make the file again with `diff -ruN`, `git diff --binary` or `git format-patch`.",
        ) from error


def _placed(diff: FileDiff, strip: int | None, into: str, source: str) -> FileDiff:
    """The same patch, with its names as paths in the image."""

    def path_of(name: str) -> str:
        if name == NO_FILE:
            return name
        path = in_image(_stripped(name, diff, strip))
        return in_image(f"{into}/{path}") if into else path

    # Unless git says so, two names are two copies of one file, as in `diff -u core.py.orig core.py`.
    old = diff.old if diff.verb or diff.old == NO_FILE else diff.name
    return replace(diff, old=path_of(old), new=path_of(diff.new), source=source)


def _commits(diffs: Sequence[FileDiff]) -> Iterator[list[FileDiff]]:
    """The patches that all start from one tree. In diffs that were joined, a file's second patch opens the next."""
    commit: dict[str, FileDiff] = {}
    for diff in diffs:
        is_next = diff.name in commit or (diff.verb == "rename" and diff.old in commit)
        if commit and (
            next(iter(commit.values())).commit != diff.commit or (is_next and not _swaps(diff, commit))
        ):
            yield list(commit.values())
            commit = {}
        commit[diff.name] = diff
    yield list(commit.values())


def _swaps(diff: FileDiff, commit: dict[str, FileDiff]) -> bool:
    """Whether a rename moves a file away from a name that another rename of the same commit takes."""
    return diff.name not in commit and commit[diff.old].verb is not None


def _extend(found: dict[str, Series], commit: Sequence[FileDiff]) -> None:
    sources = {diff.old: found.get(diff.old, Series()) for diff in commit if diff.verb}
    for diff in commit:
        if diff.verb == "rename":
            moved_away = FileDiff(diff.old, NO_FILE, (), verb=diff.verb, line=diff.line, source=diff.source)
            found[diff.old] = Series((moved_away,))
    for diff in commit:
        own = found.get(diff.name, Series())
        if not diff.verb:
            found[diff.name] = replace(own, patches=(*own.patches, diff))
            continue
        earlier = sources[diff.old]
        is_new = any(patch.old == NO_FILE for patch in earlier.patches)
        origin = earlier.origin or (None if is_new else diff.old)
        makes_room = bool(own.patches) and own.patches[-1].new == NO_FILE
        found[diff.name] = Series((*earlier.patches, diff), origin, makes_room)


def _check(chosen: dict[str, Series]) -> None:
    patches = [(path, patch) for path, series in chosen.items() for patch in series.patches]
    reasons = ((path, p, COMPILED if path.startswith("csrc/") else p.unreadable) for path, p in patches)
    if lacking := [f"{p.source}:{p.line}: {path}: {reason}" for path, p, reason in reasons if reason]:
        raise BadInput(
            "a part of the diff cannot arrive in the image",
            details=lacking,
            remedy="Bring that part in another way, or go without it: name it under the edit's `exclude`.",
        )
    for path, patch in patches:
        name = f"{patch.source}:{patch.line}: {path}"
        refuse_lfs_pointer(name, added_text(patch))
        refuse_private_key(name, added_text(patch))
