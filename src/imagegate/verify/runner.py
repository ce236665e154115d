"""Running a variant's stages side by side, each in containers of its own."""

import importlib
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cache

from msgspec.structs import replace

from imagegate import console
from imagegate.config.stages import BaseStage
from imagegate.engine import transfer
from imagegate.engine.client import Engine, Image
from imagegate.engine.connect import connect, stop_containers
from imagegate.engine.containers import Gpus, shares_files
from imagegate.engine.files import ImageFiles
from imagegate.errors import BadInput, Unavailable, suggest
from imagegate.hashing import fingerprint
from imagegate.image.build.controls import build_controls
from imagegate.image.build.image import BuiltImage
from imagegate.image.inputs import Inputs, inputs_of, is_built_from
from imagegate.image.labels import BuildLabels
from imagegate.image.proofs import UNPATCHED, controls_of, proof_controls
from imagegate.image.variant import Variant
from imagegate.verify import results
from imagegate.verify.checks.host.settings import HostStage
from imagegate.verify.comparison import compare
from imagegate.verify.contents.masking import masked
from imagegate.verify.definition import definitions
from imagegate.verify.devices import Offer, find_gpus
from imagegate.verify.evidence import LONGEST_LOG, BaseRecord, Evidence, Finding, missed_speed
from imagegate.verify.findings import with_read_only_advice
from imagegate.verify.mounts import mounted_files, reuse_key
from imagegate.verify.subject import Subject

_LONGEST_SUMMARY = 16_000
_MOST_AT_ONCE = 8


@dataclass(frozen=True)
class ImageToVerify:
    """An image in an engine, and what else its stages need to know."""

    image: Image
    # What names exactly this image to another program.
    name: str
    # The controls with these keys. Called only if a stage that needs them has to run.
    controls: Callable[[Collection[str]], Mapping[str, Image]]
    base: Callable[[], BaseRecord | None] = lambda: None
    # The tree's inputs, where they take more to work out than `inputs_of`.
    inputs: Inputs | None = None
    # For each stage, what the registry has of it: see `Evidence.follows`.
    follows: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, built: BuiltImage) -> "ImageToVerify":
        return cls(
            built.image,
            built.image.id,
            lambda keys: build_controls(built.variant, built.engine, keys),
            lambda: BaseRecord(
                pinned=str(built.variant.pins.base), id=built.base.id, packages=built.packages()
            ),
        )


@dataclass(frozen=True)
class StageRun:
    evidence: Evidence
    cached: bool
    # False for a failure under other inputs than the image's own, which says nothing against the image.
    recorded: bool = True


@dataclass(frozen=True)
class _Setting:
    """What a stage meets on this machine, noted before it runs."""

    offer: Offer
    mounted: str
    # None if the stage reads what cannot be seen from here, so that no earlier result stands for it.
    reuse_key: str | None


def select_stages(variant: Variant, names: Collection[str]) -> tuple[BaseStage, ...]:
    known = [stage.name for stage in variant.stages]
    for name in names:
        if name not in known:
            waiting = next((s.with_overlay for s in variant.config.stages if s.name == name), None)
            raise BadInput(
                f"the variant {variant.name} has no stage '{name}'"
                + (" with these overlays" if waiting else ""),
                remedy=f"Add --enable={waiting}." if waiting else suggest(name, known),
            )
    if not known:
        raise BadInput(
            f"{variant.described_in} lists no stage, so there is nothing to verify",
            remedy="Add one under `stages:`, such as {name: files, check: files}.",
        )
    return tuple(stage for stage in variant.stages if not names or stage.name in names)


def verify(
    variant: Variant,
    engine: Engine,
    candidate: ImageToVerify,
    names: Collection[str] = (),
    force: bool = False,
    reusable: Callable[[Evidence], bool] = lambda _: True,
) -> list[StageRun]:
    """Run the named stages, or all.

    An earlier pass of the same check, image, device and mounted files stands, unless forced or `reusable`
    refuses it. A host stage always runs.
    """
    return _Verification(variant, engine, candidate, force, reusable).run(select_stages(variant, names))


def try_stage(variant: Variant, engine: Engine, image: Image, stage: BaseStage) -> Finding:
    """Returns what one stage finds on any image of the engine, with no GPU and no controls. Nothing is recorded."""
    check = importlib.import_module(f"imagegate.verify.checks.{stage.check}.check")
    with ImageFiles(engine, image) as files:
        finding: Finding = check.run(stage, Subject(variant, engine, image, files, image.id, Gpus()))
    return finding


