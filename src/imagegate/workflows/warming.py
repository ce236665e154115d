"""`warm-up`: running a variant's server on its device, and keeping what it compiles for later builds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event

from imagegate import console
from imagegate.errors import BadInput, Reason, Refused, Unavailable
from imagegate.image.build.image import build_image
from imagegate.image.native import caches
from imagegate.image.variant import Variant
from imagegate.verify.checks.warm.check import Exercise
from imagegate.verify.checks.warm.settings import WarmStage
from imagegate.verify.contents.masking import masked
from imagegate.verify.evidence import Finding
from imagegate.verify.executors.lookup import executor_for
from imagegate.verify.executors.protocol import Server
from imagegate.verify.subject import Subject
from imagegate.workflows.results import Result
from imagegate.workflows.stage_images import StageImages


@dataclass(frozen=True)
class CacheArchive:
    """What one stage's server compiled on one device."""

    stage: str
    device: str
    path: Path
    # How many files each cache has.
    files: Mapping[str, int]


class WarmUp(Result):
    """The archives that were written, and the outdated ones that were removed. A dry run has neither."""

    variant: str
    stages: list[str]
    archives: list[CacheArchive]
    removed: list[str]


@dataclass(frozen=True)
class _Harvest(Exercise):
    path: Path
    counts: dict[str, int] = field(default_factory=dict)

    def _exercise(self, server: Server) -> Finding:
        finding = super()._exercise(server)
        if finding.result == "passed":
            with server.folder(caches.FOLDER) as archive:
                self.counts.update(caches.write_archive(archive, self.path))
        return finding


def warm_up(name: str, enabled: Collection[str], wanted: Collection[str], dry: bool) -> WarmUp:
    """Writes an archive for each `warm` stage, or each that is `wanted`. Raises Refused if a server fails its stage."""
    variant = Variant.find(name, enabled).per_platform()[0]
    known = {stage.name: stage for stage in variant.stages if isinstance(stage, WarmStage)}
    if not variant.config.compile_caches or not known:
        raise BadInput(
            f"{variant.described_in} has nothing to warm up",
            remedy="Set `compile_caches: true`, and add a stage with `check: warm` and the requests to send.",
        )
    if unknown := sorted({*wanted} - {*known}):
        raise BadInput(f"'{unknown[0]}' is no `warm` stage", remedy=f"Name one of: {', '.join(known)}")
    stages = [stage for stage in known.values() if not wanted or stage.name in wanted]
    result = WarmUp(variant.name, [stage.name for stage in stages], [], [])
    if dry:
        return result
    # With no caches, so that an archive holds all that its own device needs, and nothing of another's.
    built = build_image(replace(variant, cold=True))
    images = StageImages.of(built, stages)
    image = images.ready(built.stack)
    for stage in stages:
        executor = executor_for(variant, images, stage.runs_on)
        if not (device := executor.allocate(stage, image)).available:
            raise Unavailable(
                f"the stage {stage.name} cannot run here",
                details=device.description.splitlines(),
                remedy="Run this on a host with that GPU, or give the stage `runs_on`.",
            )
        harvest = _Harvest(stage, variant, caches.archive_path(variant, device.description, stage.name))
        with (
            console.step(f"Warming up {variant.name} with the stage {stage.name}"),
            executor.turn(stage, Event()) as turn,
        ):
            finding = masked(harvest.run(Subject(turn.executor, image, image.id)), variant)
        if finding.result != "passed":
            console.note("\n".join(finding.log.splitlines()[-20:]))
            raise Refused(
                f"the server of {variant.name} failed the stage {stage.name}",
                [Reason("failed", stage.name, finding.summary)],
                remedy="Correct the server or the stage's requests, and run the command again.",
            )
        result.archives.append(CacheArchive(stage.name, device.description, harvest.path, harvest.counts))
    # The archives of a run with other overlays on are not outdated by this one.
    for outdated in [] if enabled else caches.outdated(variant):
        (variant.repository.root / outdated).unlink()
        result.removed.append(outdated)
    return result
