"""A container that a person works in. Unlike a stage's, it may outlive the command, for it holds their edits."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping

import docker

from imagegate.engine import containers
from imagegate.engine.client import Engine
from imagegate.host import process


def create(engine: Engine, job: containers.Job, name: str, labels: Mapping[str, str], terminal: bool) -> None:
    """Creates the job's container under `name`, with standard input open, and does not start it."""
    with engine.doing("create a container"):
        engine.api.create_container(
            job.image.handle,
            name=name,
            entrypoint=list(job.argv or ()),
            environment={**job.gpus.env, **job.env},
            user=job.user,
            hostname=job.host_name,
            labels=dict(labels),
            healthcheck={"test": ["NONE"]},
            host_config=containers.host_config(engine, job),
            stdin_open=True,
            tty=terminal,
        )


def attach(engine: Engine, name: str, to_stderr: bool) -> int:
    """Runs the container on this process's terminal, and returns its exit status. The SDK cannot drive a terminal."""
    if engine.is_podman:
        client = [process.require_program("podman", "podman"), f"--url={engine.host}"]
    else:
        client = [process.require_program("docker", "docker.io")]
    container = containers.Container(engine, name)
    try:
        return subprocess.call(
            [*client, "start", "--attach", "--interactive", name],
            env={**os.environ, **engine.cli_env},
            stdout=sys.stderr if to_stderr else None,
        )
    except KeyboardInterrupt:
        container.signal("SIGKILL")
        container.wait(30)
        raise


def remove(engine: Engine, name: str) -> None:
    """Removes the container and its anonymous volumes, if it exists."""
    with engine.doing("remove a container"), contextlib.suppress(docker.errors.NotFound):
        engine.api.remove_container(name, force=True, v=True)
