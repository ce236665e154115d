"""`build-kernels` and `ptx`: GPU code, outside any image."""

from __future__ import annotations

from collections.abc import Sequence

from imagegate import console
from imagegate.cli.command import command, listed, required
from imagegate.errors import BadInput
from imagegate.workflows.tools import kernels, ptx_modules

_NAME_WIDTH = 48


@command(
    "invoke build-kernels --variant=cpu",
    out="The folder to write into. Default: build/kernels/VARIANT.",
    unpinned="Build what the pins do not describe, to try a change. No image takes it.",
)
def build_kernels(
    variant: str = "", out: str = "", unpinned: bool = False, dry: bool = False
) -> kernels.KernelFolder:
    """Compile a variant's kernels into libraries, PTX and a C header."""
    done = kernels.build(variant, out, unpinned, dry)
    if not done.plans:
        console.say(f"The variant {done.variant} has no kernels.")
    elif dry:
        for p in done.plans:
            console.say(
                f"Would build {p.name} for {', '.join(p.architectures) or 'the CPU'} ({p.toolchain_name})"
            )
        console.say(f"Would write {done.shown_as}")
    else:
        rows = [
            (k.name, m.name, m.arch, m.md5, "cached" * k.cached) for k in done.built for m in k.pin.modules
        ]
        rows += [(k.name, "", "CPU", "", "cached" * k.cached) for k in done.built if not k.pin.modules]
        console.table(("kernel", "module", "arch", "md5", ""), rows)
        console.say(f"Wrote {done.shown_as}")
    return done


@command(
    "invoke ptx --target=build/kernels/cpu/kernels_ptx.h --verify --variant=cpu",
    target="A C header, a program, a library, /proc/PID/exe, a .ptx file or a fatbin.",
    module="NAME, NAME@ARCH or an md5: print that module, or with --verify judge it alone.",
    verify="Compare with a fresh build of the variant's kernels.",
    count="A piece of PTX to count in each module, in place of the usual ones. May be repeated.",
    machine_code="List the entries of machine code as well.",
)
def ptx(
    target: str = "",
    module: str = "",
    verify: bool = False,
    variant: str = "",
    count: Sequence[str] = (),
    machine_code: bool = False,
) -> ptx_modules.PtxListing:
    """List the PTX modules in a file, print one, or compare them with the source. Needs no CUDA toolkit."""
    query = ptx_modules.PtxQuery(required("target", target), count, machine_code)
    if verify:
        compared = kernels.compare(query, variant, listed([module]))
        rows = [(v.name, v.arch, v.result, "BROKEN" if v.broken_rules else "") for v in compared.verdicts]
        console.say(f"Compared with {compared.basis}:")
        console.table(("module", "arch", "result", "token rules"), rows)
        return compared
    if variant:
        raise BadInput("--variant has a meaning only with --verify", remedy="Add --verify, or remove it.")
    if module:
        return ptx_modules.extract(query, module, None if console.stdout_is_reserved() else console.say_bytes)
    listing = ptx_modules.list_modules(query)
    _show(listing)
    return listing


def _show(listing: ptx_modules.PtxListing) -> None:
    rows = []
    for module in listing.modules:
        name = module.name if len(module.name) <= _NAME_WIDTH else f"{module.name[: _NAME_WIDTH - 3]}..."
        lines, entries = (module.lines, len(module.entries)) if module.kind == "ptx" else ("", "")
        version = module.version or "machine code"
        counts = (module.counts.get(token, "") for token in listing.counted)
        rows.append([name, module.arch, version, module.bytes, lines, module.md5, entries, *counts])
    console.table(("module", "arch", "ptx", "bytes", "lines", "md5", "entries", *listing.counted), rows)
