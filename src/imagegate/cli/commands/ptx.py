"""`ptx`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from imagegate.cli.command import VARIANT, Fields, command, listed, required

if TYPE_CHECKING:
    from imagegate.binary.cuda.ptx_scan import Code
    from imagegate.binary.cuda.ptx_summary import ModuleSummary
    from imagegate.config.kernel import KernelSettings

_NAME_WIDTH = 48
_SHOWN_CHOICES = 20


@command(
    example="invoke ptx --target=build/kernels/cpu/kernels_ptx.h --verify --variant=cpu",
    help={
        "target": "A C header, a program, a library, /proc/PID/exe, a .ptx file or a fatbin.",
        "module": "NAME, NAME@ARCH or an md5: print that module, or with --verify judge it alone.",
        "verify": "Compare with a fresh build of the variant's kernels.",
        "variant": VARIANT,
        "count": "A piece of PTX to count in each module, in place of the usual ones. May be repeated.",
        "machine-code": "List the entries of machine code as well.",
    },
    repeated=["count"],
)
def ptx(
    target: str = "",
    module: str = "",
    verify: bool = False,
    variant: str = "",
    count: Sequence[str] = (),
    machine_code: bool = False,
) -> Fields:
    """List the PTX modules in a file, print one, or compare them with the source. Needs no CUDA toolkit."""
    from imagegate import console
    from imagegate.binary.cuda.ptx_scan import opened, scan
    from imagegate.binary.cuda.ptx_summary import summarize_all
    from imagegate.errors import BadInput

    path, settings = Path(required("target", target)), _settings()
    if variant and not verify:
        raise BadInput("--variant has a meaning only with --verify", remedy="Add --verify, or remove it.")
    counted = [token for token in count if token.strip()] or settings.counted
    with opened(path) as data:
        everything = scan(data, settings.header_prefix)
        codes = [code for code in everything if code.is_ptx or machine_code]
        # Only JSON shows the SHA-256, which is a seventh of the work.
        summaries = summarize_all(codes, counted, with_sha256=console.stdout_is_reserved())
        if verify:
            return _verify(path, variant, listed([module]), everything, summaries)
        if not codes:
            _refuse_empty(path, everything)
        if module:
            return _dump(path, module, codes, summaries)
    _list(summaries, counted)
    return {"target": target, "modules": summaries}


def _settings() -> KernelSettings:
    from imagegate.config.kernel import KernelSettings
    from imagegate.config.repository import Repository
    from imagegate.errors import BadInput
    from imagegate.kernels.settings import load_settings

    try:
        repository = Repository.find()
    except BadInput:
        return KernelSettings()
    return load_settings(repository)


def _list(summaries: Sequence[ModuleSummary], counted: Sequence[str]) -> None:
    from imagegate import console

    def row(module: ModuleSummary) -> list[object]:
        name = module.name if len(module.name) <= _NAME_WIDTH else f"{module.name[: _NAME_WIDTH - 3]}..."
        start = [name, module.arch, module.version or "machine code", module.bytes]
        if module.kind != "ptx":
            return [*start, "", module.md5, "", *[""] * len(counted)]
        return [*start, module.lines, module.md5, len(module.entries), *(module.counts[t] for t in counted)]

    console.table(
        ("module", "arch", "ptx", "bytes", "lines", "md5", "entries", *counted), [*map(row, summaries)]
    )


def _refuse_empty(path: Path, everything: Sequence[Code]) -> None:
    from imagegate.errors import Reason, Refused

    held, remedy = (
        "it holds no fatbin, and no PTX as text",
        "Name the library or program that has the kernels.",
    )
    if everything:
        held = f"it holds machine code alone, for {', '.join(sorted({code.arch for code in everything}))}"
        remedy = "Add --machine-code to list that."
    reasons = [Reason("no-module", message=held)]
    raise Refused(f"no PTX module was found in {path}", reasons, remedy=remedy, fields={"modules": []})


def _dump(path: Path, wanted: str, codes: Sequence[Code], summaries: Sequence[ModuleSummary]) -> Fields:
    import msgspec

    from imagegate import console
    from imagegate.binary.cuda.ptx_summary import is_named
    from imagegate.errors import BadInput, Reason, Refused, suggest

    chosen = [
        (code, summary) for code, summary in zip(codes, summaries, strict=True) if is_named(summary, wanted)
    ]
    if not chosen:
        remedy = suggest(wanted, [*dict.fromkeys(summary.name for summary in summaries)][:_SHOWN_CHOICES])
        reasons = [Reason("no-module", message=f"no module, entry or md5 is '{wanted}'")]
        raise Refused(f"{path} does not hold that module", reasons, remedy=remedy, fields={"modules": []})
    if console.stdout_is_reserved():
        texts = [code.read().decode(errors="replace") if code.is_ptx else None for code, _ in chosen]
        modules = [{**msgspec.structs.asdict(s), "text": t} for (_, s), t in zip(chosen, texts, strict=True)]
        return {"target": str(path), "modules": modules}
    if len({summary.md5 for _, summary in chosen}) > 1:
        raise BadInput(
            f"{len(chosen)} modules of {path} go by the name '{wanted}'",
            details=[f"{summary.md5}  {summary.arch}  {summary.bytes} bytes" for _, summary in chosen],
            remedy=f"Name one by its md5 (--module={chosen[0][1].md5[:12]}), or as NAME@ARCH.",
        )
    console.say_bytes(chosen[0][0].pieces())
    return {}


def _verify(
    path: Path, variant: str, wanted: Sequence[str], codes: Sequence[Code], summaries: Sequence[ModuleSummary]
) -> Fields:
    from imagegate import console
    from imagegate.cli.commands.kernels import lazy_kernel_target
    from imagegate.config.repository import Repository
    from imagegate.errors import BadInput, Reason, Refused
    from imagegate.kernels.expectations import expect, reasons
    from imagegate.kernels.file_gate import judge_file
    from imagegate.kernels.pins import stale
    from imagegate.kernels.plan import load_plans

    repository = Repository.find()
    name = repository.choose_variant(variant)
    definition, pins = repository.variant(name), repository.pins(name)
    if not (plans := load_plans(repository, definition, pins.base.stand_in)):
        raise BadInput(f"the variant {name} has no kernels", remedy="Name one that has, with --variant.")
    expected = expect(plans, pins.kernels, lazy_kernel_target(repository, name, definition), name)
    verdicts = judge_file(path, codes, plans, expected, wanted)
    console.say(f"Compared with {expected.basis}:")
    console.table(
        ("module", "arch", "result", "token rules"),
        [(v.name, v.arch, v.result, "BROKEN" if v.broken_rules else "") for v in verdicts],
    )
    basis = "pins" if expected.no_compiler else "fresh-build"
    fields = {"target": str(path), "modules": summaries, "compared_with": basis, "verdicts": verdicts}
    drift = stale(expected.stale, name)
    if refusals := list(reasons(verdicts, path.name)):
        if expected.stale:
            refusals.append(Reason("pin-stale", message="\n  ".join([drift.problem, *drift.details])))
        remedy = (
            "Rebuild and relink it from this source. For a file with only some modules, add --module=NAME."
        )
        raise Refused(f"{path} fails the PTX gate of {name}", refusals, remedy=remedy, fields=fields)
    if expected.stale:
        drift.fields.update(fields)
        raise drift
    return fields
