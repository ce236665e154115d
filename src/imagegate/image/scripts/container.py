"""One run of a script in a container, and the files that it changed there."""

import codecs
import json
import posixpath
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from imagegate import console
from imagegate.config.overlay import Run
from imagegate.config.reading.checkout import is_litter
from imagegate.engine import changes, containers
from imagegate.engine.client import Engine
from imagegate.errors import BadInput, Drift, Unavailable
from imagegate.host import blobs, storage
from imagegate.host.blobs import Data, hash_of
from imagegate.image.build.context import File
from imagegate.image.inspect.probing import probe_files
from imagegate.image.inspect.survey import Surveyor
from imagegate.overlay.contents import MOST_BYTES, MOST_FILES, refuse_unfit
from imagegate.overlay.file_types import FOLDER, Link, Permissions, Special
from imagegate.overlay.paths import in_image
from imagegate.overlay.source import DEFINITION, OverlaySource

_PROBE = "imagegate.image.scripts.probes.watch"
_WORKING_FOLDER = f"{containers.WORK}/overlay"
_LINES_SHOWN = 15
_CACHE = re.compile(
    r"^/(run|var/(tmp|log|cache))(/|$)"
    r"|^/(root|home/[^/]+)/\.(cache|nv|triton)(/|$)"
    r"|/\.(git|(mypy|pytest|ruff)_cache)(/|$)"
    r"|\.(cpython|pypy)-?\d+(\.opt-\d)?\.pyc$"
)
_IN_THE_TEMPLATE = "Do that in the `setup` block of the variant's template."


class Watched(msgspec.Struct):
    """How a script ended."""

    status: int
    # The end of its standard error.
    errors: str
    # Each path, the same as Python imports it, and whether it existed before and after.
    touched: list[tuple[str, str, bool, bool]] = []


@dataclass(frozen=True)
class Entry:
    """A file, link or folder of a container."""

    data: Data
    permissions: Permissions


@dataclass(frozen=True)
class PathChange:
    """What a script made of one real path. `name` is that path as Python imports it, or else the path."""

    name: str
    before: str | None
    after: Entry | None


def working_files(source: OverlaySource) -> dict[str, File]:
    """Returns what a script's working folder holds, with the modes that git keeps."""
    assert source.script_files
    named = {posixpath.normpath(word) for script in source.scripts for word in script.argv}
    files = {folder: File(FOLDER, 0o755) for folder in source.script_files.empty_folders}
    for name, content in source.script_files.files.items():
        data = content.data
        if data is None or content.is_litter or name == DEFINITION:
            continue
        # No shell reads a script as a checkout on Windows leaves it.
        is_script = name.endswith(".sh") or (name in named and isinstance(data, bytes) and b"#!" in data[:5])
        if is_script and isinstance(data, bytes) and data.count(b"\n") in (data.count(b"\r\n"), 0):
            data = data.replace(b"\r\n", b"\n")
        if is_script and isinstance(data, bytes):
            data = data.removeprefix(codecs.BOM_UTF8)
        files[name] = File.of(data, 0o755 if content.executable else 0o644)
    return files


def run_script(
    surveyor: Surveyor, script: Run, files: Mapping[str, File]
) -> tuple[dict[str, PathChange], list[str]]:
    """Returns what the script changes in the surveyor's image, by real path, and what to tell of the run.

    Raises Drift if the script fails, and BadInput for a change that cannot go into an image.
    """
    engine, request = surveyor.engine, {"argv": script.argv, "folder": _WORKING_FOLDER}
    job = containers.Job(
        surveyor.image,
        [surveyor.python, "-B", "-u", f"{containers.WORK}/launch.py", _PROBE],
        inputs={**probe_files(_PROBE), "request.json": msgspec.json.encode(request)},
        env=surveyor.env,
        user="0:0",
    )
    with containers.created(engine, job) as container, changes.untouched(engine, surveyor.image) as reference:
        with storage.scratch_directory() as scratch, _packed(files, scratch / "folder.tar") as archive:
            changes.put(engine, container.id, archive)
        watched = _watch(container, script, surveyor.python)
        sources = {path for path, _, _, exists in watched.touched if exists}
        touched = [each for each in watched.touched if not _is_left_out(each[0], sources)]
        if len(touched) > MOST_FILES:
            raise BadInput(f"it changes more than {MOST_FILES:,} files", remedy=_IN_THE_TEMPLATE)
        names = {in_image(path): name for path, name, _, _ in touched}
        after = read_entries(engine, container.id, (path for path, _, _, exists in touched if exists))
        before = read_entries(engine, reference, (path for path, _, existed, _ in touched if existed))
    if unread := [p for p, _, *was in touched if was != [p in before, p in after]]:
        raise Unavailable(f"the engine did not hand over {unread[0]}", remedy="Run the command again.")
    changed = [path for path in names if before.get(path) != after.get(path)]
    _check({path: after[path] for path in changed if path in after}, before)
    notes = [f"says: {line}" for line in watched.errors.splitlines()[-_LINES_SHOWN:]]
    if caches := sorted(
        {found[0] for path in sources if (found := re.match(rf".*?(?:{_CACHE.pattern})", path))}
    ):
        notes.append(f"wrote caches or logs, which are left out: {', '.join(caches[:5])}")
    hashes = {path: hash_of(entry.data) for path, entry in before.items()}
    return {path: PathChange(names[path], hashes.get(path), after.get(path)) for path in changed}, notes


