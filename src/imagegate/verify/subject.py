"""The image under test, as a check sees it."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from imagegate.config.stages import BaseStage, Mount
from imagegate.engine import containers
from imagegate.engine.client import Engine, Image
from imagegate.engine.containers import Gpus, Job
from imagegate.engine.files import ImageFiles
from imagegate.errors import BadInput, Unavailable
from imagegate.image.inspect.probing import ProbeRun, run_probe
from imagegate.image.inspect.survey import Located, Surveyor
from imagegate.image.variant import Variant
from imagegate.verify.evidence import Finding
from imagegate.verify.findings import judge
from imagegate.verify.mounts import host_path

PROBES = "imagegate.verify.probes"


@dataclass(frozen=True)
class Subject:
    variant: Variant
    engine: Engine
    image: Image
    files: ImageFiles
    # What names exactly this image to another program: a reference by digest, or else the ID.
    name: str
    gpus: Gpus

    def locate(self, paths: Collection[str]) -> Mapping[str, Located]:
        """Where the image's Python finds each file."""
        return Surveyor(self.engine, self.image, self.variant.config.python, {}).survey(paths).files

    def job(self, stage: BaseStage, inputs: Mapping[str, bytes] | None = None) -> Job:
        """A container with the stage's settings, and otherwise the image's own."""
        return Job(
            self.image,
            None,
            inputs=inputs or {},
            env=stage.env,
            user=stage.user,
            timeout=stage.timeout,
            memory=stage.memory,
            shm_size=stage.shm_size,
            mounts=mounts_of(self.variant, self.engine, stage),
            read_only=stage.read_only,
            gpus=self.gpus,
        )

    def ask(
        self, stage: BaseStage, name: str, request: object, inputs: Mapping[str, bytes] | None = None
    ) -> ProbeRun:
        """Run `verify/probes/<name>.py`, for a check that judges the answer itself."""
        job = self.job(stage, inputs)
        return run_probe(self.engine, job, self.variant.config.python, f"{PROBES}.{name}", request)

    def probe(
        self, stage: BaseStage, name: str, request: object, inputs: Mapping[str, bytes] | None = None
    ) -> Finding:
        """Run a probe that answers as `probes.report.answer` does."""
        return judge(stage, self.ask(stage, name, request, inputs))


def mounts_of(variant: Variant, engine: Engine, stage: BaseStage) -> list[tuple[str, str]]:
    """Returns the stage's mounts as that engine takes them. A missing source never becomes an empty one."""
    return [(_source(variant, engine, stage, mount), mount.target) for mount in stage.mounts]


def _source(variant: Variant, engine: Engine, stage: BaseStage, mount: Mount) -> str:
    named = f"{variant.described_in}: the stage '{stage.name}' mounts {mount.source}"
    if path := host_path(variant, mount):
        # Docker refuses a path that its host lacks. Podman would make it.
        if engine.is_podman and containers.shares_files(engine) and not os.path.exists(path):
            raise Unavailable(f"{named}, which does not exist", remedy="Put it there, or correct `source`.")
        return mount.source if os.path.isabs(mount.source) else os.path.realpath(path)
    if not containers.has_volume(engine, mount.source):
        raise BadInput(
            f"{named}, which is neither in the repository nor a volume of the engine at {engine.host}",
            remedy="Correct `source`, add that folder to the repository, or create and fill that volume.",
        )
    return mount.source
