"""A shell in a variant's image. Its container is kept for as long as it holds edits."""

import os
import secrets
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace

from msgspec import UNSET, UnsetType

from imagegate import console
from imagegate.config.stages import BaseStage
from imagegate.engine import changes, containers, interactive
from imagegate.engine.client import Engine
from imagegate.engine.connect import connect
from imagegate.engine.containers import Gpus, Job
from imagegate.errors import BadInput, Reason, Refused, Unavailable
from imagegate.image.build.image import BuiltImage, build_variant
from imagegate.image.variant import Variant
from imagegate.verify.devices import find_gpus
from imagegate.verify.mounts import mounts_of
from imagegate.verify.runner import select_stages
from imagegate.workflows.capture.edits import SHELL_LABEL, is_mount_point, is_scratch, shell_mark
from imagegate.workflows.results import Result

_BEST_SHELL = "command -v bash >/dev/null && exec bash || exec sh"


class ShellResult(Result):
    """How a shell ended. Under `dry` none ran."""

    variant: str
    image: str | UnsetType = UNSET
    exit: int | UnsetType = UNSET
    # The container's name, if it was kept.
    container: str | UnsetType | None = UNSET


def open_shell(
    name: str,
    enabled: Collection[str],
    *,
    run: str,
    user: str,
    gpus: str,
    network: bool,
    like: str,
    mounts: Sequence[str],
    dry: bool,
) -> ShellResult:
    """Builds the variant, and runs the command `run` in it, or else an interactive shell.

    It takes the environment, user, mounts and memory of the stage `like`. The root stays writable, for editing.
    """
    if gpus and not gpus.isdecimal():
        raise BadInput(f"--gpus: expected a number, found {gpus!r}", remedy="Say how many, such as --gpus=1.")
    wanted = [_parsed_mount(text) for text in mounts]
    variant = Variant.find(name, enabled).per_platform()[0]
    stage = select_stages(variant, [like])[0] if like else BaseStage(name="shell")
    if dry:
        return ShellResult(variant.name)
    engine = connect(variant.config.runs_on)
    own = {target: _mount_source(engine, source) for source, target in wanted}
    built = build_variant(variant).images[0]
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    job = Job(
        built.in_engine(),
        ["/bin/sh", "-c", run or _BEST_SHELL],
        env={**({"TERM": os.environ.get("TERM", "xterm")} if terminal else {}), **stage.env},
        user=user or stage.user,
        memory=stage.memory,
        shm_size=stage.shm_size,
        mounts=[
            *(mount for mount in mounts_of(variant, engine, stage) if mount[1].rstrip("/") not in own),
            *((source, target) for target, source in own.items()),
        ],
        gpus=_gpus(built, [stage] if like else variant.stages, int(gpus) if gpus else None),
        network="none" if not network else "host" if engine.lacks_bridge else "bridge",
    )
    container = f"imagegate-{variant.name}-{secrets.token_hex(4)}"
    interactive.create(engine, job, container, {SHELL_LABEL: shell_mark(variant.repository)}, terminal)
    try:
        status = interactive.attach(engine, container, console.stdout_is_reserved())
    finally:
        kept = _holds_work(engine, container)
        if kept:
            console.note(
                f"The container {container} has changed files, and is kept. To make them an overlay:"
            )
            console.note(f"  invoke capture --variant={variant.name} --name=NAME")
        else:
            interactive.remove(engine, container)
    result = ShellResult(variant.name, str(built.reference), status, container if kept else None)
    if run and status:
        reason = Reason("command-failed", None, f"it exited {status}")
        return replace(result, error=Refused(f"the command failed in {variant.name}", [reason]))
    return result


def _parsed_mount(text: str) -> tuple[str, str]:
    source, _, target = text.removesuffix(":ro").rpartition(":")
    if not source or not target.startswith("/") or not target.strip("/"):
        raise BadInput(
            f"--mount: expected SOURCE:TARGET, found {text!r}",
            remedy="Give a source and an absolute folder, such as --mount=./models:/model. Mounts are read-only.",
        )
    return source, target.rstrip("/")


def _mount_source(engine: Engine, source: str) -> str:
    """A source that is missing never becomes an empty folder or volume."""
    path = os.path.expanduser(source)
    if os.path.exists(path):
        return os.path.realpath(path)
    # Another host's paths cannot be seen from here, and Docker refuses one that is missing.
    if (os.path.isabs(path) and not containers.shares_files(engine)) or containers.has_volume(engine, source):
        return source
    raise BadInput(
        f"--mount: {source} is neither a path nor a volume of the engine at {engine.host}",
        remedy="Correct it. A relative path starts at the working folder.",
    )


def _gpus(built: BuiltImage, stages: Collection[BaseStage], asked: int | None) -> Gpus:
    """As many as were asked for, or else as many as the stages use, if the engine has them."""
    variant, config = built.variant, built.variant.config
    usual = max((stage.gpus for stage in stages if stage.needs), default=int(bool(config.device)))
    if not (count := usual if asked is None else asked):
        return Gpus()
    offer = find_gpus(built.engine, built.in_engine(), config.python, config.device, count)
    if offer.gpus:
        console.note(f"With {offer.description}.", "dim")
        return offer.gpus
    problem, *tried = offer.description.splitlines()
    if asked:
        raise Unavailable(f"the shell {problem}", details=tried, remedy="Leave out --gpus, or set `runs_on`.")
    console.warn(f"{variant.name} {problem}, so this shell has none. --gpus={count} shows why.")
    return Gpus()


def _holds_work(engine: Engine, name: str) -> bool:
    container = changes.find(engine, name)
    if container is None or container.running:  # removed by someone else, or detached from
        return container is not None
    for path, exists in changes.changed_paths(engine, name).items():
        if not is_scratch(path):
            status = changes.status(engine, name, path) if exists else None
            if not exists or (status and status.kind != "folder" and not is_mount_point(path, status.size)):
                return True
    return False
