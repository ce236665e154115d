"""The gate on a file that a user names: which modules it has to hold."""

from collections.abc import Sequence
from pathlib import Path

from imagegate.binary.cuda.ptx_scan import DeviceCode
from imagegate.binary.elf import dynamic
from imagegate.binary.elf.layout import ElfError
from imagegate.errors import BadInput, suggest
from imagegate.kernels import gate
from imagegate.kernels.expectations import Expectations
from imagegate.kernels.plan import KernelPlan


def judge_file(
    path: Path,
    codes: Sequence[DeviceCode],
    plans: Sequence[KernelPlan],
    expected: Expectations,
    wanted: Sequence[str],
) -> list[gate.ModuleVerdict]:
    """Returns a verdict on each module that the file must hold, or on those that `wanted` selects.

    A kernel's library must hold that kernel, a .ptx file one module, and any other file every module.
    """
    names = (path.name, _soname(path))
    own = next((plan for plan in plans if plan.library_name in names), None)
    everything = [module for modules in expected.modules.values() for module in modules]
    modules = expected.modules[own.name] if own and not wanted else everything
    verdicts = gate.judge(modules, codes, exclusive=bool(own and not wanted))
    if wanted:
        for selector in wanted:
            if not any(_is_selected(verdict, selector) for verdict in verdicts):
                known = {name for v in verdicts for name in (v.name, f"{v.name}@{v.arch}")}
                raise BadInput(f"the variant has no module '{selector}'", remedy=suggest(selector, known))
        return [verdict for verdict in verdicts if any(_is_selected(verdict, name) for name in wanted)]
    present = [verdict for verdict in verdicts if verdict.result != "ABSENT"]
    return present if present and [code.form for code in codes] == ["text"] else verdicts


def _is_selected(verdict: gate.ModuleVerdict, selector: str) -> bool:
    name, _, arch = selector.lower().partition("@")
    return name in ("", verdict.name.lower()) and arch in ("", verdict.arch)


def _soname(path: Path) -> str | None:
    try:
        return dynamic.read(path).soname if path.is_file() else None
    except ElfError:
        return None
