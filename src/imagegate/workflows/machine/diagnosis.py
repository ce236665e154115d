"""`doctor`: what this machine has of all that a release needs, and the fix for each lack."""

import contextlib
import glob
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from imagegate import console
from imagegate.attest import keys
from imagegate.attest.tag_index import RECENT, index_tag
from imagegate.channels.session import RegistrySession
from imagegate.config.cluster import cluster_address
from imagegate.config.repository import Repository
from imagegate.config.variant import RecipeBase, VariantConfig
from imagegate.engine import builder
from imagegate.engine.client import Engine
from imagegate.engine.connect import find_running
from imagegate.errors import Drift, ImagegateError, Unavailable
from imagegate.host import apt, process, storage
from imagegate.image.base import debian
from imagegate.image.variant import Variant
from imagegate.kernels.compilers.host import installed
from imagegate.kernels.plan import load_plans
from imagegate.registry import embedded
from imagegate.registry.capabilities import probe
from imagegate.verify.definition import definitions
from imagegate.verify.devices import NVIDIA
from imagegate.verify.executors.kubernetes import access, api
from imagegate.verify.executors.kubernetes.isolation import DENIED, isolation
from imagegate.verify.executors.kubernetes.manifest import MANAGED_BY
from imagegate.verify.executors.kubernetes.namespace import read_policies
from imagegate.verify.executors.kubernetes.template import load_template
from imagegate.workflows.results import Result

# The cpu variant's layers, its wheels, and their copy in the embedded registry.
_ROOM_NEEDED = 5_000_000_000
# Debian 13 packages the client and its builder apart from the engine.
_CLIENT_PACKAGES = ("docker-cli", "docker-buildx")


@dataclass(frozen=True)
class Diagnosis:
    """The state of one thing that a release needs."""

    # A `note` limits what can be done here, and stops no release that does not need it.
    result: Literal["ok", "note", "problem"]
    detail: str
    fix: str = ""
    # The Debian packages that `--fix` installs for it.
    packages: tuple[str, ...] = ()
    name: str = ""


class MachineReport(Result):
    """Every diagnosis. The error is Unavailable if any is a problem."""

    checks: list[Diagnosis]


def examine(install_missing: bool) -> MachineReport:
    """Returns the state of this machine. It starts nothing, and changes nothing but for `install_missing`."""
    checks = _diagnose()
    if install_missing and (missing := list(dict.fromkeys(p for check in checks for p in check.packages))):
        apt.install(missing, _CLIENT_PACKAGES if "docker.io" in missing else ())
        checks = _diagnose()
    problems = ", ".join(check.name for check in checks if check.result == "problem")
    error = Unavailable(f"not ready: {problems}", remedy="Apply the fixes above.") if problems else None
    return MachineReport(checks, error=error)


def _diagnose() -> list[Diagnosis]:
    """Outside a release repository, only what every repository needs is looked at."""
    engine = None
    # The check of the engine reports this, and the others go on without one.
    with contextlib.suppress(ImagegateError):
        engine = find_running()
    checks = [_run("engine", _engine), _run("builder", _builder, engine), _run("disk", _disk, engine)]
    if (repository := Repository.find_if_any()) is None:
        return [*checks, _run("registry", _embedded_registry)]
    configs = {}
    for name in repository.variant_names():
        checks.append(_run(f"variant {name}", _variant, repository, name))
        if checks[-1].result != "problem":
            configs[name] = repository.variant(name)
    places = (place for c in configs.values() for place in (c.runs_on, *(s.runs_on for s in c.stages)))
    for place in filter(None, dict.fromkeys(places)):
        kind, check = ("cluster", _cluster) if cluster_address(place) else ("engine", _remote_engine)
        checks.append(_run(f"{kind} {place}", check, place))
    if configs and all(cluster_address(config.runs_on) for config in configs.values()):
        checks[:2] = map(_only_for_first_builds, checks[:2])
    if any(isinstance(config.base, RecipeBase) or config.stand_in for config in configs.values()):
        checks.append(_run("recipes", _recipes))
    if any(config.kernels for config in configs.values()):
        checks.append(_run("compiler", _compiler, repository, configs))
    for name, config in configs.items():
        if any(stage.needs and not (stage.runs_on or config.runs_on) for stage in config.stages):
            checks.append(_run(f"gpu for {name}", _gpus, config))
    if first := next(iter(configs), None):
        checks += [_run("registry", _registries, repository, first), _run("key", _key, repository, first)]
    return checks