def read_entries(engine: Engine, container: str, paths: Iterable[str]) -> dict[str, Entry]:
    """Returns what stands at each of these paths. Files go into the cache, so memory stays flat."""
    found, size = {}, 0
    for path, header, stream in changes.entries(engine, container, paths):
        if (size := size + header.size) > MOST_BYTES:
            raise BadInput(
                f"the changed files are past the limit of {MOST_BYTES >> 30} GiB", remedy=_IN_THE_TEMPLATE
            )
        if not (stream or header.issym() or header.isdir()):
            raise BadInput(f"{path} is a pipe or a device, which no overlay holds", remedy=_IN_THE_TEMPLATE)
        if "SCHILY.xattr.security.capability" in header.pax_headers:
            raise BadInput(f"{path} has capabilities, which no overlay holds", remedy=_IN_THE_TEMPLATE)
        data = _kept(stream) if stream else Link.to(header.linkname) if header.issym() else FOLDER
        found[path] = Entry(data, Permissions(header.mode & 0o7777, header.uid, header.gid))
    return found


def _kept(stream: IO[bytes]) -> blobs.Blob:
    with blobs.draft() as draft:
        with draft.open("wb") as file:
            shutil.copyfileobj(stream, file)
        return blobs.keep(draft)


def _packed(files: Mapping[str, File], path: Path) -> IO[bytes]:
    with tarfile.open(path, "w") as archive:
        for name, file in {".": File(FOLDER, 0o755), **files}.items():
            entry = tarfile.TarInfo(posixpath.normpath(f"{_WORKING_FOLDER[1:]}/{name}"))
            entry.mode, entry.mtime = file.mode, file.mtime
            entry.type, entry.size = (
                (tarfile.DIRTYPE, 0) if file.content is FOLDER else (tarfile.REGTYPE, file.size)
            )
            with file.open() as stream:
                archive.addfile(entry, stream)
    return path.open("rb")


def _watch(container: containers.Container, script: Run, python: str) -> Watched:
    refusal = container.start()
    if not refusal and not container.wait(script.timeout):
        raise Unavailable(
            f"it did not end within {script.timeout:g} seconds",
            details=container.log().splitlines()[-_LINES_SHOWN:],
            remedy="It has no network and no input to wait for. If it needs longer, give the edit a `timeout`.",
        )
    ending = container.ending()
    if ending.out_of_memory:
        raise Unavailable("it was killed for memory", remedy="Give the engine more memory.")
    log = (refusal or ending.log).splitlines()[-_LINES_SHOWN:]
    if refusal or (answer := container.outputs().get("answer.json")) is None:
        raise BadInput(
            f"the image cannot run `{python}`, which watches it",
            details=log,
            remedy="Set `python:` in the variant's image.yaml to the image's Python, 3.10 or later.",
        )
    watched = msgspec.convert(json.loads(answer), Watched)
    if watched.status:
        said = [*log, *watched.errors.splitlines()][-_LINES_SHOWN:]
        raise Drift(f"exited with status {watched.status}", details=list(map(console.printable, said)))
    return watched


def _is_left_out(path: str, present: set[str]) -> bool:
    is_bytecode = path.endswith(".pyc") and path[:-1] in present
    return is_bytecode or bool(_CACHE.search(path)) or is_litter(PurePosixPath(path))


def _check(changed: Mapping[str, Entry], before: Mapping[str, Entry]) -> None:
    for path, entry in changed.items():
        old = before[path].data if path in before else None
        if not isinstance(entry.data, Special) and entry.data != old:
            refuse_unfit(path, entry.data)
        if isinstance(old, Link) and entry.data is FOLDER:
            raise BadInput(f"it turns the link {path} into a folder", remedy=_IN_THE_TEMPLATE)
    if problems := list(_half_done(changed, before)):
        raise Drift("leaves its work half done", details=problems[:_LINES_SHOWN])


def _half_done(changed: Mapping[str, Entry], before: Mapping[str, Entry]) -> Iterator[str]:
    for path, entry in changed.items():
        if path.endswith(".rej") and path not in before:
            yield f"{path}: holds hunks that `patch` could not apply"
        if isinstance(entry.data, Link) and entry.data.target.startswith(f"{containers.WORK}/"):
            yield f"{path}: is a link into the overlay's folder, which the image lacks: copy the file instead"
