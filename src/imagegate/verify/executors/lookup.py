"""From `runs_on` to an executor."""

from imagegate.config.cluster import cluster_address
from imagegate.config.stages import BaseStage
from imagegate.engine.connect import stop_containers
from imagegate.image.variant import Variant
from imagegate.verify.executors.docker import DockerExecutor
from imagegate.verify.executors.kubernetes.executor import KubernetesExecutor
from imagegate.verify.executors.kubernetes.namespace import Namespace
from imagegate.verify.executors.protocol import Executor, ImageSources


def is_on_cluster(variant: Variant, stage: BaseStage) -> bool:
    """Returns whether the stage runs on Kubernetes, and so needs its image in a registry and in no engine."""
    return cluster_address(stage.runs_on or variant.config.runs_on) is not None


def executor_for(variant: Variant, sources: ImageSources, runs_on: str | None) -> Executor:
    """Returns the executor for stages with this `runs_on`. It connects when used."""
    if address := cluster_address(runs_on or variant.config.runs_on):
        return KubernetesExecutor(variant, sources, Namespace(variant, address))
    return DockerExecutor(variant, sources.engine(), runs_on)


def interrupt_executors() -> None:
    """Frees the threads that wait for an engine. Those that wait for a cluster heed their turn's `stopping`."""
    stop_containers()
