"""How the shipped packages find their libraries, and what the GPU stages make of that. No GPU is needed."""

import json
import re
import sys

import pytest
import torch

from tests.support import shipped_kernels

sys.path.insert(0, str(shipped_kernels.ROOT / "scripts"))

import check_moe
import gpu_stage


@pytest.fixture
def folder(tmp_path, monkeypatch):
    [folder] = shipped_kernels.install(tmp_path / "site", ["moe_topk_softmax"])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def stage(tmp_path, monkeypatch):
    """`stage(check)` is the status and the summary of a GPU stage, as on a machine that has one."""
    monkeypatch.setenv("IMAGEGATE_RESULTS", str(tmp_path / "results.json"))

    def run(check, has_gpu=True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: has_gpu)
            status = gpu_stage.run(check)
        return status, json.loads((tmp_path / "results.json").read_text())["summary"]

    return run


def test_the_library_loads_precompiled_and_refuses_a_cpu_tensor(folder, recwarn):
    package = shipped_kernels.load(folder)
    gpu_stage.require_precompiled(package)
    assert not recwarn
    with pytest.raises(ValueError, match="gating must be on a GPU, not on cpu"):
        package.moe_topk_softmax(torch.zeros(1, 8), 2, False)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the launch must find no GPU")
def test_a_launch_that_cuda_refuses_is_an_error_and_is_not_counted(folder):
    package = shipped_kernels.take_cpu_for_gpu(shipped_kernels.load(folder))
    with pytest.raises(RuntimeError, match=r"moe_topk_softmax could not be launched .*(driver|device)"):
        package.moe_topk_softmax(torch.zeros(1, 8), 2, False)
    assert package.kernel.launches == 0


def test_a_damaged_library_is_compiled_anew_with_a_warning_and_fails_the_moe_stage(
    folder, stage, tmp_path, monkeypatch
):
    (folder / "libmoe_topk_softmax.so").write_bytes(b"")
    with pytest.warns(RuntimeWarning, match="did not load .* compiling moe_topk_softmax from its source"):
        package = shipped_kernels.load(folder)
    [compiled] = (tmp_path / "cache" / "imagegate-kernels").iterdir()
    made = compiled.stat().st_mtime_ns
    with pytest.warns(RuntimeWarning):
        shipped_kernels.load(folder)
    assert compiled.stat().st_mtime_ns == made

    monkeypatch.setitem(sys.modules, "moe_topk_softmax_v3", package)
    status, summary = stage(lambda: check_moe.check(least_speed_up=2))
    assert status == gpu_stage.WRONG
    assert "was compiled at import: the library in the image does not load" in summary


def test_with_no_library_and_no_compiler_the_import_fails(folder, tmp_path, monkeypatch):
    (folder / "libmoe_topk_softmax.so").unlink()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.warns(RuntimeWarning), pytest.raises(ImportError, match="no nvcc on PATH or in CUDA_HOME"):
        shipped_kernels.load(folder)


def test_a_stage_whose_torch_sees_no_gpu_does_not_pass(stage):
    status, summary = stage(lambda: ("fine", []), has_gpu=False)
    assert status == gpu_stage.COULD_NOT_RUN
    assert summary.endswith("sees no GPU")


@pytest.mark.parametrize(("value", "status"), [(3.0, 0), (1.9, 4), (9.0, 4), (float("nan"), 4)])
def test_a_stage_passes_only_within_its_limits(stage, value, status):
    assert stage(lambda: ("fine", [gpu_stage.Measurement("speed-up", value, min=2, max=8)]))[0] == status


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("group_max(sorted[0])", "0", "the weights are not NaN in the same rows"),
        ("owner, key, equals_before)", "owner, key, 0)", "chose the experts"),
        ("group_lane() * rows + row", "row", "source rows are not"),
    ],
    ids=["overflow", "ties", "source-rows"],
)
def test_the_cases_of_the_moe_stage_catch_a_wrong_kernel(tmp_path, old, new, complaint):
    [folder] = shipped_kernels.install_emulated(tmp_path, 32, names=["moe_topk_softmax"], edit=(old, new))
    package = shipped_kernels.take_cpu_for_gpu(shipped_kernels.load(folder))
    with pytest.raises(gpu_stage.Wrong, match=re.escape(complaint)):
        check_moe.largest_error(package.moe_topk_softmax, "cpu", random_rows=1)
