"""What this machine has of all that a release needs, and the fix for each lack. Starts and changes nothing."""

import contextlib
import glob
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from imagegate import console
from imagegate.attest import keys
from imagegate.channels.session import RegistrySession
from imagegate.config.repository import Repository
from imagegate.config.variant import RecipeBase, VariantConfig
from imagegate.engine import builder
from imagegate.engine.client import Engine
from imagegate.engine.connect import find_running
from imagegate.errors import ImagegateError
from imagegate.host import process, storage
from imagegate.image.base import debian
from imagegate.image.variant import Variant
from imagegate.kernels.compilers.host import installed
from imagegate.kernels.plan import load_plans
from imagegate.registry import embedded
from imagegate.verify.definition import definitions
from imagegate.verify.devices import NVIDIA

# The cpu variant's layers, its wheels, and their copy in the embedded registry.
_ROOM_NEEDED = 5_000_000_000
# Debian 13 packages the client and its builder apart from the engine.
CLIENT_PACKAGES = ("docker-cli", "docker-buildx")


@dataclass(frozen=True)
class Check:
    name: str
    # A `note` limits what can be done here, and stops no release that does not need it.
    result: Literal["ok", "note", "problem"]
    detail: str
    fix: str = ""
    # The Debian packages that `--fix` installs for it.
    packages: tuple[str, ...] = ()


def examine(repository: Repository | None) -> list[Check]:
    """Outside a release repository, only what every repository needs is looked at."""
    engine = None
    # The check of the engine reports this, and the others go on without one.
    with contextlib.suppress(ImagegateError):
        engine = find_running()
    checks = [_guarded("engine", _engine), _guarded("builder", _builder, engine), _disk(engine)]
    if repository is None:
        return [*checks, _embedded_registry()]
    variants = {}
    for name in repository.variant_names():
        checks.append(_guarded(f"variant {name}", _variant, repository, name))
        if checks[-1].result != "problem":
            variants[name] = repository.variant(name)
    places = (p for each in variants.values() for p in (each.runs_on, *(s.runs_on for s in each.stages)))
    checks += [_remote_engine(place) for place in dict.fromkeys(places) if place]
    if any(isinstance(variant.base, RecipeBase) or variant.stand_in for variant in variants.values()):
        checks.append(_recipes())
    if any(variant.kernels for variant in variants.values()):
        checks.append(_guarded("compiler", _compiler, repository, variants))
    checks += _gpus(variants)
    if variants:
        checks.append(_guarded("registry", _registries, repository, next(iter(variants))))
        checks.append(_guarded("key", _key, repository, next(iter(variants))))
    return checks


def _guarded(name: str, check: Callable[..., Check], *arguments: object) -> Check:
    try:
        return check(*arguments)
    except ImagegateError as error:
        return Check(name, "problem", "; ".join([error.problem, *error.details[:1]])[:300], error.remedy)


def _missing(name: str, detail: str, *packages: str) -> Check:
    return Check(
        name, "problem", detail, f"imagegate doctor --fix, which installs {', '.join(packages)}", packages
    )


def _described(engine: Engine) -> str:
    return f"{'Podman' if engine.is_podman else 'Docker'} {engine.version['Version']} at {engine.host}"


def _remote_engine(runs_on: str) -> Check:
    try:
        engine = find_running(runs_on)
        assert engine
        return Check(f"engine {runs_on}", "ok", _described(engine))
    except ImagegateError as error:
        return Check(f"engine {runs_on}", "note", error.problem, error.remedy)


def _engine() -> Check:
    if engine := find_running():
        return Check("engine", "ok", _described(engine))
    if os.geteuid() != 0:
        return Check(
            "engine", "problem", "none answers", "Start Docker or Podman, or run as root for a private one."
        )
    if process.find_program("dockerd") is None:
        return _missing("engine", "none answers, and dockerd is not installed", "docker.io")
    return Check("engine", "ok", "none runs; a private one starts when it is needed")


def _builder(engine: Engine | None) -> Check:
    if engine and engine.is_podman:
        return Check("builder", "ok", process.require_program("podman", "podman"))
    try:
        return Check("builder", "ok", f"BuildKit through {builder.find_client().program}")
    except ImagegateError as error:
        # An engine of the user's may come from Docker's own packages, with which Debian's conflict.
        if engine and not engine.private:
            raise
        return _missing("builder", error.problem, "docker.io")


def _disk(engine: Engine | None) -> Check:
    folders = [storage.state_dir(), storage.cache_dir()]
    if engine and engine.host.startswith("unix://"):
        folders.append(Path("/", engine.info.get("DockerRootDir", "")))
    existing = [next(filter(os.path.exists, (folder, *folder.parents))) for folder in folders]
    free, folder = min((shutil.disk_usage(folder).free, folder) for folder in existing)
    detail = f"{console.size(free)} free at {folder}"
    if free >= _ROOM_NEEDED:
        return Check("disk", "ok", detail)
    return Check("disk", "note", detail, "Run `imagegate clean`, or move IMAGEGATE_HOME and IMAGEGATE_CACHE.")


