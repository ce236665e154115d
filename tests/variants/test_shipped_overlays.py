"""The shipped overlays in their real images."""

import json
import math

from imagegate.hashing import sha256
from tests.support import images, model_code
from tests.support.overlays import shipped as shipped_overlay

TRACED = [path for path in shipped_overlay("prefill-trace").paths() if "dsv41_prefill_trace" not in path]
HASHES = f"""
import hashlib, importlib.util, json, pathlib
site = pathlib.Path(importlib.util.find_spec("vllm").origin).parents[1]
paths = [*site.glob("vllm/v1/worker/gpu/dsv41*"), *(site / name for name in {TRACED})]
print(json.dumps({{str(p.relative_to(site)): hashlib.sha256(p.read_bytes()).hexdigest() for p in paths}}))
"""
# bi100's base, overlays and stage, without the kernels and the other stages that take the time.
STAND_IN = """\
    base: {recipe: bi100-stand-in}
    env: {PYTHONPATH: /usr/local/corex/lib64/python3/dist-packages}
    overlays: [gdn-stability-vendor, gdn-clamps, only-a-log]
    stages:
      - {name: gdn, script: scripts/check_gdn.py, args: [--module=vllm.model_executor.models.qwen3_5]}
    """
ONLY_A_LOG = f"""\
    enabled: false
    edits:
      - {{id: a-log, file: {model_code.VENDOR_FILE}, clamp: $VALUE.exp(), comes_from: {{VALUE: A_log}},
         min: -5, max: 5}}
    """


def test_the_traced_image_records_a_real_collective(shipped):
    outcome = shipped.run("verify", "--enable=prefill-trace", "--stage=files", "--stage=trace", "--json")
    assert outcome.stages == {"files": "passed", "trace": "passed"}
    assert outcome.summaries["trace"] == "5 traced modules import, and 2 ranks recorded their spans"


def test_with_the_trace_off_the_image_has_vllms_own_five_files_and_no_helper(shipped, engine):
    image = shipped.run("build-image", "--variant=cpu", "--json").json["image"]
    with model_code.open_wheel("vllm==0.33.0") as wheel:
        released = {name: sha256(wheel.read(name)) for name in TRACED}
    assert len(released) == 5
    assert json.loads(images.run_python(engine, image, HASHES)) == released


def test_fault_08_the_gdn_stage_refuses_harmful_clamps_and_proves_the_harmless_guards(shipped):
    shipped.write({"images/site/image.yaml": STAND_IN, "overlays/only-a-log/overlay.yaml": ONLY_A_LOG})
    shipped.run("pin", "--variant=site")

    def refusal(overlay):
        outcome = shipped.run("verify", "--variant=site", f"--enable={overlay}", "--json", status=4)
        assert outcome.reasons == {("failed", "gdn")}
        [stage] = outcome.json["stages"]
        return stage["summary"], {each["name"]: float(each["value"]) for each in stage["measurements"]}

    twin = shipped.run("verify", "--variant=site", "--json")
    assert "fails without gdn-stability-vendor" in twin.summaries["gdn"]

    summary, errors = refusal("gdn-clamps")
    assert "_torch_chunk_gated_delta_rule is wrong" in summary
    assert all(map(math.isfinite, errors.values()))
    assert errors["error, initial range, A up to 16"] > 0.1

    summary, errors = refusal("only-a-log")
    assert "gate at line" in summary
    assert "delta_rule" not in summary
    assert errors["error, A_log up to 12, float32"] > 0.1
