"""The `ptx` stage, on real images with libraries from the real compiler."""

import pytest

from tests.support.fatbins import entry, fatbin_of
from tests.support.images import SITE
from tests.support.ptx import PLAIN, SWITCHED, VECTOR_RULE, build, with_kernels

LIBRARY = f"{SITE}/plain/libplain.so"


@pytest.fixture
def plain(workspace, small_base):
    with_kernels(workspace, small_base, plain=(PLAIN, "python: [__init__.py]"))
    workspace.write({"kernels/plain/__init__.py": "VERSION = 1\n"}).run("pin")
    return workspace


def declare(workspace, settings):
    """Give the stage these settings, in place of those that it has."""
    path = workspace.root / "images/mini/image.yaml"
    path.write_text(f"{path.read_text().partition('check: ptx')[0]}check: ptx, {settings}}}\n")


def passed(workspace, *flags, env=None):
    outcome = workspace.run("verify", "--json", *flags, env=env)
    assert outcome.stages == {"ptx": "passed"}
    return outcome


def refusal(workspace, *flags, env=None):
    outcome = workspace.run("verify", "--json", *flags, status=4, env=env)
    assert outcome.reasons == {("failed", "ptx")}
    return outcome.summaries["ptx"]


def test_fault_14_the_source_changed_and_the_image_holds_the_old_binary(plain):
    old = passed(plain)
    assert old.summaries["ptx"] == "1 module equals a fresh build; there is code for sm_80"
    plain.edit("kernels/plain/plain.cu", "2*v.x", "3*v.x")
    assert "the pin is stale" in plain.run("build-image", status=3).stderr
    plain.run("pin")
    summary = refusal(plain, f"--image={old.json['image']}")
    assert "the wrong kernel shipped: module plain for sm_80 in plain/libplain.so is a MISMATCH" in summary
    assert "0f40400000" in summary and "the pin is stale" not in summary
    passed(plain)


def test_fault_14_an_old_binary_beside_new_source_is_caught_with_no_compiler_too(plain, derive, tmp_path):
    old = build(plain)[0].library
    plain.edit("kernels/plain/plain.cu", "2*v.x", "3*v.x")
    plain.run("pin")
    good = plain.run("build-image", "--json").json["image"]
    bad = derive(f"COPY old {LIBRARY}", {"old": old}, base=good)
    no_compiler = {"PATH": "", "IMAGEGATE_CACHE": str(tmp_path / "empty")}
    summary = refusal(plain, f"--image={bad}", env=no_compiler)
    assert "is a MISMATCH" in summary and "differs from the pin" in summary
    assert "the pinned hashes" in passed(plain, f"--image={good}", env=no_compiler).summaries["ptx"]


def test_fault_15_a_dropped_flag_fails_the_stage_though_another_module_has_vector_loads(
    workspace, small_base
):
    with_kernels(workspace, small_base, plain=PLAIN, copy=(SWITCHED, f"flags: [-DVECTORS]\n{VECTOR_RULE}"))
    workspace.run("pin")
    passed(workspace)
    workspace.edit("kernels/copy/kernel.yaml", "-DVECTORS", "")
    workspace.run("pin")
    assert refusal(workspace).splitlines() == [
        f"module copy for {arch} breaks a token rule: expected at least 1 of ld.global.nc.v4.f32, found 0"
        for arch in ("sm_80", "sm_90")
    ]


def test_fault_16_a_declared_gpu_has_no_code_or_the_driver_is_too_old(plain):
    declare(plain, "architectures: [sm_80, sm_86, sm_90], oldest_driver: 580")
    assert passed(plain).summaries["ptx"].endswith("sm_80, sm_86, sm_90 from driver 580")
    declare(plain, "architectures: [sm_75, sm_80], oldest_driver: 570")
    lacking, too_new = refusal(plain).splitlines()
    assert lacking.startswith("plain/libplain.so: module plain has no code that sm_75 can run")
    assert "module plain has PTX 9.0, and driver 570 takes at most 8.7" in too_new


def test_fault_16_in_a_library_of_the_base(workspace, derive):
    ampere, hopper = (entry(b"\x7fELF", ptx=False, arch=arch, name=b"marlin.cu") for arch in (80, 90))
    files = {
        "whole.so": fatbin_of(ampere, hopper),
        "old.so": fatbin_of(ampere),
        "cut.so": fatbin_of(ampere)[:-1],
    }
    stage = "{name: ptx, check: ptx, architectures: [sm_90], libraries: [demo/whole.so]}"
    with_kernels(workspace, derive(f"COPY *.so {SITE}/demo/", files), stage).run("pin")
    passed(workspace)
    declare(
        workspace, "architectures: [sm_90], libraries: [demo/old.so, demo/cut.so, demo/core.py, /gone.so]"
    )
    assert refusal(workspace).splitlines() == [
        "demo/old.so: module marlin has no code that sm_90 can run: it holds sm_80 machine code",
        "demo/cut.so is damaged: the fatbin at byte 0 runs past the end of the file",
        "demo/core.py holds no fatbin",
        "/gone.so is not in the image",
    ]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (f"RUN rm {LIBRARY}", "the kernel plain is ABSENT"),
        (f"RUN truncate -s -100 {LIBRARY}", "plain/libplain.so is damaged"),
        (f"RUN echo 'VERSION = 0' > {SITE}/plain/__init__.py", f"{SITE}/plain/__init__.py has SHA-256"),
    ],
    ids=["absent", "truncated", "another-binding"],
)
def test_a_kernel_that_was_changed_in_the_image_fails(plain, derive, step, words):
    changed = derive(step, base=plain.run("build-image", "--json").json["image"])
    (problem,) = refusal(plain, f"--image={changed}").splitlines()
    assert words in problem


def test_a_stage_with_nothing_to_judge_is_no_pass(workspace, small_base):
    with_kernels(workspace, small_base).run("pin")
    assert "nothing to judge" in refusal(workspace)
