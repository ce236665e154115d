"""The caches of what a server compiles at first use, which `warm-up` writes and a build puts into the image.

They are shipped only with the very inputs that they were made from. Not every compiler notices by itself that a
source has changed: those that use ninja go by a file's time.
"""

import io
import posixpath
import re
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO

from imagegate import console
from imagegate.errors import BadInput
from imagegate.host import storage
from imagegate.image.build.context import EARLIEST_TIME, File, Steps
from imagegate.image.build.context import FOLDER as CONTEXT_FOLDER
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.plan import BuildPlan
from imagegate.image.inputs import inputs_of
from imagegate.image.labels import BuildLabels
from imagegate.image.oci.tars import Member
from imagegate.image.variant import Variant

FOLDER = "/compile-caches"
_FOLDERS = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "VLLM_CACHE_ROOT": "vllm",
    "CUDA_CACHE_PATH": "driver",
}


def archive_path(variant: Variant, device: str, stage: str) -> Path:
    """Returns the file for what a stage compiled on a device, as its evidence describes it."""
    model = re.sub(r"[^a-z0-9]+", "-", device.partition(" on ")[0].lower()).strip("-")
    return variant.repository.root / "caches" / variant.name / f"{stage}.{model}{_ending(variant)}"


def shipped(variant: Variant) -> dict[str, File]:
    """Returns the archives that go into the variant's image, by their paths in the repository."""
    names = () if variant.cold else variant.repository.cache_archives(variant.name, variant.config)
    ending = _ending(variant) if names else ""
    return {name: File(variant.repository.root / name) for name in names if name.endswith(ending)}


def outdated(variant: Variant) -> list[str]:
    """Returns the archives that were made from other inputs, by their paths in the repository."""
    current = shipped(variant)
    return [
        name
        for name in variant.repository.cache_archives(variant.name, variant.config)
        if name not in current
    ]


def _ending(variant: Variant) -> str:
    inputs = inputs_of(variant)
    others = {name: digest for name, digest in inputs.context.items() if not name.startswith("caches/")}
    return f".{replace(inputs, context=others).hash[:12]}.tar"


def cache_variables(plan: BuildPlan) -> dict[str, str]:
    """Returns the variables that point each compiler at its cache. The base's own give way, and the variant's stand."""
    own = plan.prepared.variant.config.env
    return {name: f"{FOLDER}/{to}" for name, to in _FOLDERS.items() if name not in own and _has_caches(plan)}


def cache_steps(plan: BuildPlan) -> Steps:
    """Returns the lines that set those variables, and unpack the archives there."""
    if not _has_caches(plan):
        return Steps([], {})
    files = {f"{CONTEXT_FOLDER}/caches-{file.hash[:12]}.tar": file for file in _archives(plan).values()}
    unpack = instructions.exec_form("ADD", [*files, f"{FOLDER}/"])
    return Steps([*instructions.env(cache_variables(plan)), unpack], files)


def cache_members(plan: BuildPlan) -> Iterator[dict[str, Member]]:
    """Yields the members of the one layer that does the same, if the image has caches. Files keep their times."""
    if not _has_caches(plan):
        return
    members = {FOLDER: Member(tarfile.DIRTYPE, 0o755, 0, 0, EARLIEST_TIME)}
    for name, file in _archives(plan).items():
        try:
            with file.open() as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
                members |= {_inside(name, entry.name): _member(name, file, entry) for entry in archive}
        except tarfile.TarError as error:
            raise _damaged(name, str(error)) from error
    folders = {"/", *(path for path, member in members.items() if member.type == tarfile.DIRTYPE)}
    if loose := [path for path in members if posixpath.dirname(path) not in folders]:
        raise _damaged(f"caches/{plan.prepared.variant.name}", f"{loose[0]} lies in no folder")
    yield members


def _member(name: str, file: File, entry: tarfile.TarInfo) -> Member:
    def content() -> IO[bytes]:
        with file.open() as stream:
            stream.seek(entry.offset_data)
            return io.BytesIO(stream.read(entry.size))

    target = _inside(name, entry.linkname).lstrip("/") if entry.islnk() else entry.linkname
    fields = (entry.type, entry.mode, entry.uid, entry.gid, int(entry.mtime), target, entry.size)
    return Member(*fields, sha256=file.hash, open=content if entry.isfile() else None)


def _inside(name: str, member: str) -> str:
    if ".." in PurePosixPath(member).parts or "/.wh." in f"/{member}":
        raise _damaged(name, f"it names {member}")
    return posixpath.normpath(f"{FOLDER}/{member}")


def _damaged(name: str, cause: str) -> BadInput:
    return BadInput(
        f"{name} is not as `warm-up` writes it: {cause}", remedy="Delete it, and run `invoke warm-up`."
    )


def _has_caches(plan: BuildPlan) -> bool:
    """A control, or the image that a script runs in, has other code than the caches were made from."""
    return plan.prepared.variant.config.compile_caches and bool(BuildLabels.read(plan.labels).inputs)


def _archives(plan: BuildPlan) -> dict[str, File]:
    variant = plan.prepared.variant
    if not (archives := shipped(variant)) and not variant.cold:
        state = "were made from other inputs" if outdated(variant) else "are not there yet"
        console.warn(f"the compile caches of {variant.name} {state}. Run: invoke warm-up {variant.flags}")
    return {"": _empty_folders(), **archives}


def _empty_folders() -> File:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for folder in _FOLDERS.values():
            entry = tarfile.TarInfo(folder)
            entry.type, entry.mode, entry.mtime = tarfile.DIRTYPE, 0o777, EARLIEST_TIME
            archive.addfile(entry)
    return File(packed.getvalue())


def write_archive(source: tarfile.TarFile, path: Path) -> Mapping[str, int]:
    """Writes a container's archive of FOLDER to `path`, and returns the number of files of each cache that has any.

    Any user may read and write all of it, since compilers take locks in their caches even for a hit.
    """
    counts: dict[str, int] = {}
    with storage.draft_for(path) as draft:
        with tarfile.open(draft, "w") as archive:
            for member in source:
                parts = PurePosixPath(member.name).parts[1:]
                if not parts or not (member.isfile() or member.isdir() or member.issym() or member.islnk()):
                    continue
                entry = tarfile.TarInfo("/".join(parts))
                entry.type, entry.size, entry.mtime = member.type, member.size, member.mtime
                entry.mode = 0o777 if member.isdir() or member.mode & 0o100 else 0o666
                entry.linkname = member.linkname.partition("/")[2] if member.islnk() else member.linkname
                archive.addfile(entry, source.extractfile(member) if member.isfile() else None)
                if member.isfile():
                    counts[parts[0]] = counts.get(parts[0], 0) + 1
        draft.replace(path)
    return counts
