"""All that a check may ask of the place where its stage runs.

A container always gets the stage's settings: environment, user, mounts, memory, GPUs and time limit. Each call names
its image, so one stage can use two. Trouble of the place itself raises `Unavailable`, and is never a verdict.
"""

import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from tarfile import TarFile
from typing import Protocol

from imagegate.config.stages import BaseStage
from imagegate.engine.client import Engine, Image
from imagegate.engine.containers import Finished
from imagegate.engine.files import FileStat
from imagegate.engine.store.layers import LayerSizes
from imagegate.errors import Unavailable
from imagegate.image.inspect.baseline import Baseline
from imagegate.image.inspect.probing import ProbeRun
from imagegate.kernels.build import KernelTarget
from imagegate.reference import Reference
from imagegate.verify.evidence import PodRecord


class NotRun(Unavailable):
    """Trouble that costs one stage its run, and leaves the others alone. That stage is `not-run`."""


@dataclass(frozen=True)
class PushedAs:
    """An image in a registry."""

    # By the digest of its own manifest.
    reference: Reference
    # Each digest by which a runtime may know it: of that manifest, of its config, or of the index that lists it.
    digests: frozenset[str]


class ImageSources(Protocol):
    """Where executors find the images that they are asked to run."""

    def engine(self) -> Engine:
        """Returns the engine that holds them."""

    def pushed(self, image: Image) -> PushedAs:
        """Returns where a cluster can pull the image from."""


@dataclass(frozen=True)
class Probe:
    """A call of `run(request)` in a module of ours, under the image's Python."""

    module: str
    request: Mapping[str, object]
    # More files, by their paths below `containers.WORK`.
    inputs: Mapping[str, bytes] = field(default_factory=dict)
    # Variables that win over the stage's.
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Allocation:
    """Whether a stage can get the device that it needs."""

    available: bool
    # The device, as evidence names it, or else why there is none.
    description: str
    # A hash of what else chooses the machine, such as a pod template. A pass is reused only while it stays.
    placement: str = ""
    # Whether the image is for another processor than the machine's.
    emulated: bool = False


@dataclass(frozen=True)
class Turn:
    """One run of one stage."""

    # What the check uses meanwhile.
    executor: "Executor"
    # The pods that it has had so far.
    pods: Sequence[PodRecord] = ()


class Files(Protocol):
    """Single files of an image."""

    def stat(self, path: str) -> FileStat | None:
        """Returns what the path leads to, or None if it leads nowhere."""

    def read(self, path: str) -> bytes | None:
        """Returns the bytes of a regular file, or None if there is none."""

    def download(self, path: str, destination: Path) -> bool:
        """Copies a regular file to the host, and returns whether there was one."""


class Server(Protocol):
    """An image's own entry point, in a container."""

    # Where a client from outside its container would reach it.
    address: str

    def start(self) -> str | None:
        """Starts it, and returns None, or the reason if it would not start."""

    def ask(self, client: Probe, seconds: float) -> ProbeRun:
        """Returns the run of a probe that shares the server's loopback. The probe is stopped if the server ends."""

    def is_running(self) -> bool:
        """Returns whether its first process is alive."""

    def written_files(self) -> set[str]:
        """Returns the paths that it has added or changed so far, but for those on a mount."""

    def folder(self, path: str) -> AbstractContextManager[TarFile]:
        """Returns one of its folders as an archive, to be read once and in order."""

    def stop(self, seconds: float) -> bool:
        """Sends SIGTERM, and returns whether it ended in that time."""

    def ending(self) -> Finished:
        """Returns its exit status and its log so far, and whether any of its processes was killed for memory."""


class Executor(Protocol):
    """One place that runs the stages of one variant. Several threads use it at once."""

    @property
    def at_once(self) -> int | None:
        """Returns how many stages may run here at once, or None if this machine's cores decide."""

    def allocate(self, stage: BaseStage, image: Image) -> Allocation:
        """Returns the device that the stage gets here. A GPU must really show in a container, now or at its start."""

    def turn(self, stage: BaseStage, stopping: threading.Event) -> AbstractContextManager[Turn]:
        """Waits until the stage may run, and holds its turn. What waits raises `Unavailable` once `stopping` is set."""

    def clock(self) -> float:
        """Returns a time in seconds, which stands still while this turn's containers wait to be started."""

    def shares_devices(self) -> bool:
        """Returns whether two containers of a stage get the same memory and GPUs, as on one machine."""

    def shares_files(self) -> bool:
        """Returns whether a mount's path means the same files here as it does to this process."""

    def environment(self, stage: BaseStage, image: Image) -> Mapping[str, str]:
        """Returns the variables that a container of the stage starts with."""

    def probe(self, stage: BaseStage, image: Image, probe: Probe) -> ProbeRun:
        """Returns the run of the probe, in a new container with no network."""

    def server(
        self, stage: BaseStage, image: Image, args: Sequence[str] | None
    ) -> AbstractContextManager[Server]:
        """Returns a server that has not started, with `args` in place of `CMD`. It is removed when the block ends."""

    def files(self, image: Image) -> AbstractContextManager[Files]:
        """Returns the image's files, to read without running it."""

    def layer_sizes(self, image: Image) -> LayerSizes:
        """Returns the image's layers, with their sizes where those are known."""

    def locate(self, image: Image, paths: Collection[str]) -> Mapping[str, str]:
        """Returns the real path at which the image's Python finds each file, or would."""

    def survey_base(self, image: Image) -> Baseline | None:
        """Returns what the pinned base holds, or None unless that is at hand and the image is built on it."""

    def kernel_target(self) -> KernelTarget:
        """Returns what compiling the variant's kernels here would need."""

    def client_env(self, image: Image) -> Mapping[str, str]:
        """Returns the variables with which a program on the host finds the image."""
