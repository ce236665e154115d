"""`build-kernels` and `ptx --verify` with the real compiler. No engine is needed."""

import re
import runpy
import subprocess

import pytest

from tests.support.fatbins import GOOD, PTX_CASES
from tests.support.ptx import PLAIN, SWITCHED, VECTOR_RULE, build, pin, verdicts, with_kernels
from tests.support.workspace import PROJECT

OUT = "build/kernels/mini"


@pytest.fixture
def plain(workspace):
    pin(with_kernels(workspace, plain=PLAIN))
    return workspace


@pytest.fixture
def both(workspace):
    pin(with_kernels(workspace, plain=PLAIN, copy=(SWITCHED, f"flags: [-DVECTORS]\n{VECTOR_RULE}")))
    workspace.run("build-kernels")
    return workspace


def verify(workspace, target, *flags, status=0):
    return workspace.run("ptx", f"--target={target}", "--verify", "--json", *flags, status=status)


def link_program(workspace):
    workspace.write(
        {"main.c": '#include <stdio.h>\n#include "kernels_ptx.h"\nint main() { puts(FC_PTX_PLAIN); }'}
    )
    subprocess.run(["gcc", "-O1", f"-I{OUT}", "main.c", "-o", "program"], cwd=workspace.root, check=True)


def test_each_file_of_a_build_passes_with_the_modules_that_it_should_hold(both):
    copy = {("copy", "sm_80"): "OK", ("copy", "sm_90"): "OK"}
    assert verdicts(verify(both, f"{OUT}/kernels_ptx.h")) == {("plain", "sm_80"): "OK", **copy}
    assert verdicts(verify(both, f"{OUT}/copy.sm_90.ptx")) == {("copy", "sm_90"): "OK"}
    (both.root / OUT / "libcopy.so").rename(both.root / "renamed")
    assert verdicts(verify(both, "renamed")) == copy


def test_a_program_that_lacks_a_module_fails_unless_the_others_are_named(both):
    link_program(both)
    refused = verify(both, "program", status=4)
    assert refused.reasons == {("kernel-absent", None)}
    assert list(verdicts(refused).values()) == ["OK", "ABSENT", "ABSENT"]
    assert verdicts(verify(both, "program", "--module=plain")) == {("plain", "sm_80"): "OK"}
    assert "Did you mean 'plain'" in verify(both, "program", "--module=plane", status=2).stderr


def test_a_header_of_another_tool_passes(plain):
    assert verify(plain, PTX_CASES / "header_long_licence.h").json["compared_with"] == "fresh-build"


def test_a_stale_copy_beside_the_good_one_fails_with_the_lines_that_differ(plain):
    refused = verify(plain, PTX_CASES / "raw_stale_then_good.bin", status=4)
    assert refused.reasons == {("kernel-mismatch", None)}
    assert len(refused.json["verdicts"][0]["found_md5"]) == 2
    assert "-membar.cta;" in refused.stderr and "+membar.gl;" in refused.stderr


def test_fault_14_a_header_that_was_regenerated_and_not_relinked(plain):
    plain.run("build-kernels")
    link_program(plain)
    verify(plain, "program")
    plain.edit("kernels/plain/plain.cu", "2*v.x", "3*v.x")
    pin(plain)
    plain.run("build-kernels")
    verify(plain, f"{OUT}/kernels_ptx.h")
    refused = verify(plain, "program", status=4)
    assert refused.reasons == {("kernel-mismatch", None)}
    assert "the wrong kernel shipped" in refused.stderr and "the pin is stale" not in refused.stderr
    link_program(plain)
    verify(plain, "program")


def test_fault_14_a_remembered_hash_does_not_excuse_an_old_library(plain):
    plain.run("build-kernels")
    plain.edit("kernels/plain/plain.cu", "2*v.x", "3*v.x")
    refused = verify(plain, f"{OUT}/libplain.so", status=4)
    assert refused.reasons == {("kernel-mismatch", None), ("pin-stale", None)}
    assert "the pin is stale" in plain.run("build-kernels", status=3).stderr
    plain.run("build-kernels", "--unpinned")
    stale = verify(plain, f"{OUT}/libplain.so", status=3)
    assert "the pin is stale" in stale.stderr and "wrong kernel" not in stale.stderr


def test_fault_14_old_machine_code_beside_the_right_ptx(plain):
    plain.edit("kernels/plain/kernel.yaml", "sources", "flags: [-Xptxas=-O0]\nsources")
    plain.write({"libplain.so": build(plain)[0].library})
    plain.edit("kernels/plain/kernel.yaml", "flags: [-Xptxas=-O0]\n", "")
    assert "its PTX is right, and its machine code is not" in verify(plain, "libplain.so", status=4).stderr


def test_fault_14_machine_code_for_a_further_gpu_beside_the_right_module(plain):
    further = "flags: ['-gencode=arch=compute_86,code=sm_86']\n"
    plain.edit("kernels/plain/kernel.yaml", "sources", f"{further}sources")
    plain.write({"libplain.so": pin(plain)[0].library})
    verify(plain, "libplain.so")
    plain.edit("kernels/plain/kernel.yaml", further, "")
    pin(plain)
    refused = verify(plain, "libplain.so", status=4)
    assert verdicts(refused) == {("plain", "sm_80"): "OK", ("plain", "sm_86"): "MISMATCH"}


def test_fault_15_a_dropped_flag_breaks_the_rule_though_another_module_has_vector_loads(both):
    verify(both, f"{OUT}/kernels_ptx.h")
    both.edit("kernels/copy/kernel.yaml", "-DVECTORS", "")
    pin(both)
    both.run("build-kernels")
    refused = verify(both, f"{OUT}/kernels_ptx.h", status=4)
    assert refused.reasons == {("token-rule", None)}
    assert refused.json["modules"][0]["counts"]["ld.global.nc.v4.f32"] == 1
    assert "copy for sm_90 breaks a token rule: expected at least 1 of ld.global.nc.v4.f32" in refused.stderr


def test_a_dry_run_writes_nothing_and_a_users_folder_keeps_its_files(plain):
    plain.write({"mine/notes.txt": "kept", "kernels/settings.yaml": "header_prefix: MY_"})
    plain.run("build-kernels", "--out=mine", "--dry")
    assert [path.name for path in (plain.root / "mine").iterdir()] == ["notes.txt"]
    plain.run("build-kernels", "--out=mine")
    assert (plain.root / "mine/notes.txt").exists()
    assert (plain.root / "mine/plain.sm_80.ptx").read_bytes() == GOOD
    assert "static const char MY_PLAIN[] =\n" in (plain.root / "mine/kernels_ptx.h").read_text()


def test_the_manuals_example_builds_passes_and_loads(workspace):
    manual = (PROJECT / "docs/how-to/add-a-kernel.md").read_text()
    files = dict(re.findall(r"```\w+\n(?://|#) (kernels/\S+)\n(.*?)```", manual, re.DOTALL))
    pin(with_kernels(workspace, scale="").write(files))
    workspace.run("build-kernels")
    assert list(verdicts(verify(workspace, f"{OUT}/libscale.so")).values()) == ["OK", "OK"]
    assert runpy.run_path(workspace.root / OUT / "site-packages/scale/__init__.py")["library"].scale
