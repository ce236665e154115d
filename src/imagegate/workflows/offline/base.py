"""`offline-base`: a base image made of the running Python's own files.

It runs from the offline pack, where imagegate and its libraries come by PYTHONPATH and must stay out of the image.
"""

import io
import os
import py_compile
import re
import site
import struct
import sys
import sysconfig
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from importlib import metadata
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path

from msgspec import UNSET, UnsetType
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagegate import console
from imagegate.engine.connect import connect
from imagegate.engine.store.loading import load_layers
from imagegate.errors import BadInput
from imagegate.hashing import sha256_of_file
from imagegate.host import process, storage
from imagegate.host.process import host_architecture
from imagegate.reference import Reference
from imagegate.workflows.offline.compiler import compiler_files
from imagegate.workflows.results import Result

_ALWAYS_OMITTED = ("*.a", "*/__pycache__/*", "*/libcuda.so*", "*/libnvidia-*")
_HEADERS = "*/include/*"
_SYSTEM_FILES = ("/bin/sh", "/usr/bin/env", "/etc/os-release", "/etc/ld.so.cache")
# Written anew, so that the image says nothing of this host's users.
_ACCOUNTS = {"etc/passwd": b"root:x:0:0:root:/root:/bin/sh\n", "etc/group": b"root:x:0:\n"}
# A Python under /root, as pyenv installs it, must start for a deployed user too.
_EMPTY_FOLDERS = {"tmp": 0o1777, "root": 0o755}
# An engine compresses each layer on one core, and pushes several at once.
_LAYER_BYTES, _MOST_LAYERS = 200 * 2**20, 40
_COPY_BYTES = 2**20

# A path in the image, and the file that holds its bytes.
_LayerFile = tuple[str, str]


class OfflineBase(Result):
    """The image's name, how many files it takes from the host, and its size once it is made."""

    image: str
    files: int
    bytes: int | UnsetType = UNSET


def make(
    name: str, packages: Sequence[str], without: Sequence[str], omit: Sequence[str], compiler: bool, dry: bool
) -> OfflineBase:
    """Loads an image into the engine that holds this Python, `packages`, and all that they require and link."""
    reference = Reference.parse(name)
    reference = reference.with_tag(reference.tag or "latest")
    files = _choose_files(packages, without, omit, compiler)
    if not compiler and any(path.endswith("/triton/runtime/build.py") for path in files):
        console.warn(
            "Triton needs a C compiler to launch a kernel, and the base will have none. "
            "Add --compiler, or --without=triton."
        )
    if dry:
        return OfflineBase(name, len(files))
    # Before the slow part, so that a missing engine is known at once.
    engine = connect()
    with storage.scratch_directory() as scratch, ProcessPoolExecutor() as workers:
        sources = [path for path in files if path.endswith(".py")]
        drafts = [str(scratch / f"{index}.pyc") for index in range(len(sources))]
        compiled = filter(None, workers.map(_bytecode, sources, drafts, chunksize=50))
        with console.step(f"Packing {len(files)} files"):
            parts = _split(sorted([*((path, path) for path in files), *compiled]))
            paths = [scratch / f"layer-{index}.tar" for index in range(len(parts))]
            layers = dict(zip(paths, workers.map(_write_layer, paths, parts), strict=True))
        size = sum(layer.stat().st_size for layer in layers)
        with console.step(f"Loading {len(layers)} layers into the engine"):
            settings = {"Env": _environment(files), "Cmd": ["python3"]}
            load_layers(engine, reference, layers, settings, host_architecture(), "imagegate offline-base")
    return OfflineBase(name, len(files), size)


def _import_folders() -> list[str]:
    # PYTHONPATH is imagegate's, and will not be set in the image.
    return [folder for folder in sys.path[1:] if folder not in os.environ.get("PYTHONPATH", "").split(":")]


def _environment(files: set[str]) -> list[str]:
    """The image has no .pth file and no home of this user, so it is told of the folders that those add."""
    added = [
        folder
        for folder in _import_folders()
        if folder not in site.getsitepackages()
        and any(os.path.realpath(record) in files for record in Path(folder).glob("*.dist-info/RECORD"))
    ]
    search_path = f"PATH={Path(sys.executable).parent}:/usr/bin:/bin"
    return [search_path, *([f"PYTHONPATH={':'.join(added)}"] if added else [])]


def _package_files(names: Sequence[str], without: Sequence[str]) -> Iterator[str]:
    folders = _import_folders()
    left_out, seen = set(map(canonicalize_name, without)), set()
    wanted = [(name, "", "--package") for name in names]
    while wanted:
        name, extra, named_by = wanted.pop()
        if (key := canonicalize_name(name)) in left_out or (key, extra) in seen:
            continue
        seen.add((key, extra))
        package = next(iter(metadata.distributions(name=name, path=folders)), None)
        if package is None or package.read_text("RECORD") is None:
            raise BadInput(
                f"{name} (named by {named_by}) was not installed by pip for {sys.executable}",
                remedy=f"Install it, run imagegate with another Python, or add --without={name}",
            )
        yield from (os.path.normpath(str(package.locate_file(file))) for file in package.files or [])
        for required in map(Requirement, package.requires or []):
            if required.marker is None or required.marker.evaluate({"extra": extra}):
                wanted += [(required.name, one, name) for one in ("", *required.extras)]


