"""The pinned nvcc on the host. No engine is needed."""

import ctypes
import dataclasses
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from imagegate.binary.cuda import ptx
from imagegate.binary.cuda.ptx_scan import scan
from imagegate.binary.elf import dynamic
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Drift, Unavailable
from imagegate.host import storage
from imagegate.kernels import build as builder
from imagegate.kernels.pins import check_pins
from tests.support.fatbins import GOOD_MD5, PTX_CASES
from tests.support.ptx import PLAIN, TOOLCHAIN, build, pin, plans_of, verdicts, with_kernels, without_engine
from tests.support.workspace import Workspace

PATH_BOUND = ("anon_ns", "anon_only", "static_fn", "with_assert")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Compiled kernels go to an empty folder. Wheels and the unpacked toolchain stay shared."""
    shared = builder.cache_path
    monkeypatch.setattr(builder, "cache_path", lambda *key: tmp_path / "compiled" / shared(*key).name)
    return tmp_path / "compiled"


@pytest.fixture
def another_nvcc(tmp_path, monkeypatch):
    """Makes the host's nvcc one of another release, when it is called."""

    def install():
        nvcc = tmp_path / "cuda/bin/nvcc"
        nvcc.parent.mkdir(parents=True)
        nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.4, V12.4.131'\n")
        nvcc.chmod(0o755)
        monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
        monkeypatch.setenv("PATH", str(nvcc.parent), prepend=":")

    return install


@pytest.fixture
def host_without(tmp_path, monkeypatch):
    """`host_without(*programs)` leaves every other program on PATH, and hides the CUDA toolkit."""

    def hide(*programs):
        (folder := tmp_path / "bin").mkdir()
        for path in (path for entry in os.get_exec_path() for path in Path(entry).glob("*")):
            if path.name not in programs and not (folder / path.name).is_symlink():
                (folder / path.name).symlink_to(path)
        monkeypatch.setenv("PATH", str(folder))
        monkeypatch.setenv("CUDA_HOME", str(tmp_path / "no-toolkit"))

    return hide


def device_code(kernel):
    return [(code.label, code.arch, code.read()) for code in scan(kernel.library)]


def test_the_build_gives_what_nvcc_ptx_gives_and_the_library_holds_it(workspace):
    (kernel,) = build(with_kernels(workspace, plain=PLAIN))
    (module,) = kernel.modules
    assert module.pin.md5 == hashlib.md5(module.code).hexdigest() == GOOD_MD5
    (stored,) = (code for code in scan(kernel.library) if code.is_ptx)
    assert kernel.pin.headers == {}
    assert (stored.label, ptx.token_hash(stored.read())) == ("plain", module.pin.tokens)


def test_another_folder_on_a_host_with_no_nvcc_gives_the_same_code(
    workspace, tmp_path, own_cache, host_without, capfd
):
    sources = {f"kernels/cases/{name}.cu": (PTX_CASES / f"{name}.cu").read_bytes() for name in PATH_BOUND}
    with_kernels(workspace, cases=PLAIN, lines=(sources["kernels/cases/static_fn.cu"], "flags: [-lineinfo]"))
    workspace.write(sources).edit("kernels/cases/kernel.yaml", "cases.cu", ".cu, ".join(PATH_BOUND) + ".cu")
    here = build(workspace)
    shutil.rmtree(own_cache)
    host_without("nvcc")
    capfd.readouterr()
    there = build(Workspace(shutil.copytree(workspace.root, tmp_path / "far/deeper")))
    assert "its wheels are used" in capfd.readouterr().err
    assert not any(kernel.cached for kernel in (*here, *there))
    assert [module.name for module in here[0].pin.modules] == list(PATH_BOUND)
    assert [kernel.pin for kernel in here] == [kernel.pin for kernel in there]
    assert device_code(here[0]) == device_code(there[0])


def test_another_nvcc_with_no_wheels_is_named(workspace, another_nvcc):
    with_kernels(workspace, plain=PLAIN).write(
        {TOOLCHAIN: "{family: nvcc, compiler: nvcc, version: V13.0.88}"}
    )
    another_nvcc()
    with pytest.raises(Unavailable, match=r"needs nvcc V13\.0\.88\n.*is another: .*V12\.4\.131"):
        build(workspace)