def _run(name: str, check: Callable[..., Diagnosis], *arguments: object) -> Diagnosis:
    try:
        found = check(*arguments)
    except ImagegateError as error:
        found = Diagnosis("problem", "; ".join([error.problem, *error.details[:1]])[:300], error.remedy)
    return replace(found, name=name)


def _missing(detail: str, *packages: str) -> Diagnosis:
    fix = f"imagegate doctor --fix, which installs {', '.join(packages)}"
    return Diagnosis("problem", detail, fix, packages)


def _engine(runs_on: str | None = None) -> Diagnosis:
    if engine := find_running(runs_on):
        kind = "Podman" if engine.is_podman else "Docker"
        return Diagnosis("ok", f"{kind} {engine.version['Version']} at {engine.host}")
    if os.geteuid() != 0:
        fix = "Start Docker or Podman, or run as root for a private one."
        return Diagnosis("problem", "none answers", fix)
    if process.find_program("dockerd") is None:
        return _missing("none answers, and dockerd is not installed", "docker.io")
    return Diagnosis("ok", "none runs; a private one starts when it is needed")


def _remote_engine(runs_on: str) -> Diagnosis:
    try:
        return _engine(runs_on)
    except ImagegateError as error:
        return Diagnosis("note", error.problem, error.remedy)


def _only_for_first_builds(check: Diagnosis) -> Diagnosis:
    if check.result != "problem":
        return check
    return replace(
        check, result="note", detail=f"{check.detail}; stages run on a cluster, and some builds need none"
    )


def _cluster(runs_on: str) -> Diagnosis:
    address = cluster_address(runs_on)
    assert address
    try:
        cluster = api.connect(address)
        missing = access.missing_permissions(cluster)
    except ImagegateError as error:
        # As for an engine: this machine need not be the one that verifies.
        return Diagnosis("note", "; ".join([error.problem, *error.details[:1]])[:300], error.remedy)
    manual = "as docs/how-to/verify-on-kubernetes.md has it"
    if missing:
        detail = f"in {cluster.address}, this account may not {', '.join(missing)}"
        return Diagnosis("problem", detail, f"Bind it to the Role, {manual}.")
    network = isolation(read_policies(cluster), MANAGED_BY)
    detail = f"{cluster.address} grants all that stages need; their network is {network}"
    is_closed = network.startswith(DENIED)
    return (
        Diagnosis("ok", detail)
        if is_closed
        else Diagnosis("note", detail, f"Apply the NetworkPolicy, {manual}.")
    )


def _builder(engine: Engine | None) -> Diagnosis:
    if engine and engine.is_podman:
        return Diagnosis("ok", process.require_program("podman", "podman"))
    try:
        return Diagnosis("ok", f"BuildKit through {builder.find_client().program}")
    except ImagegateError as error:
        # An engine of the user's may come from Docker's own packages, with which Debian's conflict.
        if engine and not engine.private:
            raise
        return _missing(error.problem, "docker.io")


def _disk(engine: Engine | None) -> Diagnosis:
    folders = [storage.state_dir(), storage.cache_dir()]
    if engine and engine.host.startswith("unix://"):
        folders.append(Path("/", engine.info.get("DockerRootDir", "")))
    existing = [next(filter(os.path.exists, (folder, *folder.parents))) for folder in folders]
    free, folder = min((shutil.disk_usage(folder).free, folder) for folder in existing)
    detail = f"{console.size(free)} free at {folder}"
    if free >= _ROOM_NEEDED:
        return Diagnosis("ok", detail)
    return Diagnosis("note", detail, "Run `imagegate clean`, or move IMAGEGATE_HOME and IMAGEGATE_CACHE.")


