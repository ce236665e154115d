"""What a torch extension's compile and link have beyond those of a plain kernel."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from imagegate.config.kernel_pins import KernelPin
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint
from imagegate.kernels.plan import KernelPlan
from imagegate.kernels.torch.installation import FOLDER, Torch

ENTRY = "imagegate-entry.cpp"
# As torch.utils.cpp_extension sets them.
_NVCC_FLAGS = (
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "--expt-relaxed-constexpr",
)
_INIT = re.compile(rb"(?<!\w)PyInit_\w+(?=\0)")


def stamp(pin: KernelPin) -> str:
    """Returns the text that an extension's library holds if it was built from the inputs of this pin."""
    return "inputs_" + fingerprint(pin.compiler, pin.flags, pin.sources, pin.torch)


def check_toolchain(plan: KernelPlan, torch: Torch) -> None:
    """Raises BadInput if nvcc and torch are of different major CUDA releases, whose structures differ."""
    release = re.search(r"(\d+)\.\d", plan.toolchain.version) if plan.toolchain.family == "nvcc" else None
    if release and torch.cuda and torch.cuda.partition(".")[0] != release[1]:
        raise BadInput(
            f"the kernel {plan.name} is for torch {torch.version}, which was built with CUDA {torch.cuda}, "
            f"and the toolchain {plan.toolchain_name} is CUDA {release[1]}",
            remedy=f"Write a toolchain for CUDA {torch.cuda} in kernels/toolchains/, and name it as the "
            "variant's `toolchain`. If the base has nvcc, `runs_in: base` uses it.",
        )


def compile_flags(plan: KernelPlan, torch: Torch) -> list[str]:
    """Returns the flags of each compile, but for those that the kernel's own would replace."""
    flags = [*torch.include_flags, *torch.defines, f"-DTORCH_EXTENSION_NAME={plan.extension}"]
    for start, default in (("-std=", f"-std={torch.standard}"), ("-O", "-O2")):
        if not any(flag.startswith(start) for flag in plan.flags):
            flags.append(default)
    if not torch.cuda:
        # torch for CPUs has the CUDA headers, less one that is generated.
        flags.append("-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE")
    return [*flags, "-DTORCH_API_INCLUDE_EXTENSION_H", *(_NVCC_FLAGS * (plan.toolchain.family == "nvcc"))]


def renaming_flag(plan: KernelPlan) -> str:
    """Returns the flag that leaves the name of the module's init function to the entry, which calls the source's."""
    return f"-DPyInit_{plan.extension}=PyInit_imagegate_own"


def entry_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns `ENTRY`, the source that makes the library a module, with Python's headers among `files`."""
    python = {path: data for path, data in files.items() if path.startswith(f"{FOLDER}/python/")}
    return {ENTRY: Path(__file__).with_name("entry.cpp").read_bytes(), **python}


def entry_flags(plan: KernelPlan, pin: KernelPin, objects: Iterable[bytes]) -> list[str]:
    """Returns the flags for `ENTRY`. Raises BadInput if the objects define several modules."""
    own = sorted({name.decode() for data in objects for name in _INIT.findall(data)})
    if len(own) > 1:
        raise BadInput(
            f"the sources of the kernel {plan.name} define {len(own)} Python modules",
            remedy="Give each PYBIND11_MODULE a kernel of its own.",
        )
    return [f"-DIMAGEGATE_STAMP={stamp(pin)}", *(f"-DIMAGEGATE_OWN_INIT={name}" for name in own)]


def link_flags(torch: Torch) -> list[str]:
    """Returns the flags that make a library need torch's, given files of their names in the working folder."""
    options = ("--no-as-needed", "-z", "undefs", f"-rpath={torch.library_folder}")
    names = (f"-l{soname.removeprefix('lib').removesuffix('.so')}" for soname in torch.libraries)
    return [*(flag for option in options for flag in ("-Xlinker", option)), "-L.", *names]


def advice(torch: Torch, log: str) -> str | None:
    """Returns the remedy if a compile failed for want of a header of NVIDIA's libraries."""
    if not (
        lacking := re.search(r"\b(cu(?:blas|sparse|solver)\w*\.h)\W+(?:No such file|file not found)", log)
    ):
        return None
    if torch.cuda:
        return f"Install the package that has {lacking[1]} in the image, or name its folder after -isystem."
    return (
        f"The image's torch, {torch.version}, has no CUDA, so it could not load code that calls its CUDA "
        "libraries. Give this kernel to a variant with CUDA torch."
    )