class _Verification:
    def __init__(
        self,
        variant: Variant,
        engine: Engine,
        candidate: ImageToVerify,
        force: bool,
        reusable: Callable[[Evidence], bool],
    ) -> None:
        self.variant, self.engine, self.candidate, self.force = variant, engine, candidate, force
        self.reusable = reusable
        self.definitions = definitions(variant)
        self.pins_hash = variant.pins.build_hash(variant.enabled)
        self.inputs = candidate.inputs or inputs_of(variant)
        # A failure under other inputs than the image's own says nothing against the image.
        self.is_own_image = is_built_from(BuildLabels.read(candidate.image.labels), self.inputs)
        self._gpus = cache(self._find_gpus)
        self._stopping = threading.Event()
        # Benchmarks share no card with each other.
        self._gpu_turn = threading.Lock()

    def run(self, stages: Sequence[BaseStage]) -> list[StageRun]:
        settings = {stage.name: self._setting(stage) for stage in stages}
        runs = {s.name: run for s in stages if (run := self._earlier_pass(s, settings[s.name]))}
        if pending := [stage for stage in stages if stage.name not in runs]:
            runs |= self._run_all(pending, settings)
        return [runs[stage.name] for stage in stages]

    def _run_all(self, stages: Sequence[BaseStage], settings: Mapping[str, _Setting]) -> dict[str, StageRun]:
        keys = {s.name: controls_of(self.variant, s) if settings[s.name].offer.gpus else () for s in stages}
        needed = list(dict.fromkeys(key for stage_keys in keys.values() for key in stage_keys))
        control_images = self.candidate.controls(needed) if needed else {}
        base = self.candidate.base()
        own: dict[str, Future[tuple[Finding, float]]] = {}
        controls: dict[str, dict[str, Future[Finding]]] = {}
        runs: dict[str, StageRun] = {}

        def finish(stage: BaseStage) -> None:
            finding, seconds = own[stage.name].result()
            if finding.result == "passed":
                found = {key: control.result() for key, control in controls[stage.name].items()}
                proofs = {name: found[key] for name, key in proof_controls(self.variant, stage).items()}
                finding = masked(compare(finding, found.get(UNPATCHED), proofs), self.variant)
            runs[stage.name] = self._record(
                self._evidence(stage, settings[stage.name], finding, seconds, base)
            )

        with ThreadPoolExecutor(min(_MOST_AT_ONCE, max(2, os.cpu_count() or 2))) as pool:
            try:
                # The slowest first, so that no core idles at the end.
                for stage in sorted(stages, key=lambda s: -results.usual_seconds(self.variant.name, s.name)):
                    setting = settings[stage.name]
                    own[stage.name] = pool.submit(self._check, stage, setting.offer, self.candidate.image, "")
                    controls[stage.name] = {
                        key: pool.submit(self._control, stage, setting, control_images[key], key)
                        for key in keys[stage.name]
                    }
                for stage in stages:
                    finish(stage)
                return runs
            except BaseException:
                # Another stage's error, or an interruption, must not lose a failure that is already known.
                known = [s for s in stages if s.name not in runs and _said_no(own.get(s.name))]
                self._stopping.set()
                pool.shutdown(wait=False, cancel_futures=True)
                stop_containers()
                for stage in known:
                    finish(stage)
                raise

    def _record(self, evidence: Evidence) -> StageRun:
        if recorded := self.is_own_image or evidence.result != "failed":
            results.record(evidence)
        return StageRun(evidence, cached=False, recorded=recorded)

    def _setting(self, stage: BaseStage) -> _Setting:
        offer, mounted = self._offer(stage), mounted_files(self.variant, stage)
        # A host command may read anything: its own program, a scanner's database, the network.
        unseen = isinstance(stage, HostStage) or (
            stage.mounts
            and offer.gpus
            and not shares_files(connect(stage.runs_on) if stage.runs_on else self.engine)
        )
        return _Setting(offer, mounted, None if unseen else reuse_key(self.variant, stage))

    def _engine_with(self, stage: BaseStage, image: Image) -> Engine:
        if not stage.runs_on:
            return self.engine
        engine = connect(stage.runs_on)
        transfer.ensure_present(image, self.engine, engine)
        return engine

    def _offer(self, stage: BaseStage) -> Offer:
        if not stage.needs and not stage.runs_on:
            return Offer(Gpus(), "cpu")
        try:
            engine = self._engine_with(stage, self.candidate.image)
        except Unavailable as error:
            return Offer(None, error.problem)
        if not stage.needs:
            return Offer(Gpus(), f"cpu on {engine.info['Name']}")
        return self._gpus(engine, stage.gpus)

    def _find_gpus(self, engine: Engine, count: int) -> Offer:
        config = self.variant.config
        with console.step("Looking for a GPU"):
            return find_gpus(engine, self.candidate.image, config.python, config.device, count)

    def _earlier_pass(self, stage: BaseStage, setting: _Setting) -> StageRun | None:
        earlier = results.newest(self.candidate.image.id, self.variant.name, stage.name)
        if self.force or earlier is None or earlier.result != "passed" or not self.reusable(earlier):
            return None
        then = (earlier.definition, earlier.pins, earlier.device, earlier.reuse_key)
        now = (self.definitions[stage.name], self.pins_hash, setting.offer.description, setting.reuse_key)
        return StageRun(earlier, cached=True) if then == now else None

    def _check(self, stage: BaseStage, offer: Offer, image: Image, control: str) -> tuple[Finding, float]:
        if offer.gpus is None:
            return Finding(result="not-run", summary=offer.description, conclusive=False), 0.0
        engine = self._engine_with(stage, image)
        check = importlib.import_module(f"imagegate.verify.checks.{stage.check}.check")
        title = f"Stage {stage.name} of {self.variant.name}" + (f" (control: {control})" if control else "")
        with self._gpu_turn if stage.needs else nullcontext(), ImageFiles(engine, image) as files:
            if self._stopping.is_set():
                raise Unavailable("interrupted")
            started = time.monotonic()
            name = image.id if control else self.candidate.name
            with console.step(title):
                finding: Finding = check.run(
                    stage, Subject(self.variant, engine, image, files, name, offer.gpus)
                )
            return masked(with_read_only_advice(stage, finding), self.variant), time.monotonic() - started

    def _control(self, stage: BaseStage, setting: _Setting, image: Image, key: str) -> Finding:
        check = fingerprint(self.definitions[stage.name], setting.reuse_key)
        identity = (image.id, check, setting.offer.description)
        if not self.force and (earlier := results.control_finding(*identity)):
            return earlier
        finding, _ = self._check(stage, setting.offer, image, key)
        # Only what lets a stage pass is kept, so that a failure is always looked at afresh.
        useful = finding.result == "passed" if key == UNPATCHED else finding.is_proof and finding.conclusive
        if useful and setting.reuse_key is not None and not self._stopping.is_set():
            results.record_control(*identity, finding)
        return finding

    def _is_slow_again(self, stage: BaseStage, setting: _Setting, finding: Finding) -> bool:
        """A speed limit that is missed in a second run is no longer the machine's bad moment."""
        check = (self.variant.name, self.definitions[stage.name], setting.mounted, setting.offer.description)
        return (
            not finding.conclusive
            and missed_speed(finding.measurements)
            and any(
                (each.variant, each.definition, each.mounted, each.device) == check
                and missed_speed(each.measurements)
                for each in results.stored(self.candidate.image.id)
            )
        )

    def _evidence(
        self, stage: BaseStage, setting: _Setting, finding: Finding, seconds: float, base: BaseRecord | None
    ) -> Evidence:
        if self._is_slow_again(stage, setting, finding):
            finding = replace(finding, summary=f"{finding.summary}, as in an earlier run", conclusive=True)
        variant, labels = self.variant, BuildLabels.read(self.candidate.image.labels)
        return Evidence(
            variant=variant.name,
            stage=stage.name,
            definition=self.definitions[stage.name],
            image=self.candidate.image.id,
            pins=self.pins_hash,
            inputs=self.inputs.hash,
            mounted=setting.mounted,
            reuse_key="unseen" if setting.reuse_key is None else setting.reuse_key,
            enabled=variant.enabled,
            stand_in=variant.pins.base.stand_in or labels.stand_in,
            diagnostic=tuple(
                dict.fromkeys([*variant.pins.diagnostic_overlays(variant.enabled), *labels.diagnostic])
            ),
            base=base,
            result=finding.result,
            conclusive=finding.conclusive,
            summary=finding.summary[:_LONGEST_SUMMARY]
            + (" ... (cut)" if finding.summary[_LONGEST_SUMMARY:] else ""),
            measurements=finding.measurements,
            device=setting.offer.description if setting.offer.gpus else "none",
            platform=f"linux/{self.candidate.image.architecture}",
            follows=self.candidate.follows.get(stage.name, ()),
            finished=datetime.now(timezone.utc),
            seconds=round(seconds, 2),
            log=finding.log[-LONGEST_LOG:],
        )


def _said_no(check: "Future[tuple[Finding, float]] | None") -> bool:
    if check is None or not check.done() or check.exception():
        return False
    finding, _ = check.result()
    return finding.result == "failed" and finding.conclusive
