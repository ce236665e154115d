"""Running each container of a stage as a Job, on the pushed image."""

import contextlib
import re
import secrets
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
from msgspec import structs

from imagegate.config.stages import BaseStage
from imagegate.engine.client import Image
from imagegate.engine.store.layers import LayerSizes
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint
from imagegate.image.build.kernel_target import kernel_target
from imagegate.image.inspect.baseline import Baseline
from imagegate.image.inspect.places import Locations
from imagegate.image.inspect.probing import ProbeRun
from imagegate.image.variant import Variant
from imagegate.kernels.build import KernelTarget
from imagegate.verify import turns
from imagegate.verify.devices import NVIDIA
from imagegate.verify.evidence import PodRecord
from imagegate.verify.executors.kubernetes import mounts
from imagegate.verify.executors.kubernetes.container import Container, ContainerEnded
from imagegate.verify.executors.kubernetes.files import PodFiles
from imagegate.verify.executors.kubernetes.job import Job
from imagegate.verify.executors.kubernetes.manifest import CLIENT, FILES, GPUS, STAGE, PodPlan, job_manifest
from imagegate.verify.executors.kubernetes.namespace import Namespace
from imagegate.verify.executors.kubernetes.server import PodServer
from imagegate.verify.executors.kubernetes.status import Workload
from imagegate.verify.executors.protocol import Allocation, Executor, ImageSources, NotRun, Probe, Turn

_SURVEY = "imagegate.image.inspect.probes.survey"


@dataclass
class KubernetesExecutor(Executor):
    """One namespace, as a variant's stages see it. `Executor` says what each method returns."""

    variant: Variant
    sources: ImageSources
    namespace: Namespace
    # These belong to one run of one stage: `turn` gives each a copy.
    stage: BaseStage = field(default_factory=lambda: BaseStage(name="image"))
    stopping: threading.Event = field(default_factory=threading.Event)
    pods: list[PodRecord] = field(default_factory=list)
    seconds_waited: float = 0

    @property
    def at_once(self) -> int:
        return self.variant.config.kubernetes.at_once

    def allocate(self, stage: BaseStage, image: Image) -> Allocation:
        if stage.host_command:
            lack = "a host stage runs on this machine, and gets no GPU from a cluster"
            return Allocation(False, lack) if stage.needs else Allocation(True, "cpu")
        # Mistakes in the repository come first.
        template, resource = self.namespace.template, (self.variant.config.device or NVIDIA).resource
        mounts.pod_mounts(self.variant, stage)
        named = f"{self.variant.described_in}: the stage '{stage.name}'"
        if stage.user and not re.fullmatch(r"[0-9]+(:[0-9]+)?", stage.user):
            raise BadInput(
                f"{named} runs as '{stage.user}', and a pod takes only numbers", remedy="Write UID[:GID]."
            )
        if stage.needs and not resource:
            raise BadInput(
                f"{named} needs a GPU, and `device` does not say what Kubernetes calls one",
                remedy="Give `device` a `resource`, such as nvidia.com/gpu.",
            )
        if problem := self.namespace.problem:
            return Allocation(False, problem)
        device = f"{stage.gpus} x {resource}" if stage.needs else "cpu"
        return Allocation(True, f"{device} on {self.namespace.cluster.address}", fingerprint(template))

    @contextmanager
    def turn(self, stage: BaseStage, stopping: threading.Event) -> Iterator[Turn]:
        own = replace(self, stage=stage, stopping=stopping, pods=[], seconds_waited=0)
        with turns.turn(stage, stopping) if stage.host_command else contextlib.nullcontext():
            yield Turn(own, own.pods)

    def clock(self) -> float:
        return time.monotonic() - self.seconds_waited

    def shares_files(self) -> bool:
        return False

    def shares_devices(self) -> bool:
        return False

    def environment(self, stage: BaseStage, image: Image) -> Mapping[str, str]:
        return {**image.env, **stage.env}

    def probe(self, stage: BaseStage, image: Image, probe: Probe) -> ProbeRun:
        with ExitStack() as stack:
            [container] = self._start(stack, stage, image, env=probe.env)
            return container.run(probe, stage.timeout)

    @contextmanager
    def server(self, stage: BaseStage, image: Image, args: Sequence[str] | None) -> Iterator[PodServer]:
        with ExitStack() as stack:
            yield PodServer(lambda: self._start(stack, stage, image, serves=True, args=args))

    @contextmanager
    def files(self, image: Image) -> Iterator[PodFiles]:
        with ExitStack() as stack:
            # A damaged preload would kill the reader.
            yield PodFiles(lambda: self._start(stack, self._bare_stage, image, env={"LD_PRELOAD": ""})[0])

    def layer_sizes(self, image: Image) -> LayerSizes:
        # A registry knows only compressed sizes, which put no bound on a file's.
        return LayerSizes(image.layers, ())

    def locate(self, image: Image, paths: Collection[str]) -> Mapping[str, str]:
        run = self.probe(self._bare_stage, image, Probe(_SURVEY, {"paths": sorted(paths), "packages": False}))
        if not run.answered:
            problem = f"the image {image.short_id} cannot run `{self.variant.config.python}`"
            raise NotRun(problem, details=run.finished.log.splitlines()[-10:])
        return {
            path: found.places[0].path for path, found in msgspec.convert(run.answer, Locations).files.items()
        }

    def survey_base(self, image: Image) -> Baseline | None:
        return None

    def kernel_target(self) -> KernelTarget:
        return kernel_target(self.variant)

    def client_env(self, image: Image) -> Mapping[str, str]:
        return {}

    @property
    def _bare_stage(self) -> BaseStage:
        """For a pod that only looks at the image. It keeps the user, which the namespace may insist on."""
        return BaseStage(name=self.stage.name, user=self.stage.user)

    def _start(self, stack: ExitStack, stage: BaseStage, image: Image, **more: Any) -> list[Container]:
        """Returns the containers of a new pod, which lasts as long as the stack. The stage's clock stands meanwhile."""
        variant, config, began = self.variant, self.variant.config, time.monotonic()
        try:
            pushed = self.sources.pushed(image)
            plan = PodPlan(
                *(variant.name, stage, image, str(pushed.reference), config.python, config.device or NVIDIA),
                template=self.namespace.template,
                mounts=mounts.pod_mounts(variant, stage),
                # Two servers' speeds can be compared only on one machine.
                node=self.pods[0].node if stage.runs_alone and self.pods else "",
                **more,
            )
            network = self.namespace.network(plan.labels)
            manifest = job_manifest(plan, secrets.token_hex(4), config.kubernetes.lease)
            title = f"Stage {stage.name} of {variant.name}"
            job = Job(
                self.namespace.cluster, manifest["metadata"]["name"], title, config.kubernetes, self.stopping
            )
            stack.enter_context(job.submitted(manifest))
            if any(mount.shipped for mount in plan.mounts):
                _ship(job, plan)
            names = [STAGE, CLIENT] if plan.serves else [STAGE]
            pod = job.await_start(names)
            gpu = _gpu_seen(pod, stage)
            _require_image(pod, names, pushed.digests)
            record = PodRecord(name=job.pod_name, node=pod.spec.node_name, digest=pod.container(STAGE).digest)
            self.pods.append(structs.replace(record, gpu=gpu, network=network))
            return [stack.enter_context(closing(Container(job, name, config.python))) for name in names]
        finally:
            self.seconds_waited += time.monotonic() - began