def test_a_host_with_another_nvcc_uses_the_wheels(workspace, own_cache, another_nvcc, capfd):
    another_nvcc()
    assert build(with_kernels(workspace, plain=PLAIN))[0].pin.modules[0].md5 == GOOD_MD5
    assert "its wheels are used" in capfd.readouterr().err


@pytest.mark.parametrize("missing", [("gcc", "g++"), ("g++",)], ids=len)
def test_a_host_with_no_gcc_gets_a_remedy(workspace, host_without, tmp_path, missing):
    with_kernels(workspace, plain=PLAIN)
    host_without("nvcc", *missing)
    empty = {"IMAGEGATE_CACHE": str(tmp_path / "empty")}
    error = workspace.run("build-kernels", "--unpinned", status=5, env=empty).stderr
    assert f"PATH has no {' or '.join(missing)}\n" in error and "apt-get install g++" in error
    assert not (tmp_path / "empty/wheels").exists()


def test_a_toolchain_may_name_its_host_compiler_and_system_headers(workspace, own_cache, tmp_path):
    workspace.write({"old/scale.h": "#define SCALE 2\n", "old/g++-9": '#!/bin/sh\nexec g++ -DOLD "$@"\n'})
    (workspace.root / "old/g++-9").chmod(0o755)
    source = "#ifdef OLD\n#include <scale.h>\n#endif\n" + PLAIN.replace("2*", "SCALE*")
    flags = f"-ccbin, {workspace.root}/old/g++-9, -isystem, {workspace.root}/old".replace(", ", "\n  - ")
    with_kernels(workspace, plain=source).edit(TOOLCHAIN, "-std=c++17", flags)
    assert build(workspace)[0].pin.modules[0].md5 == GOOD_MD5


def test_fault_14_a_header_outside_kernels_is_pinned_and_no_cache_hides_its_change(workspace, tmp_path):
    first, second = tmp_path / "first", tmp_path / "vendor headers"
    Workspace(tmp_path).write({"first/other.h": "", "vendor headers/scale.h": "#define SCALE 2\n"})
    # Only the compile for the second GPU reads it.
    source = "#if __CUDA_ARCH__ >= 900\n#include <scale.h>\n#else\n#define SCALE 2\n#endif\n"
    settings = f"architectures: [sm_80, sm_90]\nflags: [-isystem, {first}, -isystem, {second}]"
    (pinned,) = pin(with_kernels(workspace, plain=(source + PLAIN.replace("2*", "SCALE*"), settings)))
    assert list(pinned.pin.headers) == [f"{second}/scale.h"]
    assert build(workspace)[0].cached
    workspace.run("build-kernels", "--out=old")
    (second / "scale.h").write_text("#define SCALE 3\n")
    assert f"{second}/scale.h changed" in workspace.run("build-kernels", status=3).stderr
    refused = workspace.run("ptx", "--target=old/libplain.so", "--verify", "--json", status=4)
    assert verdicts(refused) == {("plain", "sm_80"): "OK", ("plain", "sm_90"): "MISMATCH"}
    (first / "scale.h").write_text("#define SCALE 2\n")
    (shadowed,) = build(workspace)
    assert (list(shadowed.pin.headers), shadowed.pin.modules) == ([f"{first}/scale.h"], pinned.pin.modules)


@pytest.mark.parametrize("flags", ["'-L{folder}', -lscale", "'{folder}/libscale.a'", "'{folder}/scale.o'"])
def test_fault_14_so_is_a_static_library_that_the_link_takes(workspace, tmp_path, flags):
    folder = tmp_path / "vendor libraries"

    def vendor_ships(scale):
        Workspace(folder).write({"scale.c": f"int scale(void) {{ return {scale}; }}\n"})
        subprocess.run(
            "gcc -fPIC -c scale.c && ar rcs libscale.a scale.o", shell=True, cwd=folder, check=True
        )

    def answer(kernel, name):
        (tmp_path / name).write_bytes(kernel.library)
        return ctypes.CDLL(str(tmp_path / name)).answer()

    vendor_ships(2)
    with_kernels(
        workspace, plain=PLAIN + 'extern "C" int scale();\nextern "C" int answer() { return scale(); }\n'
    )
    workspace.edit(TOOLCHAIN, "\nflags:", f"\nlink_flags: [{flags.format(folder=folder)}]\nflags:")
    (old,) = pin(workspace)
    assert build(workspace)[0].cached
    vendor_ships(3)
    (new,) = build(workspace)
    assert (answer(old, "old.so"), answer(new, "new.so")) == (2, 3)
    (linked,) = old.pin.headers
    assert Path(linked).parent == folder
    assert f"{linked} changed" in workspace.run("build-kernels", status=3).stderr


