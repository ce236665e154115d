"""The `ptx` stage: the libraries in the image are what the source compiles to, and suit each declared GPU."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from imagegate.binary.cuda.ptx_scan import DeviceCode, damage_reported, opened, scan
from imagegate.config.kernel_pins import KernelPin
from imagegate.errors import BadInput, Drift
from imagegate.hashing import sha256
from imagegate.host import storage
from imagegate.kernels import gate, gpus
from imagegate.kernels.expectations import Expectations, expect, reasons
from imagegate.kernels.headers import named_files
from imagegate.kernels.pins import stale
from imagegate.kernels.plan import KernelPlan, definition_hash, load_plans
from imagegate.kernels.torch.extension import stamp
from imagegate.verify.checks.protocol import Check
from imagegate.verify.checks.ptx.settings import PtxStage
from imagegate.verify.evidence import Finding
from imagegate.verify.executors.protocol import Files, Probe
from imagegate.verify.judging.findings import judge
from imagegate.verify.subject import Subject

_FILES_PROBE = "imagegate.verify.checks.files.probe"
_SHOWN = 5


class PtxCheck(Check[PtxStage]):
    """Compares the image's kernels with what their source compiles to."""

    @property
    def reusable(self) -> bool:
        """Returns False if the compiler reads files of this host, which no definition can hold."""
        variant = self.variant
        plans = load_plans(variant.repository, variant.config, variant.pins.base.stand_in)
        return not any(pin.headers for pin in variant.pins.kernels) and not any(map(named_files, plans))

    def definition(self) -> Mapping[str, object]:
        """Returns the hash of the kernels' sources, flags and rules."""
        variant = self.variant
        return {"expects": definition_hash(variant.repository, variant.config, variant.pins.base.stand_in)}

    def run(self, subject: Subject) -> Finding:
        """Returns the verdict on the kernels' libraries and bindings, and on the stage's other libraries."""
        stage, variant, executor = self.stage, self.variant, subject.executor
        plans = load_plans(variant.repository, variant.config, variant.pins.base.stand_in)
        if not plans and not stage.libraries:
            return Finding(result="failed", summary="nothing to judge: no `kernels`, and no `libraries`")
        try:
            expected = expect(plans, variant.pins.kernels, executor.kernel_target(), variant.name)
        except Drift as error:
            return Finding(result="failed", summary=str(error), conclusive=False)
        problems = [str(stale(expected.stale, variant.name))] if expected.stale else []
        places = executor.locate(subject.image, [*(plan.library_path for plan in plans), *stage.libraries])
        pins = {pin.name: pin for pin in variant.pins.kernels}
        log: list[str] = []
        with executor.files(subject.image) as files:
            for plan in plans:
                if (library := files.read(places[plan.library_path])) is None:
                    problems.append(f"the kernel {plan.name} is ABSENT: the image has no {plan.library_path}")
                else:
                    problems += _kernel_problems(stage, library, plan, expected, log)
                    if plan.kernel.binding and stamp(pins[plan.name]).encode() not in library:
                        problems.append(
                            f"the wrong kernel shipped: {plan.library_path} was not built from the pinned "
                            f"sources and flags for torch {pins[plan.name].torch}"
                        )
            for path in stage.libraries:
                problems += _library_problems(stage, files, path, places[path])
        binding = _binding_failure(stage, subject, plans, pins)
        if binding and not problems:
            return binding
        if problems:
            summary = "\n".join([*problems, binding.summary] if binding else problems)
            return Finding(result="failed", summary=summary, log="\n".join(log))
        return Finding(result="passed", summary=_summary(stage, plans, expected), log="\n".join(log))


def _binding_failure(
    stage: PtxStage, subject: Subject, plans: Sequence[KernelPlan], pins: Mapping[str, KernelPin]
) -> Finding | None:
    """The binding picks the library and, without one, compiles the source that shipped. So both count."""
    files = [
        {"path": path, "sha256": sha256(data), "before": None, "locations": ()}
        for plan in plans
        for path, data in plan.shipped_text(pins[plan.name].headers).items()
    ]
    # The entry point and the set of packages are for the `files` stage to judge.
    probe = Probe(_FILES_PROBE, {"files": files, "needs": (), "entry_point": (), "base_packages": None})
    finding = judge(stage, subject.executor.probe(stage, subject.image, probe)) if files else None
    return finding if finding and finding.result != "passed" else None


def _kernel_problems(
    stage: PtxStage, library: bytes, plan: KernelPlan, expected: Expectations, log: list[str]
) -> Iterator[str]:
    path = plan.library_path
    try:
        with damage_reported(path):
            codes = scan(library)
            verdicts = gate.judge(expected.modules[plan.name], codes, exclusive=True)
            declared = stage.architectures or plan.architectures
            unsuited = list(gpus.problems(_named(codes, plan), declared, stage.oldest_driver))
    except BadInput as error:
        yield error.problem
        return
    log += [f"{v.result:8} {v.name} {v.arch} {' '.join(v.found_md5)}".rstrip() for v in verdicts]
    yield from (reason.message for reason in reasons(verdicts, path))
    yield from (f"{path}: {problem}" for problem in unsuited)


def _named(codes: Sequence[DeviceCode], plan: KernelPlan) -> Sequence[DeviceCode]:
    """Another vendor's fatbin gives its architecture as a number that only the toolchain has a name for."""
    if plan.toolchain.ptx or len(plan.architectures) != 1:
        return codes
    return [dataclasses.replace(code, arch=plan.architectures[0]) for code in codes if not code.is_ptx]


def _library_problems(stage: PtxStage, files: Files, path: str, place: str) -> list[str]:
    # Another project's library may be hundreds of megabytes.
    with storage.scratch_directory() as folder:
        if not files.download(place, folder / "library"):
            return [f"{path} is not in the image"]
        try:
            with opened(folder / "library") as library, damage_reported(path):
                if not (codes := [code for code in scan(library) if code.form == "fatbin"]):
                    return [f"{path} holds no fatbin"]
                problems = list(gpus.problems(codes, stage.architectures, stage.oldest_driver))
        except BadInput as error:
            return [error.problem]
    more = [f"and {len(problems) - _SHOWN} more of the kind"] if len(problems) > _SHOWN else []
    return [f"{path}: {problem}" for problem in (*problems[:_SHOWN], *more)]


def _summary(stage: PtxStage, plans: Sequence[KernelPlan], expected: Expectations) -> str:
    count = sum(map(len, expected.modules.values()))
    declared = stage.architectures or dict.fromkeys(arch for plan in plans for arch in plan.architectures)
    parts = (
        [f"{count} {'module equals' if count == 1 else 'modules equal'} {expected.basis}"] if count else []
    )
    if extensions := [plan.name for plan in plans if plan.kernel.binding]:
        parts.append(f"built from the pinned source for the image's torch: {', '.join(extensions)}")
    driver = f" from driver {stage.oldest_driver}" if stage.oldest_driver else ""
    if count or stage.libraries:
        parts.append(f"there is code for {', '.join(declared)}{driver}")
    if any(plan.kernel.tokens and not plan.toolchain.ptx for plan in plans):
        parts.append("token rules need PTX, and were not applied")
    return "; ".join(parts)
