"""Each stability overlay against its check: wrong before it, and right (or, for gdn-clamps, wrong) after."""

import json
import math
import os
import subprocess
import sys

import pytest

from tests.support import model_code
from tests.support.model_code import VENDOR_FILE, apply_overlay
from tests.support.overlays import shipped
from tests.support.workspace import PROJECT

OPS = "vllm/third_party/flash_linear_attention/ops"


@pytest.fixture(scope="module")
def check_gdn():
    return model_code.load(PROJECT / "scripts" / "check_gdn.py")


@pytest.mark.parametrize("version", ["5.2.0", "5.16.1", "5.20.2", "5.27.1"])
def test_gdn_stability_makes_each_model_right(check_gdn, version, tmp_path, capsys):
    models = model_code.holding(f"transformers=={version}", "*/modeling_*.py", b"def torch_chunk_gated_delta")
    assert {f"{module.replace('.', '/')}.py" for module in check_gdn.TRANSFORMERS} <= set(models)
    tree = model_code.unpack(f"transformers=={version}", tmp_path / "base", *models)
    arguments = [f"--file={tree / model}" for model in models]
    assert check_gdn.main(arguments[:1]) == 4
    apply_overlay("gdn-stability", tree)
    assert check_gdn.main(arguments) == 0
    assert f"{3 * len(models)} of {3 * len(models)} right" in capsys.readouterr().out


@pytest.fixture
def vendor_tree(tmp_path):
    path = tmp_path / "base" / VENDOR_FILE
    path.parent.mkdir(parents=True)
    path.write_text(model_code.vendor_source(tmp_path / "upstream"))
    return tmp_path / "base"


def test_fault_08_twin_gdn_stability_vendor_makes_the_stand_in_right(check_gdn, vendor_tree):
    assert check_gdn.main([f"--file={vendor_tree / VENDOR_FILE}"]) == 4
    apply_overlay("gdn-stability-vendor", vendor_tree)
    assert check_gdn.main([f"--file={vendor_tree / VENDOR_FILE}"]) == 0


@pytest.mark.parametrize("below", [[], ["gdn-stability-vendor"]], ids=["alone", "stacked"])
def test_fault_08_gdn_clamps_leaves_no_nan_and_is_wrong(check_gdn, vendor_tree, below, tmp_path, monkeypatch):
    for name in below:
        apply_overlay(name, vendor_tree)
    assert apply_overlay("gdn-clamps", vendor_tree) == {"applied"}
    monkeypatch.setenv("IMAGEGATE_RESULTS", str(tmp_path / "results.json"))
    assert check_gdn.main([f"--file={vendor_tree / VENDOR_FILE}"]) == 4
    errors = {
        m["name"]: m["value"] for m in json.loads((tmp_path / "results.json").read_text())["measurements"]
    }
    assert all(map(math.isfinite, errors.values()))
    assert errors["error, initial range, A up to 16"] > 0.1


@pytest.mark.parametrize(("version", "kernels"), [("0.26.0", 4), ("0.33.0", 5)])
def test_gdn_stability_triton_makes_every_kernel_right(tmp_path, version, kernels):
    edited = shipped("gdn-stability-triton").paths()
    tree = model_code.unpack(
        f"vllm=={version}", tmp_path / "base", f"{OPS}/*.py", "vllm/__init__.py", *edited
    )
    triton = model_code.unpack(
        "triton==3.7.1", tmp_path / "triton", "*.py", "*/libtriton.so", "*.dist-info/*"
    )

    def check():
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [tree, triton]))}
        argv = [sys.executable, "-B", PROJECT / "scripts" / "check_gdn_triton.py"]
        return subprocess.run(argv, env=env, capture_output=True, text=True, check=False)

    before = check()
    assert before.returncode == 4, before.stderr
    assert before.stdout.count("is wrong. A_log past float32's exp: error nan") == kernels
    apply_overlay("gdn-stability-triton", tree)
    after = check()
    assert (after.returncode, f"{kernels} of {kernels} right" in after.stdout) == (0, True), (
        after.stdout + after.stderr
    )