def _variant(repository: Repository, name: str) -> Diagnosis:
    try:
        variant = Variant.load(repository, name)
    except Drift as error:
        return Diagnosis("note", error.problem, error.remedy.removeprefix("Run: "))
    load_template(variant)
    pinned = f"{variant.pins.base}{' (the stand-in)' if variant.pins.base.stand_in else ''}"
    return Diagnosis("ok", f"{len(definitions(variant))} stages, on {pinned}")


def _recipes() -> Diagnosis:
    if not debian.can_bootstrap() or os.environ.get("IMAGEGATE_DEBIAN_IMAGE"):
        return Diagnosis("ok", "start from Debian's image, which the engine pulls")
    if process.find_program("mmdebstrap") is None:
        return _missing("mmdebstrap is not installed", "mmdebstrap", "debian-archive-keyring")
    return Diagnosis("ok", "start from this host's apt mirror")


def _compiler(repository: Repository, configs: dict[str, VariantConfig]) -> Diagnosis:
    rehearsed = {name for name in configs if (pins := repository.pins_if_any(name)) and pins.base.stand_in}
    toolchains = {
        plan.toolchain_name: plan.toolchain
        for name, config in configs.items()
        for plan in load_plans(repository, config, name in rehearsed)
    }
    if any(each.runs_in == "host" for each in toolchains.values()) and not process.find_program("g++"):
        return _missing("g++, which nvcc needs, is not installed", "g++")
    states = []
    for name, toolchain in toolchains.items():
        programs = installed(toolchain.compiler)
        fitting = (path for path in programs if toolchain.version in process.run([path, "--version"]).output)
        if toolchain.runs_in != "host":
            states.append(f"{name} runs in a container")
        elif program := next(fitting, None):
            states.append(f"{name} is {program}")
        elif toolchain.wheels:
            states.append(f"{name} comes from its pinned wheels")
        else:
            detail = f"{toolchain.compiler} {toolchain.version} is not installed"
            return Diagnosis("problem", detail, f"Install it, or change kernels/toolchains/{name}.yaml.")
    return Diagnosis("ok", "; ".join(states))


def _gpus(config: VariantConfig) -> Diagnosis:
    numbered = (file for file in (config.device or NVIDIA).files if "{index}" in file)
    if found := [path for file in numbered for path in sorted(glob.glob(file.replace("{index}", "[0-9]*")))]:
        return Diagnosis("ok", ", ".join(found))
    fix = "Push the image, and run `verify --image=REF` on a GPU host, or set `runs_on`."
    return Diagnosis("note", "this machine has none, so its GPU stages are not run", fix)


def _embedded_registry() -> Diagnosis:
    if process.find_program(embedded.PROGRAM):
        return Diagnosis("ok", "the embedded one, on loopback")
    if debian.can_bootstrap():
        return _missing(f"{embedded.PROGRAM} is not installed", "docker-registry")
    return Diagnosis("ok", "the embedded one, from the `registry` image, which the engine pulls")


def _registries(repository: Repository, variant: str) -> Diagnosis:
    session = RegistrySession(repository, variant)
    reached = []
    for place in session.places:
        if registry := session.registry(place):
            found = probe(session.store(place).client, index_tag(RECENT))
            reached.append(f"{registry} answers: {', '.join(found)}")
        elif (own := _embedded_registry()).result == "ok":
            reached.append(own.detail)
        else:
            return own
    return Diagnosis("ok", "; ".join(reached))


def _key(repository: Repository, variant: str) -> Diagnosis:
    session = RegistrySession(repository, variant)
    keyring, signer = session.keyring(None), keys.configured_signer()
    if signer:
        session.trusted_signer(None)
        return Diagnosis("ok", f"{keys.KEY_VARIABLE} is the trusted key {keyring[signer.id].name}")
    if all(session.can_sign(place) for place in session.places):
        return Diagnosis("ok", "a local one, which only the embedded registry trusts")
    detail = f"{keys.KEY_VARIABLE} is not set, so this machine cannot push or promote"
    return Diagnosis("note", detail, f"Set it to your private key's file. To make one: {keys.KEYGEN}")
