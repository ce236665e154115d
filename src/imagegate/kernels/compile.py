"""From one kernel's sources to its library and its modules."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from pathlib import PurePosixPath

import msgspec

from imagegate.binary.cuda import fatbin, ptx
from imagegate.config.kernel_pins import KernelPin, ModulePin
from imagegate.errors import BadInput, Unavailable
from imagegate.hashing import md5, sha256
from imagegate.kernels import headers
from imagegate.kernels.compilers import portable
from imagegate.kernels.compilers.compiler import OUT, Compiler, ToolResult
from imagegate.kernels.plan import KernelPlan
from imagegate.kernels.torch import extension
from imagegate.kernels.torch.installation import Torch

_SHOWN_LINES = 30
_DEPENDENCIES = "dependencies.d"
_LINK_MAP = "library.map"


class Module(msgspec.Struct, frozen=True):
    """The device code of one source file, for one architecture."""

    pin: ModulePin
    # PTX as the compiler wrote it, or machine code where the toolchain makes no PTX.
    code: bytes


class Compiled(msgspec.Struct, frozen=True):
    """A kernel's shared library, and the modules in it."""

    library: bytes
    modules: tuple[Module, ...]
    # The hash of every file of the host that the compiler read, and of those among them that are pinned.
    read: dict[str, str]
    headers: dict[str, str]


def compile_kernel(
    plan: KernelPlan, inputs: KernelPin, compiler: Compiler, torch: Torch | None, workers: Executor
) -> Compiled:
    """Compiles and links a kernel, against `torch` if it has that binding.

    Raises BadInput if its source is at fault, and else Unavailable.
    """
    if torch:
        extension.check_toolchain(plan, torch)
    files = {**plan.sources.files, **dict(torch.header_files() if torch else ())}

    def compile_one(source: str, flags: Sequence[str], files: Mapping[str, bytes]) -> Mapping[str, bytes]:
        argv = _compile_argv(plan, compiler, source, torch.cxx11_abi if torch else inputs.cxx11_abi, torch)
        result = compiler.run([*argv, *flags, source, "-o", f"{OUT}/{_object(source)}"], files)
        advice = extension.advice(torch, result.log) if torch else None
        return _outputs(result, f"kernels/{source} does not compile", plan, advice)

    objects: dict[str, bytes] = {}
    modules: list[Module] = []
    outside: set[str] = set()
    sources, flags = plan.sources.compiled, [*plan.flags, *([extension.renaming_flag(plan)] if torch else [])]
    for source, outputs in zip(
        sources, workers.map(lambda s: compile_one(s, flags, files), sources), strict=True
    ):
        # Numbered, since ops.cpp and ops.cu often stand side by side.
        objects[f"{len(objects)}-{_object(source)}"] = outputs[_object(source)]
        if source.endswith(".cu"):
            modules += _modules(plan, PurePosixPath(source).stem, outputs)
        if compiler.own_headers is not None:
            outside |= headers.outside_headers(source, outputs[_DEPENDENCIES])
    if torch:
        flags = extension.entry_flags(plan, inputs, objects.values())
        entry = compile_one(extension.ENTRY, flags, extension.entry_files(files))
        objects["entry.o"] = entry[_object(extension.ENTRY)]
    output = _link(plan, compiler, objects, torch)
    included, linked = (
        headers.hashes(outside),
        headers.hashes(headers.linked_files(output.get(_LINK_MAP, b""))),
    )
    pinned = headers.not_the_compilers(included, compiler.own_headers or ())
    pinned |= headers.not_the_compilers(linked, compiler.own_libraries)
    return Compiled(output["library.so"], tuple(modules), included | linked, pinned)


def _object(source: str) -> str:
    return f"{PurePosixPath(source).stem}.o"


def _compile_argv(
    plan: KernelPlan, compiler: Compiler, source: str, cxx11_abi: bool | None, torch: Torch | None
) -> list[str]:
    name = PurePosixPath(source).stem
    argv = [compiler.program, *compiler.flags, "-c"]
    # torch's headers choose the C++ standard.
    own = (flag for flag in plan.toolchain.flags if not (torch and flag.startswith("-std=")))
    argv += [flag.replace("{source}", source).replace("{module}", name) for flag in own]
    if plan.toolchain.family == "nvcc":
        # The PTX that is kept is the very one that goes into the object, so one compile gives both. With torch's
        # headers, the other files that it keeps would run to hundreds of megabytes.
        keep = [] if torch else ["--keep", f"--keep-dir={OUT}"]
        argv += ["-Xcompiler=-fPIC", *keep, *map(_gencode, plan.architectures)]
    else:
        argv.append("-fPIC")
        if source.endswith(".cu"):
            argv += [f"--cuda-gpu-arch={arch.replace('compute_', 'sm_')}" for arch in plan.architectures]
    if compiler.own_headers is not None:
        argv += ["-MD", "-MF", f"{OUT}/{_DEPENDENCIES}"]
    if cxx11_abi is not None:
        argv.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(cxx11_abi)}")
    return [*argv, *(extension.compile_flags(plan, torch) if torch else [])]


def _gencode(architecture: str) -> str:
    virtual = architecture.replace("sm_", "compute_")
    return f"-gencode=arch={virtual},code=[{','.join(dict.fromkeys([architecture, virtual]))}]"


