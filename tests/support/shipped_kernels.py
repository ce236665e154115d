"""The repository's kernels as the packages that an image gets: built for a GPU, or emulated on the CPU."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import torch

from imagegate.config.repository import Repository
from imagegate.config.variant import VariantConfig
from imagegate.kernels.build import build_plans
from imagegate.kernels.plan import load_plans
from tests.support.ptx import without_engine
from tests.support.workspace import Workspace

ROOT = Path(__file__).parents[2]
NAMES = ("moe_topk_softmax", "gdn_decode")


def plans(names=NAMES):
    return load_plans(Repository(ROOT), VariantConfig(base="unused", kernels=tuple(names)), stand_in=False)


def install(site, names=NAMES):
    """Writes into `site` what `build-image` would copy into site-packages. Returns the packages' folders."""
    chosen = plans(names)
    for kernel in build_plans(chosen, without_engine(), cxx11_abi=True):
        _write(site, kernel.files)
    return [site / plan.package_path for plan in chosen]


def install_emulated(site, lanes, warp_reductions=False, names=NAMES, edit=None):
    """As `install`, with the same sources compiled by g++ against emulated_cuda/. `edit` is (old, new)."""
    compilers = []
    for plan in plans(names):
        _write(site, plan.shipped_text())
        source = site / plan.package_path / "src"
        if edit:
            Workspace(source).edit(plan.sources.compiled[0], *edit)
        launcher = source / "common/launch.cuh"
        launcher.write_text(re.sub(r"(\w+)<<<(.*)>>>", r"emulation::launch(\1, \2)", launcher.read_text()))
        argv = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]
        # Fortified longjmp refuses to change stacks.
        argv += ["-U_FORTIFY_SOURCE", "-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]
        argv += [f"-I{Path(__file__).with_name('emulated_cuda')}", f"-DWARP_LANES={lanes}"]
        argv += [f"-DHAS_WARP_REDUCTIONS={int(warp_reductions)}", "-xc++", *plan.sources.compiled]
        compilers.append(subprocess.Popen([*argv, "-o", site / plan.library_path], cwd=source))
    assert [compiler.wait() for compiler in compilers] == [0] * len(compilers)
    return [site / plan.package_path for plan in plans(names)]


def load(folder):
    """Imports a package under a name of its own, so that several builds of it can be loaded at once."""
    name = f"{folder.name}_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    sys.modules[name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def take_cpu_for_gpu(package):
    """Lets an emulated package accept CPU tensors, whose device index is -1."""
    package.binding.gpu_of = lambda name, tensor: -1
    package.binding.current_device = lambda: -1
    package.binding._current_stream = lambda device: 0
    package.binding.empty = lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype)
    return package


def _write(site, files):
    for path, data in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(data)