def test_the_cache_follows_headers_and_survives_damage(workspace, own_cache, monkeypatch):
    with_kernels(workspace, plain='#include "scale.cuh"\n' + PLAIN.replace("2*", "SCALE*"))
    workspace.write({"kernels/plain/scale.cuh": "#define SCALE 2\n"})
    # The environment is no input, so it must not reach the compiler.
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-Dtwice=thrice")
    (first,) = build(workspace)
    assert first.pin.modules[0].md5 == GOOD_MD5
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert build(workspace) == (dataclasses.replace(first, cached=True),)
    (stored,) = (path for path in own_cache.iterdir() if not path.suffix)
    stored.write_bytes(stored.read_bytes()[:-1])
    assert [(kernel.cached, kernel.pin) for kernel in build(workspace)] == [(False, first.pin)]
    workspace.edit("kernels/plain/scale.cuh", "2", "3")
    with pytest.raises(Drift, match=rf"(?s)the pin is stale.*scale\.cuh changed.*pinned {GOOD_MD5}"):
        check_pins(build(workspace), [first.pin], "mini")


def test_the_cxx_abi_is_the_images_and_is_asked_for_once(workspace, tmp_path, novel):
    source = PLAIN + 'extern "C" int abi() { return _GLIBCXX_USE_CXX11_ABI; }\n'
    repository, answers = Repository(with_kernels(workspace, plain=source).root), [False]
    image = without_engine(answers.pop, base_key=novel)
    for _ in range(2):
        (kernel,) = builder.build_kernels(repository, repository.variant("mini"), image)
    (tmp_path / "lib.so").write_bytes(kernel.library)
    assert (kernel.pin.cxx11_abi, ctypes.CDLL(str(tmp_path / "lib.so")).abi()) == (False, 0)


def test_the_library_needs_no_cuda_runtime_and_no_new_glibc(workspace):
    library = dynamic.parse(build(with_kernels(workspace, plain=PLAIN))[0].library)
    glibc = [need[1] for need in library.versions_needed if need[1].startswith("GLIBC_")]
    assert max(int(version.split(".")[1]) for version in glibc) <= 28
    assert not any("cud" in name for name in (*library.needed, *library.exports))


def test_a_library_that_an_older_image_could_not_load_is_refused(workspace):
    # glibc has had gettid only since 2.30.
    source = PLAIN + '#include <unistd.h>\nextern "C" int who() { return gettid(); }\n'
    with pytest.raises(BadInput, match=r"would not load in an older image: it needs GLIBC_2\.30"):
        build(with_kernels(workspace, plain=source))


def test_host_sources_and_ptx_only_architectures(workspace, tmp_path):
    with_kernels(workspace, plain=(PLAIN, "architectures: [sm_90a, compute_80]"))
    workspace.write({"kernels/plain/host.cpp": 'extern "C" int answer() { return 42; }\n'})
    workspace.edit("kernels/plain/kernel.yaml", "plain.cu", "plain.cu, host.cpp")
    (kernel,) = build(workspace)
    assert [module.arch for module in kernel.pin.modules] == ["sm_80", "sm_90a"]
    assert [code.arch for code in scan(kernel.library) if not code.is_ptx] == ["sm_90a"]
    (tmp_path / "lib.so").write_bytes(kernel.library)
    assert ctypes.CDLL(str(tmp_path / "lib.so")).answer() == 42


def test_a_compile_error_names_the_file_and_leaves_nothing(workspace, own_cache):
    with_kernels(workspace, plain=PLAIN.replace("v.w", "v.q"))
    with pytest.raises(BadInput, match=r"(?s)does not compile.*plain/plain\.cu\(5\): error") as raised:
        build(workspace)
    assert str(storage.cache_dir()) not in str(raised.value)
    assert not builder.cache_path(plans_of(workspace)[0].pin(None), []).exists()