def _modules(plan: KernelPlan, name: str, outputs: Mapping[str, bytes]) -> list[Module]:
    """Read from the object's own fatbin, so that the pins describe what is linked."""
    data = outputs[f"{name}.o"]
    start = data.find(fatbin.SIGNATURE)
    try:
        entries = fatbin.read_fatbin(data, start)[0] if start >= 0 else []
        codes = [(e, b"".join(e.pieces(data))) for e in entries if e.is_ptx == plan.toolchain.ptx]
    except fatbin.DamagedError as error:
        raise Unavailable(
            f"the toolchain {plan.toolchain_name} made a fatbin that imagegate cannot read: {error}",
            remedy="Try its flag for uncompressed fatbins, and report the compiler's version.",
        ) from error
    if not codes:
        raise BadInput(
            f"the module {name} has no {'PTX' if plan.toolchain.ptx else 'machine code'} in its fatbin",
            remedy=f"Give it a __global__ function, or check `ptx` and `flags` of {plan.toolchain_name}.",
        )
    kept = {ptx.token_hash(text): text for file, text in outputs.items() if file.endswith(".ptx")}
    modules = []
    for entry, stored in codes:
        if entry.is_ptx:
            tokens = ptx.token_hash(text := stored.rstrip(b"\0"))
            code, arch = ptx.without_folders(kept.get(tokens, text)), entry.arch
        else:
            # Another vendor's number for its architecture means nothing to us, but its name does.
            only = plan.architectures[0] if len(plan.architectures) == 1 else None
            tokens, code, arch = None, stored, only or entry.arch
        pin = ModulePin(name=name, arch=arch, md5=md5(code), sha256=sha256(code), tokens=tokens)
        modules.append(Module(pin, code))
    return sorted(modules, key=lambda module: (len(module.pin.arch.rstrip("af")), module.pin.arch))


def _link(
    plan: KernelPlan, compiler: Compiler, objects: Mapping[str, bytes], torch: Torch | None
) -> Mapping[str, bytes]:
    toolchain, problem = plan.toolchain, f"the kernel {plan.name} does not link"
    # A torch extension is for one image, whose own libraries set the limits.
    newest = torch.newest_symbols if torch else {str(k): v for k, v in toolchain.newest_symbols.items()}
    # nvcc's device link would add a fatbin of its own, for its default architecture.
    shared = [compiler.program, "-shared", *(["--no-device-link"] if toolchain.family == "nvcc" else [])]
    # By its soname, `ptx --verify` knows a kernel's library under any file name.
    flags = ["-Xlinker", f"-soname={plan.library_name}", *toolchain.link_flags]
    if toolchain.link_flags and compiler.own_headers is not None:
        # Not --dependency-file, which the linker of Ubuntu 20.04 lacks.
        flags += ["-Xlinker", f"-Map={OUT}/{_LINK_MAP}"]
    stubs = {}
    if torch:
        flags += extension.link_flags(torch)
        # The linker needs no more of torch's libraries, which run to gigabytes, than files with their sonames.
        for soname in torch.libraries:
            argv = [*shared, "empty.cpp", "-o", f"{OUT}/{soname}", "-Xlinker", f"-soname={soname}"]
            argv += ["--cudart=none"] if toolchain.family == "nvcc" else []
            stubs[soname] = _outputs(compiler.run(argv, {"empty.cpp": b""}), problem, plan)[soname]
    if toolchain.newest_symbols:
        result = portable.link(compiler, objects, flags, newest.get("GLIBC"), stubs)
    else:
        result = compiler.run([*shared, *objects, "-o", f"{OUT}/library.so", *flags], {**objects, **stubs})
    outputs = _outputs(result, problem, plan)
    if needed := sorted(set(portable.too_new(outputs["library.so"], newest))):
        image = "the image" if torch else "an older image"
        raise BadInput(
            f"{plan.library_name} would not load in {image}: it needs {', '.join(needed)}",
            details=[f"allowed: {', '.join(f'{family}_{version}' for family, version in newest.items())}"],
            remedy="Name a `toolchain` whose `runs_in` is the base, or a builder image of the same distribution."
            if torch
            else "Keep the kernel's host code to plain C calls, compile in a builder image (`runs_in`), "
            f"or raise `newest_symbols` in kernels/toolchains/{plan.toolchain_name}.yaml.",
        )
    return outputs


def _outputs(
    result: ToolResult, problem: str, plan: KernelPlan, advice: str | None = None
) -> Mapping[str, bytes]:
    lines = result.log.strip().splitlines()
    was_killed = result.status < 0 or (result.status > 128 + 8 and result.status != 255)
    if was_killed or "No space left" in result.log:
        raise Unavailable(
            f"the compiler of {plan.toolchain_name} was killed, or ran out of disk",
            details=lines[-5:],
            remedy="Free some memory or disk, and run the command again.",
        )
    if result.status:
        raise BadInput(
            f"{problem} with {plan.toolchain_name}",
            # A compiler's first error is the one that counts.
            details=lines[:_SHOWN_LINES],
            remedy=advice or "Correct the source or its flags. The paths above start at kernels/.",
        )
    return result.outputs
