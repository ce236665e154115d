"""From `runs_on` to an executor. This is the only module that names the executors."""

from imagegate.engine.client import Engine
from imagegate.engine.connect import stop_containers
from imagegate.image.variant import Variant
from imagegate.verify.executors.docker import DockerExecutor
from imagegate.verify.executors.protocol import Executor


def executor_for(variant: Variant, engine: Engine, runs_on: str | None) -> Executor:
    """Returns the executor for stages with this `runs_on`, whose images `engine` holds. It connects when used."""
    return DockerExecutor(variant, engine, runs_on)


def interrupt_executors() -> None:
    """Removes all that this process has running on any executor, which frees the threads that wait for it."""
    stop_containers()