def _ship(job: Job, plan: PodPlan) -> None:
    job.await_start([FILES])
    with tempfile.TemporaryFile() as archive, closing(Container(job, FILES, plan.python)) as container:
        mounts.pack(plan.mounts, archive)
        # It ends once it has the files, and may not get to say so. Had it failed, the pod would not go on.
        with contextlib.suppress(ContainerEnded):
            container.deliver(archive, {})


class _Count(msgspec.Struct):
    count: int
    name: str


def _gpu_seen(pod: Workload, stage: BaseStage) -> str:
    """Returns the GPUs that the pod really has. That the scheduler counted some on its node shows nothing."""
    if not stage.needs or not (ended := pod.container(GPUS).state.terminated):
        return ""
    try:
        seen = msgspec.json.decode(ended.message, type=_Count)
    except msgspec.DecodeError:
        seen = _Count(0, ended.message or f"the count ended with status {ended.exit_code} ({ended.reason})")
    if seen.count < stage.gpus:
        wanted = "a GPU" if stage.gpus == 1 else f"{stage.gpus} GPUs"
        problem = f"needs {wanted}, and its pod on the node {pod.spec.node_name} sees {seen.count}"
        raise NotRun(problem, details=[seen.name] if seen.name and not seen.count else [])
    return f"{stage.gpus} x {seen.name}"


def _require_image(pod: Workload, names: Sequence[str], digests: Collection[str]) -> None:
    for container in map(pod.container, names):
        if not container.has_started:
            ended = ((each.name, each.state.terminated) for each in pod.containers)
            causes = [
                str(ContainerEnded(name, state).problem) for name, state in ended if state and state.exit_code
            ]
            raise NotRun(f"the pod {pod.metadata.name} failed before its stage started", details=causes)
        if container.digest not in digests:
            raise NotRun(
                f"the node {pod.spec.node_name} ran another image than the one that was asked for",
                details=[
                    f"reported: {container.image_id or 'none'}",
                    f"expected: {' or '.join(sorted(digests))}",
                ],
                remedy="Look for a webhook that rewrites images, or remove that image from the node.",
            )
