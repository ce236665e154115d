"""Wheels that are built from a variant's pinned sources, in a container with no network, and kept by their inputs."""

import io
import os
import shutil
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from imagegate import console
from imagegate.config.reading.checkout import refuse_lfs_pointer
from imagegate.engine import containers
from imagegate.errors import BadInput, Unavailable
from imagegate.hashing import fingerprint
from imagegate.host import storage, wheels
from imagegate.host.mask import Mask
from imagegate.image.base.opening import open_builder
from imagegate.image.build.context import EARLIEST_TIME
from imagegate.image.build.wheels.install import INSTALLER, platform_of
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.native.builder import debian_builder, has_compiler
from imagegate.image.native.source_commit import fetch_commit
from imagegate.image.native.source_inputs import SourceInputs, files_in, is_program
from imagegate.image.variant import Variant

_SCRIPT = Path(__file__).with_name("run_build.py")
# Not the container's output folder, which has a limit on its size.
_OUT = "/imagegate-build/wheel"
_LONGEST_BUILD = 24 * 3600
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx")
# PyPA's `build` with its needs, and the default backend. An entry of `build_requirements` replaces its namesake.
_TOOLS = (
    INSTALLER,
    wheels.Requirement(
        "build", "1.6.1", ("ecd351a4be9d35a9eaaba244a7687143c9c7d4aea6ac964e7e7ddab20cbcf4e7",)
    ),
    wheels.Requirement(
        "packaging", "26.4", ("81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2",)
    ),
    wheels.Requirement(
        "pyproject-hooks", "1.3.3", ("5fc53fdac9f7bd63fbcdc868fb5f90b4784d78a53a3d3388cd738b807441a20b",)
    ),
    wheels.Requirement(
        "setuptools", "84.2.1", ("ca140b45d5325a9478f880e351484f62fef15f336462e449ca0c03c873d589c2",)
    ),
    wheels.Requirement(
        "tomli", "2.5.0", ("32a7b79ac57a2e83670ce329ccf675798bc5a2094783a63676866b70503f2e2b",)
    ),
)


def build_source_wheels(variant: Variant, image: Surveyor) -> tuple[Path, ...]:
    """Returns a wheel of the cache for each of the variant's `source_wheels`, to install in the surveyor's image."""
    built, platform = [], platform_of(image)
    for source in variant.sources:
        # A builder that is named is part of the pin.
        surroundings = (
            (image.image.id, image.python, image.env) if source.settings.runs_in in (None, "base") else ()
        )
        key = fingerprint(source.pin, surroundings, image.image.architecture, _SCRIPT.read_bytes(), _TOOLS)
        home = storage.cache_dir() / "wheels" / f"source-{key}"
        with storage.lock(home, f"building {source.name}"):
            if not any(home.glob("*.whl")):
                with storage.staged_directory(home) as draft:
                    _build(variant, source, image, draft)
        (wheel,) = home.glob("*.whl")
        if platform.rank(wheel) is None:
            raise BadInput(
                f"{variant.described_in}: the source {source.name} gave {wheel.name}, "
                f"which is not for the image's Python {platform.python} on {platform.machine}",
                remedy="Set its `runs_in` to a builder with that Python.",
            )
        built.append(wheel)
    return tuple(built)


def _build(variant: Variant, source: SourceInputs, image: Surveyor, out: Path) -> None:
    settings = source.settings
    with storage.scratch_directory() as scratch:
        files = source.files
        if settings.git and settings.commit:
            local = variant.repository.root / settings.git
            fetch_commit(str(local) if local.exists() else settings.git, settings.commit, scratch)
            files = files_in(scratch)
        builder = _builder(variant, source, image, files)
        own = {canonicalize_name(each.name) for each in source.build_requirements}
        needed = [*source.build_requirements, *(tool for tool in _TOOLS if tool.name not in own)]
        inputs = {
            f"wheels/{wheel.name}": wheel.read_bytes() for wheel in wheels.fetch(needed, platform_of(builder))
        }
        inputs |= {"source.tar": _archive(files), _SCRIPT.name: _SCRIPT.read_bytes()}
    options = [f"--config-setting={key}={value}" for key, value in settings.config_settings.items()]
    argv = [builder.python, f"{containers.WORK}/{_SCRIPT.name}", _OUT, settings.subdirectory, *options]
    job = containers.Job(builder.image, argv, inputs=inputs, env={**builder.env, **settings.env}, user="0")
    engine = builder.engine
    with console.step(f"Building the wheel of {source.name}"), containers.created(engine, job) as container:
        refusal = container.start()
        if refusal or not container.wait(_LONGEST_BUILD) or (ending := container.ending()).out_of_memory:
            raise Unavailable(
                f"the build of {source.name} did not start, took a day, or was killed for memory",
                details=[refusal] if refusal else [],
                remedy="Free some memory, or limit its jobs through `env`, as with MAX_JOBS.",
            )
        if ending.status:
            raise BadInput(
                f"{variant.described_in}: the source {source.name} does not build",
                details=Mask()(ending.log).strip().splitlines()[-30:],
                remedy="The build has no network. List the packages that it needs in `build_requirements`, "
                "or name a builder that has its tools with `runs_in`.",
            )
        stream = engine.tar_stream(f"containers/{container.id}/archive", path=_OUT)
        with engine.doing("read a built wheel"), stream as archive:
            for member in archive:
                if (
                    member.isfile()
                    and member.name.endswith(".whl")
                    and (content := archive.extractfile(member))
                ):
                    with (out / PurePosixPath(member.name).name).open("wb") as file:
                        shutil.copyfileobj(content, file)


def _builder(variant: Variant, source: SourceInputs, image: Surveyor, files: Mapping[str, Path]) -> Surveyor:
    engine, named = image.engine, source.settings.runs_in
    if named and named != "base":
        return Surveyor.of(engine, open_builder(variant, named), "python3", {})
    compiles = not named and any(name.endswith(_COMPILED) for name in files)
    if compiles and not has_compiler(engine, image.image) and (debian := debian_builder(engine, image.image)):
        return Surveyor.of(engine, debian, "python3", {})
    return image


def _archive(files: Mapping[str, Path]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, path in files.items():
            entry = tarfile.TarInfo(name)
            entry.mode, entry.mtime = 0o755 if is_program(path) else 0o644, EARLIEST_TIME
            if path.is_symlink():
                entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
                archive.addfile(entry)
            else:
                refuse_lfs_pointer(f"the source's {name}", data := path.read_bytes())
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()
