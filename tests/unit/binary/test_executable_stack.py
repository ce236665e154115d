"""glibc 2.41 and later do not make the stack executable for a library that dlopen brings."""

import pytest

from imagegate.binary.elf import dynamic, explain
from imagegate.binary.elf.loader import Process
from imagegate.binary.elf.search import Search
from imagegate.binary.elf.tree import HostTree
from tests.support.native import MACHINE, library

ASKS, PLAIN = ("-nostdlib", "-Wl,-z,execstack"), ("-nostdlib", "-Wl,-z,noexecstack")
PT_GNU_STACK = (0x6474E551).to_bytes(4, "little")


def problems(folder, path, glibc="2.41", program=PLAIN, **start):
    """In a program whose libc.so.6 has that release as its newest symbol version."""
    libc = library(folder / "libc.so.6", "", *PLAIN, versions=f"GLIBC_2.4 {{}}; GLIBC_{glibc} {{}};")
    python = library(folder / "python", "", *program, libc)
    process = Process(Search(HostTree(), MACHINE, str(folder))).start(str(python), **start).process
    return explain.explain(process.open(str(path)).faults, str(path), {})


@pytest.mark.parametrize(("glibc", "count"), [("2.36", 0), ("2.39", 0), ("2.41", 1), ("2.43", 1)])
def test_the_images_glibc_decides(tmp_path, glibc, count):
    assert len(problems(tmp_path, library(tmp_path / "libasks.so", "", *ASKS), glibc)) == count
    assert problems(tmp_path, library(tmp_path / "libplain.so", "", *PLAIN), glibc) == []


def test_a_dependency_that_asks_is_named(tmp_path):
    asks = library(tmp_path / "libasks.so", "", *ASKS)
    (problem,) = problems(tmp_path, library(tmp_path / "libuser.so", "", *PLAIN, asks))
    assert problem.startswith("asks for an executable stack (through libasks.so)")
    assert problem.endswith(f"patchelf --clear-execstack {asks}")


def test_a_stack_that_is_executable_from_the_start_takes_any_library(tmp_path):
    asks, preload = (library(tmp_path / name, "", *ASKS) for name in ("libasks.so", "libpreload.so"))
    assert problems(tmp_path, asks, program=ASKS) == []
    assert problems(tmp_path, asks, preload=[str(preload)]) == []
    assert problems(tmp_path, asks, tunables="glibc.malloc.check=1:glibc.rtld.execstack=2") == []
    assert problems(tmp_path, asks, tunables="glibc.rtld.execstack=1") != []


@pytest.mark.parametrize(("machine", "asks"), [(62, True), (183, False)], ids=["x86_64", "aarch64"])
def test_a_library_that_does_not_say_gets_the_default_of_its_machine(tmp_path, machine, asks):
    data = bytearray(
        library(tmp_path / "libold.so", "", *PLAIN).read_bytes().replace(PT_GNU_STACK, bytes(4), 1)
    )
    data[18:20] = machine.to_bytes(2, "little")
    assert dynamic.parse(bytes(data)).executable_stack is asks
