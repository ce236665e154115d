"""A shell in a variant's image. Its container is kept for as long as it holds edits."""

import os
import secrets
import sys
from dataclasses import dataclass

from imagegate import console
from imagegate.config.stages import BaseStage
from imagegate.engine import changes, interactive
from imagegate.engine.client import Engine, Image
from imagegate.engine.containers import Gpus, Job
from imagegate.errors import Unavailable
from imagegate.image.variant import Variant
from imagegate.verify.devices import find_gpus
from imagegate.verify.subject import mounts_of
from imagegate.workflows.capture.edits import SHELL_LABEL, is_mount_point, is_scratch, shell_mark

_BEST_SHELL = "command -v bash >/dev/null && exec bash || exec sh"


@dataclass(frozen=True)
class ShellOverrides:
    command: str = ""
    user: str = ""
    # None: as many as the variant's stages use, if the engine has them.
    gpus: int | None = None
    network: bool = False
    # Whose environment, user, mounts and memory to take. The root stays writable, since a shell is for editing.
    stage: BaseStage | None = None


@dataclass(frozen=True)
class Visit:
    status: int
    # The container's name, if it was kept.
    kept: str | None


def visit(variant: Variant, engine: Engine, image: Image, wishes: ShellOverrides) -> Visit:
    stage = wishes.stage or BaseStage(name="shell")
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    job = Job(
        image,
        ["/bin/sh", "-c", wishes.command or _BEST_SHELL],
        env={**({"TERM": os.environ.get("TERM", "xterm")} if terminal else {}), **stage.env},
        user=wishes.user or stage.user,
        memory=stage.memory,
        shm_size=stage.shm_size,
        mounts=mounts_of(variant, engine, stage),
        gpus=_gpus(variant, engine, image, wishes),
        network="none" if not wishes.network else "host" if engine.lacks_bridge else "bridge",
    )
    name = f"imagegate-{variant.name}-{secrets.token_hex(4)}"
    interactive.create(engine, job, name, {SHELL_LABEL: shell_mark(variant.repository)}, terminal)
    try:
        status = interactive.attach(engine, name, console.stdout_is_reserved())
    finally:
        kept = _holds_work(engine, name)
        if kept:
            console.note(f"The container {name} has changed files, and is kept. To make them an overlay:")
            console.note(f"  invoke capture --variant={variant.name} --name=NAME")
        else:
            interactive.remove(engine, name)
    return Visit(status, name if kept else None)


def _gpus(variant: Variant, engine: Engine, image: Image, wishes: ShellOverrides) -> Gpus:
    config = variant.config
    stages = [wishes.stage] if wishes.stage else variant.stages
    usual = max((stage.gpus for stage in stages if stage.needs), default=int(bool(config.device)))
    if not (count := usual if wishes.gpus is None else wishes.gpus):
        return Gpus()
    offer = find_gpus(engine, image, config.python, config.device, count)
    if offer.gpus:
        console.note(f"With {offer.description}.", "dim")
        return offer.gpus
    problem, *tried = offer.description.splitlines()
    if wishes.gpus:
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
            if not exists or (status and status.kind == "file" and not is_mount_point(path, status)):
                return True
    return False
