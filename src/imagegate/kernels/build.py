"""A variant's kernels, from the cache or compiled side by side."""

import os
import platform
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import msgspec

from imagegate import console
from imagegate.config.kernel_pins import KernelPin
from imagegate.config.repository import Repository
from imagegate.config.toolchain import Toolchain
from imagegate.config.variant import VariantConfig
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint
from imagegate.host import storage
from imagegate.kernels import headers
from imagegate.kernels.compile import Compiled, Module, compile_kernel
from imagegate.kernels.compilers.compiler import Compiler
from imagegate.kernels.compilers.host import host_compiler
from imagegate.kernels.plan import KernelPlan, load_plans
from imagegate.kernels.torch.installation import Torch

# Raise this when the same inputs start to give another library.
_VERSION = 2


@dataclass(frozen=True)
class KernelTarget:
    """The image that kernels are built for. A plain kernel that is in the cache calls nothing."""

    # A hash of the base's pin.
    base_key: str
    stand_in: bool
    # Of the image's torch; None where it has none.
    cxx11_abi: Callable[[], bool | None]
    # For a toolchain that does not run on the host.
    container_compiler: Callable[[str, Toolchain], Compiler]
    # Of the image after its template's steps and `requirements`. Every build of a torch extension calls it.
    torch: Callable[[], Torch]
    # The image's processor, as OCI names it, where the variant asks for another than this machine's.
    foreign: str = ""


@dataclass(frozen=True)
class BuiltKernel:
    """A compiled kernel, with its pin and its files."""

    name: str
    pin: KernelPin
    # All that goes into the image, by import path: the library, the Python binding and the source.
    files: dict[str, bytes]
    modules: tuple[Module, ...]
    cached: bool

    @property
    def library(self) -> bytes:
        """Returns the bytes of its shared library."""
        return self.files[self.pin.library]

    @property
    def library_name(self) -> str:
        """Returns the name that `build-kernels` gives its shared library, which is also its soname."""
        return f"lib{self.name}.so"


def build_kernels(
    repository: Repository, config: VariantConfig, target: KernelTarget
) -> tuple[BuiltKernel, ...]:
    """Returns the variant's kernels, built for the C++ ABI of the image's torch."""
    plans = load_plans(repository, config, target.stand_in)
    return build_plans(plans, target, _remembered_abi(config, target)) if plans else ()


def build_plans(
    plans: Sequence[KernelPlan], target: KernelTarget, cxx11_abi: bool | None
) -> tuple[BuiltKernel, ...]:
    """Returns a kernel for each plan, in order. Those that the cache lacks are compiled side by side."""
    compilers: dict[str, Compiler] = {}
    finding = threading.Lock()
    image_torch = target.torch() if any(plan.kernel.binding for plan in plans) else None

    def compiler_for(plan: KernelPlan) -> Compiler:
        with finding:
            if (name := plan.toolchain_name) not in compilers:
                find = host_compiler if plan.toolchain.runs_in == "host" else target.container_compiler
                compilers[name] = find(name, plan.toolchain)
            return compilers[name]

    def compile_once(plan: KernelPlan, inputs: KernelPin, torch: Torch | None, path: Path) -> Compiled:
        with storage.lock(path, f"compiling {plan.name}"):
            if not (compiled := _still_fresh(path)):
                compiler = compiler_for(plan)
                with console.step(f"Compiling {plan.name} for {', '.join(plan.architectures) or 'the CPU'}"):
                    compiled = compile_kernel(plan, inputs, compiler, torch, workers)
                storage.write_checked(path, compiled)
            return compiled

    def build(plan: KernelPlan) -> BuiltKernel:
        surroundings = target.base_key if plan.toolchain.runs_in == "base" else headers.named_files(plan)
        if target.foreign and plan.toolchain.runs_in == "host":
            raise no_cross_compiler(plan.toolchain_name, target.foreign)
        torch = image_torch if plan.kernel.binding else None
        inputs = plan.pin(cxx11_abi, torch=torch.label if torch else None)
        context = (surroundings, inputs.library, torch) if torch else surroundings
        path = cache_path(inputs, (context, target.foreign) if target.foreign else context)
        cached = _still_fresh(path)
        compiled = cached or compile_once(plan, inputs, torch, path)
        modules = tuple(module.pin for module in compiled.modules)
        pin = msgspec.structs.replace(inputs, headers=compiled.headers, modules=modules)
        files = {plan.library_path: compiled.library, **plan.shipped_text(pin.headers)}
        return BuiltKernel(plan.name, pin, files, compiled.modules, cached is not None)

    # A kernel's thread only waits; `workers` bounds how many compilers run at once.
    with ThreadPoolExecutor(os.cpu_count()) as workers, ThreadPoolExecutor(len(plans) or 1) as kernels:
        try:
            return tuple(kernels.map(build, plans))
        finally:
            workers.shutdown(wait=False, cancel_futures=True)


def no_cross_compiler(toolchain: str, architecture: str) -> BadInput:
    """Returns the error for a toolchain of the host, which would put this machine's code into another's image."""
    return BadInput(
        f"the toolchain {toolchain} runs on this machine, and cannot build for linux/{architecture}",
        remedy="Name one with `runs_in: base`, or with a builder image or a recipe that has that platform.",
    )


def cache_path(inputs: KernelPin, surroundings: object) -> Path:
    """Returns the cache's file for a kernel with these inputs.

    `surroundings` stands for what else the compiler can read: its image, or the folders that the flags name.
    """
    key = fingerprint(
        _VERSION, platform.machine(), surroundings, inputs.compiler, inputs.flags, inputs.sources
    )
    return storage.cache_dir() / "kernels" / fingerprint(key, inputs.name, inputs.cxx11_abi)


def _still_fresh(path: Path) -> Compiled | None:
    compiled = storage.read_checked(path, Compiled)
    return compiled if compiled and headers.hashes(compiled.read) == compiled.read else None


def _remembered_abi(config: VariantConfig, target: KernelTarget) -> bool | None:
    key = fingerprint(target.base_key, config.python, config.env, *filter(None, [target.foreign]))
    path = storage.cache_dir() / "kernels" / f"abi-{key}.json"
    try:
        abi: bool | None = msgspec.json.decode(path.read_bytes(), type=bool | None)
    except (FileNotFoundError, msgspec.DecodeError):
        abi = target.cxx11_abi()
        storage.write_atomically(path, msgspec.json.encode(abi))
    return abi
