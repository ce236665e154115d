"""The torch and Python of a variant's image, with their headers, even where the image leaves those out."""

import io
import sys
import zipfile
from collections.abc import Iterator

import msgspec

from imagegate import console
from imagegate.engine.containers import OUTPUT, Job
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint
from imagegate.host import process, storage, wheels
from imagegate.image.base.recipes import RecipeSource, load_recipe
from imagegate.image.build.wheels.install import platform_of
from imagegate.image.inspect.probing import probe_files, run_probe
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.native.builder import debian_builder
from imagegate.image.variant import Variant
from imagegate.kernels.torch.installation import Torch

_PROBE = f"{__package__}.probes.torch_headers"
_IN_WHEEL = "torch/include/"


class _Answer(msgspec.Struct, frozen=True):
    torch: Torch | None
    python: str
    has_python_headers: bool
    has_torch_headers: bool


def find_torch(variant: Variant, surveyor: Surveyor) -> Torch:
    """Returns the torch of the surveyor's image. Raises BadInput if it has none, or if no headers can be had."""
    key = fingerprint(surveyor.subject.summary.id, surveyor.python, surveyor.env, probe_files(_PROBE))
    path = storage.cache_dir() / "kernels" / f"torch-{key}"
    with storage.lock(path, "reading torch's headers"):
        if (torch := storage.read_checked(path, Torch)) is None:
            with console.step(f"Reading the headers of torch and Python in {surveyor.image.short_id}"):
                torch = _with_headers(variant, surveyor)
            storage.write_checked(path, torch)
    return torch


def _with_headers(variant: Variant, surveyor: Surveyor) -> Torch:
    found, own = _ask(surveyor)
    if found.torch is None:
        raise BadInput(
            f"{variant.described_in}: a kernel has `binding: torch`, and the image's Python finds no torch",
            remedy="Install it through the base, the template or `requirements`, or correct `python`.",
        )
    torch = found.torch
    of_torch = own if found.has_torch_headers else _from_pinned_wheel(variant, surveyor, torch.version)
    of_python = own if found.has_python_headers else _from_debian(surveyor, torch.python)
    if of_torch and of_python:
        return msgspec.structs.replace(torch, headers=tuple(dict.fromkeys([of_torch, of_python, own])))
    # A base that `offline-base` made has no headers, and is a copy of this very Python.
    here, of_host = _ask_host()
    if not of_torch and not (
        here and here.torch and here.torch.label == torch.label and here.has_torch_headers
    ):
        raise BadInput(
            f"{variant.described_in}: the image's torch {torch.version} has no torch/include/, "
            "and neither a recipe nor this host has that torch",
            remedy="Use a base that keeps that folder, or install torch again through `requirements`.",
        )
    if not of_python and not (here and here.python == torch.python and here.has_python_headers):
        raise BadInput(
            f"{variant.described_in}: the image's Python ({torch.python}) has no Python.h",
            remedy="Install its headers in the template, such as with `apt-get install libpython3-dev`, "
            "which brings no compiler.",
        )
    return msgspec.structs.replace(torch, headers=tuple(filter(None, [of_host, of_torch, of_python, own])))


def _ask_host() -> tuple[_Answer | None, bytes]:
    """In a process of its own, since torch stays out of this one."""
    with storage.scratch_directory() as folder:
        request = {"zip": str(folder / "headers.zip")}
        for name, data in {**probe_files(_PROBE), "request.json": msgspec.json.encode(request)}.items():
            storage.write_atomically(folder / name, data)
        (folder / "out").mkdir()
        if process.run([sys.executable, "launch.py", _PROBE], cwd=folder).status:
            return None, b""
        answer = msgspec.json.decode((folder / "out/answer.json").read_bytes(), type=_Answer)
        return answer, (folder / "headers.zip").read_bytes()


def _ask(surveyor: Surveyor) -> tuple[_Answer, bytes]:
    job, request = Job(surveyor.image, None, env=surveyor.env), {"zip": f"{OUTPUT}/headers.zip"}
    run = run_probe(surveyor.engine, job, surveyor.python, _PROBE, request)
    if not run.answered:
        raise BadInput(
            f"the image {surveyor.image.short_id} cannot import torch, so no extension can be built for it",
            details=run.finished.log.splitlines()[-10:],
            remedy="Correct the variant's `python` or `env`.",
        )
    return msgspec.convert(run.answer, _Answer), run.finished.outputs["headers.zip"]


def _from_pinned_wheel(variant: Variant, surveyor: Surveyor, version: str) -> bytes | None:
    """A recipe may `omit` the headers, and pins the wheel that has them."""
    name = variant.pins.base.recipe
    for recipe in _lineage(load_recipe(variant.repository, name) if name else None):
        pinned = [
            each
            for each in recipe.requirements
            if each.name == "torch" and each.version in (version, version.partition("+")[0])
        ]
        for wheel in wheels.fetch(pinned, platform_of(surveyor), recipe.recipe.fallback_index):
            packed = io.BytesIO()
            with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(packed, "w") as archive:
                for member in source.infolist():
                    if member.filename.startswith(_IN_WHEEL) and not member.is_dir():
                        entry = zipfile.ZipInfo("torch/" + member.filename.removeprefix(_IN_WHEEL))
                        archive.writestr(entry, source.read(member), zipfile.ZIP_DEFLATED, 1)
            return packed.getvalue()
    return None


def _lineage(recipe: RecipeSource | None) -> Iterator[RecipeSource]:
    while recipe:
        yield recipe
        recipe = recipe.parent


def _from_debian(surveyor: Surveyor, python: str) -> bytes | None:
    """Debian keeps Python's headers in a package of their own, which images that only serve leave out."""
    if builder := debian_builder(surveyor.engine, surveyor.image):
        found, headers = _ask(Surveyor.of(surveyor.engine, builder, "python3", {}))
        if found.python == python:
            return headers
    return None
