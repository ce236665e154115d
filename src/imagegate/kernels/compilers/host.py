"""The pinned compiler on the host: the one that is installed, or else NVIDIA's wheels, unpacked."""

import os
import platform
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from imagegate import console
from imagegate.config.toolchain import Toolchain
from imagegate.errors import BadInput, Unavailable
from imagegate.hashing import fingerprint
from imagegate.host import process, storage, wheels
from imagegate.kernels.compilers.compiler import LONGEST_RUN, OUT, Compiler, ToolResult

# Each of these would change the code, and show in no pin.
_CLEARED = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_PROBE = {"probe.cu": b"__global__ void probe() {}\n"}


def host_compiler(name: str, toolchain: Toolchain) -> Compiler:
    """Returns the installed compiler of the pinned version, or else that of its wheels. Raises Unavailable."""
    if toolchain.family == "nvcc" and not any(flag.startswith("-ccbin") for flag in toolchain.flags):
        _require_gcc(name)
    findings = []
    for program in _candidates(name, toolchain):
        if isinstance(found := _examine(program, toolchain), Compiler):
            return found
        findings.append(found)
    raise Unavailable(
        f"the toolchain {name} needs {toolchain.compiler} {toolchain.version}",
        details=findings or [f"{toolchain.compiler} is not installed"],
        remedy=f"Install it with a g++ that it supports, or change kernels/toolchains/{name}.yaml.",
    )


def _candidates(name: str, toolchain: Toolchain) -> Iterator[str]:
    """The wheels are fetched only when no installed compiler will do."""
    yield from installed(toolchain.compiler)
    if toolchain.wheels:
        console.note(
            f"No {toolchain.compiler} {toolchain.version} is installed, so its wheels are used.", "dim"
        )
        yield _unpacked(name, toolchain)


def _require_gcc(name: str) -> None:
    """nvcc preprocesses with gcc, and links with g++. Its wheels bring neither."""
    if missing := [program for program in ("gcc", "g++") if not shutil.which(program)]:
        raise Unavailable(
            f"the toolchain {name} needs the host's C++ compiler, and PATH has no {' or '.join(missing)}",
            remedy="Install it (on Debian: apt-get install g++), or run: imagegate doctor --fix\n"
            f"Or compile in a builder image: set `runs_in` in kernels/toolchains/{name}.yaml.",
        )


def installed(compiler: str) -> Iterator[str]:
    """Yields the paths of this program on PATH and in the CUDA toolkit's folder."""
    # NVIDIA's installers leave the toolkit off PATH.
    paths = [None, f"{os.environ.get('CUDA_HOME') or '/usr/local/cuda'}/bin"]
    yield from dict.fromkeys(filter(None, (shutil.which(compiler, path=path) for path in paths)))


def _examine(program: str, toolchain: Toolchain) -> Compiler | str:
    """The compiler, or why it will not do."""
    run = partial(_run, env=toolchain.env)
    reported = run([program, "--version"], {})
    if reported.status or toolchain.version not in reported.log:
        line = re.search(r".*(release|version) \d.*", reported.log)
        return f"{program} is another: {line[0] if line else reported.log.strip()[:200]}"
    if toolchain.family != "nvcc":
        return Compiler(program, run, own_headers=_search_path(program), own_libraries=_library_path(program))
    # A toolkit put together with pip can have a newer NVVM behind the right nvcc; the PTX's banner tells.
    flags = [flag.replace("{source}", "probe.cu").replace("{module}", "probe") for flag in toolchain.flags]
    probe = run([program, "-v", "-ptx", *flags, "probe.cu", "-o", f"{OUT}/probe.ptx"], _PROBE)
    if probe.status:
        errors = [line for line in probe.log.splitlines() if not line.startswith("#")]
        return "\n".join([f"{program} cannot compile an empty kernel:", *errors[-5:]])
    if toolchain.version.encode() not in probe.outputs["probe.ptx"]:
        return f"{program} has the NVVM of another release"
    top = re.search(r"^#\$ TOP=(.*)", probe.log, re.MULTILINE)
    folders = [*re.findall(r'"-L([^"]+)"', probe.log), *([f"{top[1]}/lib"] if top else []), "/usr/lib"]
    archives = (Path(folder, "libcudart_static.a") for folder in folders)
    runtime = next(filter(Path.is_file, archives), None)
    if toolchain.newest_symbols and not runtime:
        return f"{program} has no libcudart_static.a"
    # An assert in one of the toolkit's headers holds that header's path.
    include = re.search(r'^#\$ INCLUDES="-I([^"]+)"', probe.log, re.MULTILINE)
    mapped = (f'-Xcompiler="-fmacro-prefix-map={include[1]}=cuda"',) if include else ()
    toolkit = re.findall(r'"(?:-I)?(/[^"]+)"', "".join(re.findall(r"(?m)^#\$ \w*INCLUDES=.*", probe.log)))
    return Compiler(
        program, run, mapped, runtime, (*toolkit, *_search_path("g++")), (*folders, *_library_path("g++"))
    )


def _search_path(program: str) -> tuple[str, ...]:
    if not shutil.which(program):
        return ()
    log = _run([program, "-xc++", "-E", "-v", os.devnull], {}, {}).log
    return tuple(re.findall(r"(?m)^ (/.*)$", log.partition("search starts here:")[2].partition("End of")[0]))


def _library_path(program: str) -> tuple[str, ...]:
    log = _run([program, "-print-search-dirs"], {}, {}).log if shutil.which(program) else ""
    return tuple(re.findall(r"/[^:\n]*", log.partition("libraries: =")[2]))


def fetch_wheels(toolchain: Toolchain) -> list[Path]:
    """Returns the toolchain's pinned wheels for this machine, as files of the cache."""
    wanted = [wheels.Requirement(wheel.name, wheel.version, wheel.sha256) for wheel in toolchain.wheels]
    return wheels.fetch(wanted, wheels.Platform(machine=platform.machine()))


def _unpacked(name: str, toolchain: Toolchain) -> str:
    home = storage.cache_dir() / "toolchains" / fingerprint(toolchain.wheels, platform.machine())[:16]
    with storage.lock(home, f"unpacking {name}"):
        if not home.exists():
            fetched = fetch_wheels(toolchain)
            with console.step(f"Unpacking {name}"), storage.staged_directory(home) as draft:
                for wheel in fetched:
                    with zipfile.ZipFile(wheel) as archive:
                        archive.extractall(draft)
                for program in draft.glob("**/bin/*"):
                    program.chmod(0o755)
    if found := sorted(home.glob(f"**/bin/{Path(toolchain.compiler).name}")):
        return str(found[0])
    raise BadInput(
        f"the wheels of kernels/toolchains/{name}.yaml hold no bin/{Path(toolchain.compiler).name}",
        remedy="Add the wheel that does.",
    )


def _run(argv: Sequence[str], inputs: Mapping[str, bytes], env: Mapping[str, str]) -> ToolResult:
    with storage.scratch_directory() as folder:
        for name, data in inputs.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        (folder / OUT).mkdir()
        variables = {**dict.fromkeys(_CLEARED, ""), "LC_ALL": "C", **env}
        result = process.run(argv, cwd=folder, env=variables, timeout=LONGEST_RUN)
        outputs = {path.name: path.read_bytes() for path in (folder / OUT).iterdir() if path.is_file()}
    return ToolResult(result.status, result.output, outputs)