def _variant(repository: Repository, name: str) -> Check:
    repository.variant(name)
    try:
        variant = Variant.load(repository, name)
    except ImagegateError as error:
        if error.kind != "drift":
            raise
        return Check(f"variant {name}", "note", error.problem, error.remedy.removeprefix("Run: "))
    pinned = f"{variant.pins.base}{' (the stand-in)' if variant.pins.base.stand_in else ''}"
    return Check(f"variant {name}", "ok", f"{len(definitions(variant))} stages, on {pinned}")


def _recipes() -> Check:
    if not debian.can_bootstrap() or os.environ.get("IMAGEGATE_DEBIAN_IMAGE"):
        return Check("recipes", "ok", "start from Debian's image, which the engine pulls")
    if process.find_program("mmdebstrap") is None:
        return _missing("recipes", "mmdebstrap is not installed", "mmdebstrap", "debian-archive-keyring")
    return Check("recipes", "ok", "start from this host's apt mirror")


def _compiler(repository: Repository, variants: dict[str, VariantConfig]) -> Check:
    rehearsed = {name for name in variants if (pins := repository.pins_if_any(name)) and pins.base.stand_in}
    toolchains = {
        plan.toolchain_name: plan.toolchain
        for name, variant in variants.items()
        for plan in load_plans(repository, variant, name in rehearsed)
    }
    on_host = {name: toolchain for name, toolchain in toolchains.items() if toolchain.runs_in == "host"}
    if on_host and process.find_program("g++") is None:
        return _missing("compiler", "g++, which nvcc needs, is not installed", "g++")
    states = []
    for name, toolchain in toolchains.items():
        programs = installed(toolchain.compiler)
        fitting = (path for path in programs if toolchain.version in process.run([path, "--version"]).output)
        if name not in on_host:
            states.append(f"{name} runs in a container")
        elif program := next(fitting, None):
            states.append(f"{name} is {program}")
        elif toolchain.wheels:
            states.append(f"{name} comes from its pinned wheels")
        else:
            detail = f"{toolchain.compiler} {toolchain.version} is not installed"
            return Check(
                "compiler", "problem", detail, f"Install it, or change kernels/toolchains/{name}.yaml."
            )
    return Check("compiler", "ok", "; ".join(states))


def _gpus(variants: dict[str, VariantConfig]) -> Iterator[Check]:
    for name, variant in variants.items():
        if not any(stage.needs and not (stage.runs_on or variant.runs_on) for stage in variant.stages):
            continue
        patterns = [
            file.replace("{index}", "[0-9]*")
            for file in (variant.device or NVIDIA).files
            if "{index}" in file
        ]
        if found := [file for pattern in patterns for file in sorted(glob.glob(pattern))]:
            yield Check(f"gpu for {name}", "ok", ", ".join(found))
        else:
            fix = "Push the image, and run `verify --image=REF` on a GPU host, or set `runs_on`."
            yield Check(
                f"gpu for {name}", "note", "this machine has none, so its GPU stages are not run", fix
            )


def _embedded_registry() -> Check:
    if process.find_program(embedded.PROGRAM):
        return Check("registry", "ok", "the embedded one, on loopback")
    if debian.can_bootstrap():
        return _missing("registry", f"{embedded.PROGRAM} is not installed", "docker-registry")
    return Check("registry", "ok", "the embedded one, from the `registry` image, which the engine pulls")


def _registries(repository: Repository, variant: str) -> Check:
    site = RegistrySession(repository, variant)
    reached = []
    for place in site.places:
        if registry := site.registry(place):
            site.store(place).client.ping()
            reached.append(f"{registry} answers")
        elif (own := _embedded_registry()).result == "ok":
            reached.append(own.detail)
        else:
            return own
    return Check("registry", "ok", "; ".join(reached))


def _key(repository: Repository, variant: str) -> Check:
    site = RegistrySession(repository, variant)
    keyring, signer = site.keyring(None), keys.configured_signer()
    if signer:
        site.trusted_signer(None)
        return Check("key", "ok", f"{keys.KEY_VARIABLE} is the trusted key {keyring[signer.id].name}")
    if all(site.can_sign(place) for place in site.places):
        return Check("key", "ok", "a local one, which only the embedded registry trusts")
    detail = f"{keys.KEY_VARIABLE} is not set, so this machine cannot push or promote"
    return Check("key", "note", detail, f"Set it to your private key's file. To make one: {keys.KEYGEN}")
