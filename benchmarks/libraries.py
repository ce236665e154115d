"""`imagegate libs` on 25 extension modules that link the real torch, beside `ldd -r` and a pyelftools reader.

First it checks that `libs` and `ldd -r` pass the same 24 modules, and fail the one that has the other C++
ABI. Then it times whole processes, in turns:

  libs        every check of `imagegate libs --search-path=torch/lib`, with nothing cached
  ldd -r      the real loader, once for each module; it runs here only because the files suit this machine
  pyelftools  reading the names of the dynamic symbols of the same files, and judging nothing

It needs g++, and uses the torch wheel that the `torch` recipe pins.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
import zipfile
from pathlib import Path

from imagegate import console
from imagegate.config.repository import Repository
from imagegate.host import storage, wheels
from imagegate.image.base.recipes import load_recipe

MODULES, SYMBOLS_EACH = 25, 300
MOST_SECONDS, MOST_BYTES = 5, 500e6
ODD = "module_13.so"
TORCH = ["-lc10", "-ltorch", "-ltorch_cpu", "-ltorch_python"]
# What TORCH_CHECK calls, in each ABI.
CHECK = "_ZN3c106detail14torchCheckFailEPKcS2_jRK"
NEW_STRING, OLD_STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", "Ss"

READ_WITH_PYELFTOOLS = """
import sys
from elftools.elf.elffile import ELFFile
for path in sys.argv[1:]:
    with open(path, "rb") as file:
        {symbol.name for symbol in ELFFile(file).get_section_by_name(".dynsym").iter_symbols()}
"""


def unpack_torch(folder):
    source = load_recipe(Repository(Path(__file__).parents[1]), "torch")
    (torch,) = (requirement for requirement in source.requirements if requirement.name == "torch")
    (wheel,) = wheels.fetch([torch], fallback_index=source.recipe.fallback_index)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(
            folder, [name for name in archive.namelist() if re.match(r"torch/lib/.*\.so", name)]
        )
    return folder / "torch/lib"


def compile_modules(folder, torch):
    """Each uses its own sample of torch's real symbols. Naming them spares a minute of headers a module."""
    listed = subprocess.check_output(["nm", "-D", "--defined-only", torch / "libtorch_cpu.so"], text=True)
    exported = [name for name in re.findall(r" T (_ZN2at\w+)$", listed, re.MULTILINE) if "cxx11" not in name]
    folder.mkdir()
    for number in range(MODULES):
        path = folder / f"module_{number}.so"
        used = [
            *exported[number::MODULES][:SYMBOLS_EACH],
            CHECK + (OLD_STRING if path.name == ODD else NEW_STRING),
        ]
        source = f"extern char {', '.join(used)}; void *used[] = {{&{', &'.join(used)}}};"
        source += f"void *PyInit_{path.stem}(void) {{ return used; }}"
        link = ["-shared", "-fPIC", "-Wl,--no-as-needed", f"-L{torch}", *TORCH, "-o", path]
        subprocess.run(["g++", "-xc", "-", *link], input=source, text=True, check=True)
    return sorted(folder.iterdir())


def agreed_files(libs, ldd, modules):
    """Exits unless both fail the odd module alone. Returns every file that the loader opened."""
    verdicts = json.loads(subprocess.run(libs, capture_output=True, check=False).stdout)["libraries"]
    printed = {
        m.name: subprocess.check_output([*ldd, m], text=True, stderr=subprocess.STDOUT) for m in modules
    }
    ours = [verdict["path"] for verdict in verdicts if verdict["problems"]]
    # ldd has no interpreter, so Python's own symbols are not held against a module.
    theirs = [name for name, text in printed.items() if re.search(r"not found|symbol: (?!_?Py)", text)]
    if not (ours == theirs == [ODD] and len(verdicts) == MODULES):
        sys.exit(f"expected {ODD} alone to fail: libs fails {ours}, and ldd -r fails {theirs}")
    return [*modules, *sorted(set(re.findall(r"(/\S+) \(0x", printed[ODD])))]


def measure(argv, status):
    """Seconds, CPU seconds, and peak memory in bytes."""
    started = time.perf_counter()
    child = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, ended, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(ended)
    if child.returncode != status:
        sys.exit(f"{argv[:4]} exited with {child.returncode}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    with storage.scratch_directory() as folder:
        with console.step("Unpacking torch, and linking the modules"):
            torch = unpack_torch(folder)
            modules = compile_modules(folder / "kit", torch)
        libs = [
            sys.executable,
            "-m",
            "imagegate",
            "libs",
            f"--root={folder}/kit",
            f"--search-path={torch}",
            "--json",
        ]
        ldd = ["env", f"LD_LIBRARY_PATH={torch}", "LC_ALL=C", "ldd", "-r"]
        files = agreed_files(libs, ldd, modules)
        commands = {
            "libs": (libs, 4),
            "ldd -r": ([*ldd, *modules], 0),
            "pyelftools": ([sys.executable, "-c", READ_WITH_PYELFTOOLS, *files], 0),
        }
        with console.step("Timing"):
            turns = [{name: measure(*command) for name, command in commands.items()} for _ in range(repeats)]
    medians = {
        name: list(map(statistics.median, zip(*(t[name] for t in turns), strict=True))) for name in commands
    }
    own, _, own_memory = medians["libs"]
    rows = [
        (name, f"{wall:.2f} s", f"{wall / own:.1f}x", f"{cpu:.2f} s")
        for name, (wall, cpu, _) in medians.items()
    ]
    console.table(("", "time", "against libs", "CPU"), rows)
    # A child's peak starts at its parent's size, which is more than the peers use, so theirs is not shown.
    console.say(f"libs takes at most {console.size(own_memory)} of memory.")
    console.say(
        f"libs and ldd -r agree on all {MODULES} modules, which need {len(files) - MODULES} libraries."
    )
    if own >= MOST_SECONDS or own_memory >= MOST_BYTES:
        sys.exit(f"libs is past its budget of {MOST_SECONDS} s and {console.size(MOST_BYTES)}")


if __name__ == "__main__":
    main()
