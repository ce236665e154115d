"""What a variant's kernels should be: by a fresh build, or by the pins where no compiler can be had."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from imagegate.config.kernel_pins import KernelPin
from imagegate.errors import Reason, Unavailable
from imagegate.kernels import gate
from imagegate.kernels.build import KernelTarget, build_plans
from imagegate.kernels.pins import differences, pinned_abi, stale
from imagegate.kernels.plan import KernelPlan


@dataclass(frozen=True)
class Expectations:
    """The modules that a variant's kernels should hold."""

    # By kernel.
    modules: dict[str, list[gate.Expected]]
    # How the pins differ from the repository.
    stale: tuple[str, ...] = ()
    # Why there was no fresh build, if there was none.
    no_compiler: str = ""

    @property
    def basis(self) -> str:
        """Returns what the modules are compared with, in words."""
        return f"the pinned hashes ({self.no_compiler})" if self.no_compiler else "a fresh build"


def expect(
    plans: Sequence[KernelPlan], pinned: Sequence[KernelPin], target: KernelTarget, variant_name: str
) -> Expectations:
    """Returns the modules of a fresh build, or else of the pins.

    Raises Drift if there is neither a compiler nor a pin that still holds.
    """
    abi, rules = pinned_abi(pinned), {plan.name: plan.kernel.tokens for plan in plans}
    try:
        built = build_plans(plans, target, abi)
    except Unavailable as error:
        if changes := list(differences([plan.pin(abi) for plan in plans], pinned)):
            changes.append(f"and no fresh build can be made: {error.problem}")
            raise stale(changes, variant_name) from error
        modules = {pin.name: gate.from_pin(pin, rules[pin.name]) for pin in pinned}
        return Expectations(modules, no_compiler=error.problem)
    modules = {kernel.name: gate.from_build(kernel, rules[kernel.name]) for kernel in built}
    return Expectations(modules, tuple(differences([kernel.pin for kernel in built], pinned)))


def reasons(verdicts: Sequence[gate.ModuleVerdict], where: str) -> Iterator[Reason]:
    """Yields a reason to refuse for each module that is absent, differs, or breaks a token rule."""
    for verdict in verdicts:
        module = f"module {verdict.name} for {verdict.arch}"
        if verdict.result == "ABSENT":
            yield Reason(
                "kernel-absent", message=f"the wrong kernel shipped: {module} is ABSENT from {where}"
            )
        if verdict.result == "MISMATCH":
            problem = f"the wrong kernel shipped: {module} in {where} is a MISMATCH"
            yield Reason("kernel-mismatch", message="\n  ".join([problem, *verdict.details]))
        for broken in verdict.broken_rules:
            yield Reason("token-rule", message=f"{module} breaks a token rule: {broken}")
