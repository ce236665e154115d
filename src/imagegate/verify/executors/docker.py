"""Running stages on a Docker or Podman engine."""

import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from tarfile import TarFile

from imagegate import console
from imagegate.config.stages import BaseStage
from imagegate.engine import changes, containers
from imagegate.engine.client import Engine, Image
from imagegate.engine.connect import connect
from imagegate.engine.containers import HOST_ADDRESS, Container, Gpus, Job
from imagegate.engine.emulation import is_emulated, lacks_emulator, no_emulator
from imagegate.engine.files import ImageFiles
from imagegate.engine.store import transfer
from imagegate.engine.store.layers import LayerSizes
from imagegate.errors import Drift, Unavailable
from imagegate.image.base.resolve import find_base
from imagegate.image.build.kernel_target import kernel_target
from imagegate.image.inspect.baseline import Baseline, read_baseline, survey_base
from imagegate.image.inspect.probing import ProbeRun, run_probe
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.oci.held import HeldImage
from imagegate.image.variant import Variant
from imagegate.kernels.build import KernelTarget
from imagegate.verify import turns
from imagegate.verify.devices import Offer, find_gpus
from imagegate.verify.executors.protocol import Allocation, Executor, Probe, Turn
from imagegate.verify.mounts import mounts_of


class DockerExecutor(Executor):
    """The engine that `runs_on` names, to which images are sent from `home`; or else `home` itself.

    `Executor` says what each method returns.
    """

    at_once = None

    def __init__(self, variant: Variant, home: Engine, runs_on: str | None) -> None:
        self._variant, self._home, self._runs_on = variant, home, runs_on
        self._python = variant.config.python
        # By the number of GPUs.
        self._offers: dict[int, Offer] = {}
        self._emulates: bool | None = None

    def allocate(self, stage: BaseStage, image: Image) -> Allocation:
        try:
            image = self._there(image)
        except Unavailable as error:
            return Allocation(False, error.problem)
        engine = self._engine
        if is_emulated(engine, image):
            return self._emulated(stage, image)
        if not stage.needs:
            return Allocation(True, f"cpu on {engine.info['Name']}" if self._runs_on else "cpu")
        if (offer := self._offers.get(stage.gpus)) is None:
            with console.step("Looking for a GPU"):
                offer = find_gpus(engine, image, self._python, self._variant.config.device, stage.gpus)
            self._offers[stage.gpus] = offer
        return Allocation(offer.gpus is not None, offer.description)

    def _emulated(self, stage: BaseStage, image: Image) -> Allocation:
        engine = self._engine
        if stage.needs:
            return Allocation(
                False, f"no GPU serves linux/{image.architecture} under emulation: give it a `runs_on`"
            )
        if self._emulates is None:
            trial = containers.run(engine, Job(image, [self._python, "-S", "-c", ""]))
            self._emulates = not lacks_emulator(engine, image, trial)
        if not self._emulates:
            error = no_emulator(engine, image)
            return Allocation(False, f"{error.problem}\n{error.remedy}")
        return Allocation(True, f"cpu, emulated on {engine.architecture}", emulated=True)

    @contextmanager
    def turn(self, stage: BaseStage, stopping: threading.Event) -> Iterator[Turn]:
        with turns.turn(stage, stopping):
            yield Turn(self)

    def clock(self) -> float:
        return time.monotonic()

    def shares_devices(self) -> bool:
        return True

    def shares_files(self) -> bool:
        return containers.shares_files(self._engine)

    def environment(self, stage: BaseStage, image: Image) -> Mapping[str, str]:
        return {**image.env, **self._gpus(stage).env, **stage.env}

    def probe(self, stage: BaseStage, image: Image, probe: Probe) -> ProbeRun:
        job = replace(self._job(stage, image), inputs=probe.inputs, env={**stage.env, **probe.env})
        return run_probe(self._engine, job, self._python, probe.module, probe.request)

    @contextmanager
    def server(self, stage: BaseStage, image: Image, args: Sequence[str] | None) -> Iterator["_DockerServer"]:
        job = replace(self._job(stage, image), args=args)
        with containers.created(self._engine, job) as container:
            yield _DockerServer(container, job.image, self._python)

    def files(self, image: Image) -> ImageFiles:
        return ImageFiles(self._engine, self._there(image))

    def layer_sizes(self, image: Image) -> LayerSizes:
        return LayerSizes.of(self._engine, self._there(image))

    def locate(self, image: Image, paths: Collection[str]) -> Mapping[str, str]:
        located = Surveyor.of(self._engine, self._there(image), self._python, {}).locate(paths)
        return {path: found.places[0].path for path, found in located.items()}

    def survey_base(self, image: Image) -> Baseline | None:
        variant = self._variant
        # A base that was pinned by its ID is only on the machine that pinned it.
        with suppress(Drift):
            base = find_base(variant.repository, self._engine, variant.pins.base, variant.name)
            if base and image.layers[: len(base.image.layers)] == base.image.layers:
                return read_baseline(survey_base(HeldImage(self._engine, base.image), variant.config))
        return None

    def kernel_target(self) -> KernelTarget:
        return kernel_target(self._variant)

    def client_env(self, image: Image) -> Mapping[str, str]:
        return {**self._engine.cli_env, "IMAGEGATE_IMAGE": self._there(image).handle}

    @property
    def _engine(self) -> Engine:
        return connect(self._runs_on) if self._runs_on else self._home

    def _there(self, image: Image) -> Image:
        """The image as this engine has it. A store of another kind knows it by another handle."""
        return transfer.ensure_present(image, self._home, self._engine) if self._runs_on else image

    def _gpus(self, stage: BaseStage) -> Gpus:
        offer = self._offers.get(stage.gpus) if stage.needs else None
        return (offer and offer.gpus) or Gpus()

    def _job(self, stage: BaseStage, image: Image) -> Job:
        return Job(
            self._there(image),
            None,
            env=stage.env,
            user=stage.user,
            timeout=stage.timeout,
            memory=stage.memory,
            shm_size=stage.shm_size,
            mounts=mounts_of(self._variant, self._engine, stage),
            read_only=stage.read_only,
            gpus=self._gpus(stage),
        )


class _DockerServer(Container):
    address = HOST_ADDRESS

    def __init__(self, container: Container, image: Image, python: str) -> None:
        super().__init__(container.engine, container.id)
        self._image, self._python = image, python

    def ask(self, client: Probe, seconds: float) -> ProbeRun:
        network = f"container:{self.id}"
        job = Job(self._image, None, inputs=client.inputs, env=client.env, timeout=seconds, network=network)
        return run_probe(
            self.engine, job, self._python, client.module, client.request, lambda: not self.is_running()
        )

    def written_files(self) -> set[str]:
        return {path for path, exists in changes.changed_paths(self.engine, self.id).items() if exists}

    @contextmanager
    def folder(self, path: str) -> Iterator[TarFile]:
        stream = self.engine.tar_stream(f"containers/{self.id}/archive", path=path)
        with self.engine.doing(f"read {path} from a container"), stream as archive:
            yield archive

    def stop(self, seconds: float) -> bool:
        self.signal("SIGTERM")
        return self.wait(seconds)
