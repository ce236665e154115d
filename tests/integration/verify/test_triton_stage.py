"""The `triton` stage, with the real Triton mounted into a small image."""

KERNELS = """\
import triton
import triton.language as tl


@triton.jit
def decay(x):
    return tl.exp(x)


@triton.autotune([triton.Config({"BLOCK": 128}, num_warps=2)], key=["count"])
@triton.jit
def gate(in_ptr, out_ptr, bias_ptr, count, BLOCK: tl.constexpr, KIND: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(in_ptr + index, mask=index < count).to(KIND)
    if bias_ptr is not None:
        x += tl.load(bias_ptr)
    tl.store(out_ptr + index, decay(x), mask=index < count)


@triton.jit
def copy(in_ptr, out_ptr):
    tl.store(out_ptr, tl.load(in_ptr).to(tl.float32))
"""
VARIANT = """\
base: {base}
overlays: [kernels]
x-triton: &triton
  check: triton
  architectures: [sm_80, sm_90]
  mounts: [{{source: {triton}, target: /triton}}]
  env: {{PYTHONPATH: /triton}}
stages:
  - <<: *triton
    name: gate
    kernels:
      - name: demo.fast:gate
        signature: {{"*_ptr": "*fp16", count: i32}}
        constants: {{KIND: tl.float32, bias_ptr: null}}
  - <<: *triton
    name: wrong
    kernels:
      - {{name: "demo.fast:copy", signature: {{"*": "*fp32", in_ptr: "*fp8e4nv"}}}}
      - {{name: "demo.fast:gate", signature: {{"*_ptr": "*fp16"}}}}
      - {{name: "demo.core:answer"}}
      - {{name: "demo.gone:gate"}}
"""


def test_a_patch_that_breaks_a_kernel_fails_with_no_gpu_and_its_twin_passes(workspace, small_base, triton):
    workspace.write(
        {
            "imagegate.yaml": "channels: {}",
            "images/app/image.yaml": VARIANT.format(base=small_base, triton=triton),
            "overlays/kernels/overlay.yaml": "edits: [{id: fast, file: demo/fast.py, copy: fast.py}]",
            "overlays/kernels/fast.py": KERNELS,
        }
    ).run("pin")
    outcome = workspace.run("verify", "--json", status=4)
    assert outcome.reasons == {("failed", "wrong")}
    assert outcome.summaries["gate"] == "1 kernel compiles for sm_80, sm_90"
    too_old, incomplete, plain, absent = outcome.summaries["wrong"].splitlines()
    assert too_old.startswith("demo.fast:copy fails for sm_80: ") and "fp8e4nv not supported" in too_old
    assert incomplete.endswith("does not give count in `signature`, KIND in `constants`")
    assert plain == "demo.core:answer fails for sm_80, sm_90: it is no function under @triton.jit"
    assert absent.startswith("demo.gone does not import")

    workspace.edit("overlays/kernels/fast.py", "tl.exp(x)", "tl.exp(tl.minimum(x, CAP))")
    workspace.run("pin")
    broken = workspace.run("verify", "--stage=gate", "--json", status=4).summaries["gate"]
    assert broken.startswith("demo.fast:gate fails for sm_80, sm_90: ")
    assert "CAP is not defined" in broken and broken.endswith("in `return tl.exp(tl.minimum(x, CAP))`")
