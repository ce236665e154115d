"""Says how to compile an extension for this image's torch and Python, and packs the headers that it has."""

import fnmatch
import glob
import importlib
import importlib.util
import os
import re
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from typing import Any

_LIBRARIES = ("c10", "torch", "torch_cpu", "torch_python", "c10_cuda", "torch_cuda")
# torch's CUDA headers include those of these libraries, which a compiler does not bring.
_CUDA_HEADERS = ("cublas*", "cusparse*", "cusolver*", "curand*", "cufft*", "cudnn*", "cudss*", "nccl*")


def run(request: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a `Torch` under `torch`, and the Python's ABI. The headers go to `request["zip"]`."""
    headers, settings = dict(_python_headers()), None
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        settings, home = _settings(torch), torch.__path__[0]
        headers |= _tree("torch", f"{home}/include") | _cuda_headers()
    with zipfile.ZipFile(request["zip"], "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path in sorted(headers.items()):
            with open(path, "rb") as file:
                archive.writestr(zipfile.ZipInfo(name), file.read(), zipfile.ZIP_DEFLATED, 1)
    return {
        "torch": settings,
        "python": sysconfig.get_config_var("SOABI"),
        "has_python_headers": "python/Python.h" in headers,
        "has_torch_headers": "torch/torch/extension.h" in headers,
    }


def _settings(torch: Any) -> dict[str, Any]:
    home = torch.__path__[0]
    # Read as text, because importing it needs setuptools.
    with open(f"{home}/utils/cpp_extension.py", encoding="utf-8") as file:
        standards = re.findall(r"-std=(c\+\+\d\d)", file.read())
    # In older releases of torch, pybind11 shares its types only with modules that repeat these.
    pybind11 = {
        n: getattr(torch._C, f"_PYBIND11_{n}", None) for n in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI")
    }
    return {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "cxx11_abi": bool(torch.compiled_with_cxx11_abi()),
        "python": sysconfig.get_config_var("SOABI"),
        "standard": max(standards, default="c++17"),
        "defines": [f'-DPYBIND11_{name}="{value}"' for name, value in pybind11.items() if value is not None],
        "library_folder": os.path.realpath(f"{home}/lib"),
        "libraries": [f"lib{name}.so" for name in _LIBRARIES if os.path.exists(f"{home}/lib/lib{name}.so")],
        "newest_symbols": _newest_symbols(),
    }


def _newest_symbols() -> dict[str, str]:
    """Of the C and C++ libraries that torch has loaded."""
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        loaded = set(re.findall(r"/\S*/libstdc\+\+\.so\S*", maps.read()))
    versions = []
    for path in loaded:
        with open(path, "rb") as library:
            versions += re.findall(rb"\0(GLIBCXX|CXXABI)_([0-9.]+)(?=\0)", library.read())
    versions.sort(key=lambda found: [int(part) for part in found[1].split(b".")])
    glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    return {"GLIBC": glibc, **{family.decode(): number.decode() for family, number in versions}}


def _python_headers() -> Iterator[tuple[str, str]]:
    folders = (sysconfig.get_path("include"), sysconfig.get_config_var("INCLUDEPY"))
    if folder := next((each for each in folders if os.path.exists(f"{each}/Python.h")), None):
        yield from _tree("python", folder).items()
        # Debian's pyconfig.h only includes the one for this processor.
        own = f"/usr/include/{sysconfig.get_config_var('MULTIARCH')}/{os.path.basename(folder)}/pyconfig.h"
        if folder.startswith("/usr/include/") and os.path.exists(own):
            yield "python/pyconfig.h", own


def _cuda_headers() -> dict[str, str]:
    """Those of the wheels that torch loads win over a toolkit's."""
    wheels = [folder for entry in sys.path for folder in glob.glob(f"{glob.escape(entry)}/nvidia/*/include")]
    return {
        name: path
        for folder in [f"{os.environ.get('CUDA_HOME') or '/usr/local/cuda'}/include", *reversed(wheels)]
        for name, path in _tree("cuda", folder).items()
        if any(fnmatch.fnmatch(name, f"cuda/{pattern}") for pattern in _CUDA_HEADERS)
    }


def _tree(name: str, folder: str) -> dict[str, str]:
    paths = (f"{at}/{file}" for at, _, files in os.walk(folder) for file in files)
    return {f"{name}/{os.path.relpath(path, folder)}": path for path in paths if os.path.isfile(path)}
