"""Loads a kernel's library and launches it on torch's current stream.

The libraries export plain C, so one build works under any torch version, C++ ABI and Python.
"""

import ctypes
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

# As ElementType in elements.cuh.
ELEMENT_TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}

# torch's public forms of these build objects in Python, which takes longer than the kernels run.
current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
_current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
)


def _public_empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


# A new tensor on the current GPU. torch.compile's own code allocates so, in half the time of `torch.empty`.
empty: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor] = getattr(
    getattr(getattr(torch._C, "_dynamo", None), "guards", None), "_empty_strided_cuda", _public_empty
)


def element_type(name: str, tensor: torch.Tensor) -> int:
    try:
        return ELEMENT_TYPES[tensor.dtype]
    except (KeyError, AttributeError):
        found = getattr(tensor, "dtype", type(tensor).__name__)
        raise TypeError(f"{name} must be a float32, float16 or bfloat16 tensor, not {found}") from None


def gpu_of(name: str, tensor: torch.Tensor) -> int:
    if not tensor.is_cuda:
        raise ValueError(f"{name} must be on a GPU, not on {tensor.device}")
    index: int = tensor.get_device()
    return index


class Kernel:
    """A function of `lib<name>.so` in `package`, by default `name`. Loading it needs no GPU and no driver."""

    def __init__(self, package: Path, name: str, function: str = "") -> None:
        self.name = function or name
        self.precompiled = True
        self.launches = 0
        library = package / f"lib{name}.so"
        try:
            self._function = _load(library, self.name)
        except (OSError, AttributeError) as cause:
            self.precompiled = False
            warnings.warn(
                f"{library} did not load ({cause}); compiling {name} from its source",
                RuntimeWarning,
                stacklevel=2,
            )
            self._function = _load(_compile(package / "src", name), self.name)

    def launch(self, problem: bytes, device: int) -> None:
        """Launches on the current stream of `device`."""
        if device == current_device():
            self.launch_on_current(problem, device)
        else:
            with torch.cuda.device(device):
                self.launch_on_current(problem, device)

    def launch_on_current(self, problem: bytes, device: int) -> None:
        """As `launch`, for a caller that knows `device` to be the current one."""
        if failure := self._function(problem, _current_stream(device)):
            raise RuntimeError(f"{self.name} could not be launched on GPU {device}: {failure.decode()}")
        self.launches += 1


def _load(library: Path, name: str) -> Callable[[bytes, int], bytes | None]:
    function = ctypes.CDLL(str(library))[name]
    function.argtypes = [ctypes.c_char_p, ctypes.c_void_p]
    function.restype = ctypes.c_char_p
    return function


def _compile(source: Path, name: str) -> Path:
    """A library built by this machine's nvcc for this machine's GPUs, kept for the next import."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path=toolkit / "bin")
    if nvcc is None or not (source / "build.json").is_file():
        missing = (
            f"{source / 'build.json'} is missing" if nvcc else "there is no nvcc on PATH or in CUDA_HOME"
        )
        raise ImportError(f"{name} has no library that loads, and {missing}. Build the image again.")
    recipe = json.loads((source / "build.json").read_text())
    gpus = {torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())}
    targets = [
        f"-gencode=arch=compute_{major}{minor},code=sm_{major}{minor}" for major, minor in sorted(gpus)
    ]
    flags = [*recipe["flags"], *recipe["flags_for"].get("nvcc", []), *targets]
    argv = [nvcc, "-std=c++17", "-shared", "-Xcompiler=-fPIC", *flags, *recipe["sources"]]

    inputs = [
        str(argv).encode(),
        *(path.read_bytes() for path in sorted(source.rglob("*")) if path.is_file()),
    ]
    library = _cache_folder() / f"lib{name}-{hashlib.sha256(b'|'.join(inputs)).hexdigest()[:16]}.so"
    if not library.is_file():
        # The ranks of a server import at the same moment, so each builds aside and renames.
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built = Path(scratch, library.name)
            result = subprocess.run(
                [*argv, "-o", str(built)], cwd=source, capture_output=True, text=True, check=False
            )
            if result.returncode:
                raise ImportError(f"{nvcc} could not compile {name} in {source}:\n{result.stderr.strip()}")
            built.replace(library)
    return library


def _cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "imagegate-kernels")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        # A container's user often has no home.
        return Path(tempfile.mkdtemp(prefix="imagegate-kernels-"))
    return folder
