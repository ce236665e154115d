"""Running stages and their controls side by side."""

import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from imagegate import console
from imagegate.engine.client import Image
from imagegate.hashing import fingerprint
from imagegate.image.proofs import UNPATCHED, checked_controls, controls_of, proof_controls
from imagegate.image.variant import Variant
from imagegate.verify import results
from imagegate.verify.checks.protocol import check_of
from imagegate.verify.contents.masking import masked
from imagegate.verify.evidence import Finding
from imagegate.verify.executors.lookup import interrupt_executors
from imagegate.verify.executors.protocol import NotRun
from imagegate.verify.judging.comparison import compare
from imagegate.verify.judging.emulation import without_speed
from imagegate.verify.judging.findings import with_read_only_advice
from imagegate.verify.planning import PlannedStage
from imagegate.verify.subject import Compared, Subject

_MOST_AT_ONCE = 8

# A stage's finding, and the seconds that it took.
_Timed = tuple[Finding, float]


@dataclass(frozen=True)
class Scheduler:
    """One run of a variant's stages on an image and on its controls."""

    variant: Variant
    image: Image
    # As in `Subject`.
    name: str
    controls: Callable[[Collection[str]], Mapping[str, Image]]
    # Whether a control runs even if its earlier finding stands.
    force: bool
    _stopping: threading.Event = field(default_factory=threading.Event)

    def run(
        self, plans: Sequence[PlannedStage], report: Callable[[PlannedStage, Finding, float], None]
    ) -> None:
        """Reports each stage's verdict and its seconds, in order. An error or an interruption loses no failure."""
        variant = self.variant
        keys = {p.stage.name: checked_controls(variant, p.stage) if p.device.available else () for p in plans}
        runnable = (plan.stage for plan in plans if plan.device.available)
        needed = list(dict.fromkeys(key for stage in runnable for key in controls_of(variant, stage)))
        images = self.controls(needed) if needed else {}
        own: dict[str, Future[_Timed]] = {}
        controls: dict[str, dict[str, Future[Finding]]] = {}
        # What runs on engines shares one pool, and what runs on clusters another.
        cores = min(_MOST_AT_ONCE, max(2, os.cpu_count() or 2))
        pools = {
            size: ThreadPoolExecutor(size or cores) for size in {plan.executor.at_once for plan in plans}
        }
        submitted: dict[ThreadPoolExecutor, list[Future[Any]]] = {pool: [] for pool in pools.values()}

        def finish(plan: PlannedStage) -> None:
            finding, seconds = own[plan.stage.name].result()
            if finding.result == "passed":
                found = {key: control.result() for key, control in controls[plan.stage.name].items()}
                proofs = {name: found[key] for name, key in proof_controls(variant, plan.stage).items()}
                finding = masked(compare(finding, found.get(UNPATCHED), proofs), variant)
            report(plan, finding, seconds)
            del own[plan.stage.name]

        with ExitStack() as running:
            for pool in pools.values():
                running.enter_context(pool)
            try:
                for plan in sorted(plans, key=self._place_in_line):
                    name, is_on_base = plan.stage.name, plan.stage.runs_beside == UNPATCHED
                    compared = Compared("the base", lambda: images[UNPATCHED]) if is_on_base else plan.release
                    pool = pools[plan.executor.at_once]
                    before = submitted[pool][:] if plan.stage.runs_alone else []
                    own[name] = pool.submit(self._check, plan, self.image, "", compared, before)
                    controls[name] = {k: pool.submit(self._control, plan, images[k], k) for k in keys[name]}
                    submitted[pool] += [own[name], *controls[name].values()]
                for plan in plans:
                    finish(plan)
            except BaseException:
                known = [plan for plan in plans if _said_no(own.get(plan.stage.name))]
                self._stopping.set()
                for pool in pools.values():
                    pool.shutdown(wait=False, cancel_futures=True)
                interrupt_executors()
                for plan in known:
                    finish(plan)
                raise

    def _place_in_line(self, plan: PlannedStage) -> tuple[bool, float]:
        """The slowest first, so that no core idles at the end; and last of all, those that wait for the rest."""
        return plan.stage.runs_alone, -results.usual_seconds(self.variant.name, plan.stage.name)

    def _check(
        self,
        plan: PlannedStage,
        image: Image,
        control: str,
        compared: Compared | None = None,
        after: Collection[Future[Any]] = (),
    ) -> _Timed:
        if not plan.device.available:
            return Finding(result="not-run", summary=plan.device.description, conclusive=False), 0.0
        wait(after)
        stage, check = plan.stage, check_of(plan.stage, self.variant)
        title = f"Stage {stage.name} of {self.variant.name}{self.variant.on_platform}" + (
            f" (control: {control})" if control else ""
        )
        with plan.executor.turn(stage, self._stopping) as turn:
            started = turn.executor.clock()
            try:
                with console.step(title):
                    finding = check.run(
                        Subject(turn.executor, image, image.id if control else self.name, compared)
                    )
            except NotRun as trouble:
                finding = Finding(result="not-run", summary=trouble.in_lines, conclusive=False)
            finding = (
                without_speed(finding, bool(control) and control != UNPATCHED)
                if plan.device.emulated
                else finding
            )
            finding = replace(with_read_only_advice(stage, finding), pods=tuple(turn.pods))
            return masked(finding, self.variant), turn.executor.clock() - started

    def _control(self, plan: PlannedStage, image: Image, key: str) -> Finding:
        identity = (image.id, fingerprint(plan.definition, plan.reuse_key), plan.device.description)
        if not self.force and (earlier := results.control_finding(*identity)):
            return earlier
        finding, _ = self._check(plan, image, key)
        # Only what lets a stage pass is kept, so that a failure is always looked at afresh.
        useful = finding.result == "passed" if key == UNPATCHED else finding.is_proof and finding.conclusive
        if useful and plan.reuse_key is not None and not self._stopping.is_set():
            results.record_control(*identity, finding)
        return finding


def _said_no(check: Future[_Timed] | None) -> bool:
    if check is None or not check.done() or check.exception():
        return False
    finding, _ = check.result()
    return finding.result == "failed" and finding.conclusive
