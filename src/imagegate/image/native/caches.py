"""The caches of what a server compiles at first use, which `warm-up` writes and a build puts into the image.

They are shipped only with the very inputs that they were made from. Not every compiler notices by itself that a
source has changed: those that use ninja go by a file's time.
"""

import io
import re
import tarfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from imagegate import console
from imagegate.host import storage
from imagegate.image.build.context import EARLIEST_TIME, File, Steps
from imagegate.image.build.context import FOLDER as CONTEXT_FOLDER
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.plan import BuildPlan
from imagegate.image.inputs import inputs_of
from imagegate.image.labels import BuildLabels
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


def cache_steps(plan: BuildPlan) -> Steps:
    """Returns the lines that point each compiler at its cache, and unpack the archives there."""
    variant = plan.prepared.variant
    # A control, or the image that a script runs in, has other code than the caches were made from.
    if not variant.config.compile_caches or not BuildLabels.read(plan.labels).inputs:
        return Steps([], {})
    archives = shipped(variant)
    if not archives and not variant.cold:
        state = "were made from other inputs" if outdated(variant) else "are not there yet"
        console.warn(f"the compile caches of {variant.name} {state}. Run: invoke warm-up {variant.flags}")
    # The base's own setting gives way, and the variant's stands.
    env = {name: f"{FOLDER}/{folder}" for name, folder in _FOLDERS.items() if name not in variant.config.env}
    files = {f"{CONTEXT_FOLDER}/caches-{f.hash[:12]}.tar": f for f in (_empty_folders(), *archives.values())}
    return Steps([*instructions.env(env), instructions.exec_form("ADD", [*files, f"{FOLDER}/"])], files)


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