def _interpreter_files() -> Iterator[str]:
    yield from (sys.executable, str(Path(sys.executable).with_name("python3")), f"{sys.prefix}/pyvenv.cfg")
    for folder, subfolders, files in os.walk(sysconfig.get_path("stdlib")):
        subfolders[:] = set(subfolders) - {"site-packages", "dist-packages", "test", "__pycache__"}
        yield from (os.path.join(folder, name) for name in files)


def _linked_libraries(files: Iterable[str]) -> Iterator[str]:
    # gcc keeps programs such as cc1 in a folder of its own.
    binaries = [path for path in files if re.search(r"\.so(\.|$)|/bin/|/gcc/.*/[^./]+$", path)]
    # With the loader's defaults, as in the image.
    lines: list[str] = []
    process.run(["ldd", *binaries], env={"LD_LIBRARY_PATH": ""}, on_line=lines.append)
    yield from re.findall(r"^(?:\S+ => )?(/.*) \(0x", "\n".join(lines), re.MULTILINE)


def _with_links(path: str) -> Iterator[str]:
    """The file that `path` leads to, and every symbolic link on the way, each under its real folder."""
    reached, parts = Path("/"), Path(path).parts[1:]
    for index, part in enumerate(parts):
        reached = reached.parent if part == ".." else reached / part
        if reached.is_symlink():
            yield str(reached)
            yield from _with_links(str(reached.parent.joinpath(os.readlink(reached), *parts[index + 1 :])))
            return
    yield str(reached)


def _choose_files(
    packages: Sequence[str], without: Sequence[str], omit: Sequence[str], compiler: bool
) -> set[str]:
    omitted = (*_ALWAYS_OMITTED, *omit, *([] if compiler else [_HEADERS]))

    def kept(paths: Iterable[str]) -> list[str]:
        return [p for p in paths if os.path.isfile(p) and not any(fnmatch(p, one) for one in omitted)]

    files = kept([*_SYSTEM_FILES, *_interpreter_files(), *_package_files(packages, without)])
    files += compiler_files() if compiler else []
    return {real for path in [*files, *kept(set(_linked_libraries(files)))] for real in _with_links(path)}


def _bytecode(source: str, draft: str) -> _LayerFile | None:
    """Without it, every container would compile torch anew."""
    cached, status = cache_from_source(source), os.stat(source)
    # As PEP 552 describes it. Copying an environment often leaves its bytecode stale.
    header = MAGIC_NUMBER + struct.pack("<3I", 0, int(status.st_mtime) % 2**32, status.st_size % 2**32)
    with suppress(OSError), open(cached, "rb") as file:
        if file.read(len(header)) == header:
            return cached, cached
    mode = py_compile.PycInvalidationMode.TIMESTAMP
    return (cached, draft) if py_compile.compile(source, draft, invalidation_mode=mode, quiet=2) else None


def _split(entries: Sequence[_LayerFile]) -> list[list[_LayerFile]]:
    sizes = [os.lstat(source).st_size for _, source in entries]
    limit, filled = max(_LAYER_BYTES, 2 * sum(sizes) // _MOST_LAYERS), 0
    layers: list[list[_LayerFile]] = [[]]
    for entry, size in zip(entries, sizes, strict=True):
        if filled and filled + size > limit:
            layers.append([])
            filled = 0
        layers[-1].append(entry)
        filled += size
    return layers


def _write_layer(layer: Path, entries: Sequence[_LayerFile]) -> str:
    folders = {str(folder)[1:]: 0o755 for path, _ in entries for folder in Path(path).parents[:-1]}
    with tarfile.TarFile(layer, "w", format=tarfile.GNU_FORMAT, copybufsize=_COPY_BYTES) as archive:
        for name, mode in sorted((folders | _EMPTY_FOLDERS).items()):
            member = tarfile.TarInfo(name)
            member.type, member.mode = tarfile.DIRTYPE, mode
            archive.addfile(member)
        for name, data in _ACCOUNTS.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for path, source in entries:
            member, status = tarfile.TarInfo(path[1:]), os.lstat(source)
            member.mtime, member.mode = int(status.st_mtime), 0o755 if status.st_mode & 0o111 else 0o644
            if os.path.islink(source):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(source)
                archive.addfile(member)
            else:
                member.size = status.st_size
                with open(source, "rb") as file:
                    archive.addfile(member, file)
    return f"sha256:{sha256_of_file(layer)}"
