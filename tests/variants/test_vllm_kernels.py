"""The overlays in vLLM's real source, with the kernels emulated on the CPU, and the stage that watches its worker."""

import ast
import sys
from types import SimpleNamespace

import pytest
import torch

from tests.support import model_code, shipped_kernels
from tests.support.overlays import shipped

sys.path.insert(0, str(shipped_kernels.ROOT / "scripts"))

import check_gdn_decode
import check_vllm
import gpu_stage

LAYERS = "vllm/model_executor/layers"
LAYER_TYPES = ["linear_attention", "full_attention"]
STEPS = check_vllm.TOKENS - 1


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    folders = shipped_kernels.install_emulated(tmp_path_factory.mktemp("site"), lanes=32)
    packages = [shipped_kernels.take_cpu_for_gpu(shipped_kernels.load(folder)) for folder in folders]
    for package in packages:
        __import__(f"{package.__name__}.for_vllm")
    return dict(zip(["moe_topk_softmax_v3", "gdn_decode"], packages, strict=True))


@pytest.fixture(scope="module", params=["0.26.0", "0.33.0"])
def tree(request, tmp_path_factory):
    names = "gdn-stability-triton", "fused-kernels-vllm"
    paths = [path for name in names for path in shipped(name).paths()]
    folder = model_code.unpack(f"vllm=={request.param}", tmp_path_factory.mktemp("vllm"), *paths)
    for name in names:
        assert "applied" in model_code.apply_overlay(name, folder)
    return folder


def function_of(file, name, **provided):
    """One function or method of a file whose imports need a GPU."""
    [node] = [n for n in ast.walk(ast.parse(file.read_text())) if getattr(n, "name", None) == name][:1]
    namespace = {"torch": torch, **provided}
    exec(f"from __future__ import annotations\n{ast.unparse(node)}", namespace)
    return namespace[name]


def never(*_, **__):
    raise AssertionError("vLLM's own kernel ran")


def route(tree, kernels, gating, ids_type, original):
    """The weights and ids from vLLM's router, whose second row is padding where that vLLM marks any."""
    function = function_of(
        tree / LAYERS / "fused_moe/router/fused_topk_router.py",
        "vllm_topk_softmax",
        ops=SimpleNamespace(topk_softmax=original),
        _get_padding_mask=lambda rows: torch.arange(rows) == 1,
        **kernels,
    )
    results = [torch.zeros(2, 4, dtype=dtype) for dtype in (torch.float32, ids_type, torch.int32)]
    return function(*results, gating, True)


def test_vllms_router_calls_the_kernel(tree, kernels):
    gating = torch.randn(2, 16)
    weights, ids = route(tree, kernels, gating, torch.int32, never)
    expected = gating.topk(4)
    torch.testing.assert_close(weights, expected.values.softmax(dim=1))
    marks_padding = "is_padding" in (tree / LAYERS / "fused_moe/router/fused_topk_router.py").read_text()
    assert ids.tolist() == [
        expected.indices[0].tolist(),
        4 * [-1] if marks_padding else expected.indices[1].tolist(),
    ]


def test_vllms_router_keeps_its_own_kernel_for_wide_ids(tree, kernels):
    _, ids = route(tree, kernels, torch.randn(2, 16), torch.int64, lambda _, ids, *__, **___: ids.fill_(7))
    assert ids.eq(7).all()


def test_vllms_layer_decodes_with_the_kernel(tree, kernels):
    decode = function_of(
        tree / LAYERS / "mamba/gdn/qwen_gdn_linear_attn.py",
        "_forward_core_decode_non_spec",
        is_conv_state_dim_first=lambda: True,
        causal_conv1d_update=lambda qkv, *_, **__: qkv,
        fused_recurrent_gated_delta_rule_packed_decode=never,
        **kernels,
    )

    def through_vllm(qkv, a, b, a_log, dt_bias, *, pool, slots, out, **_):
        layer = SimpleNamespace(kv_cache=[None, pool], A_log=a_log, dt_bias=dt_bias, head_k_dim=16)
        layer.conv1d, layer.activation = torch.nn.Conv1d(1, 1, 4), "silu"
        decode(
            layer, qkv, b, a, out, SimpleNamespace(non_spec_state_indices_tensor=slots, num_actual_tokens=3)
        )

    case = check_gdn_decode.Case(3, 1, 2, 16, 16)
    errors = check_gdn_decode.paged_errors(SimpleNamespace(decode=through_vllm), case, torch.float32, "cpu")
    assert max(errors) < check_gdn_decode.STATE_TOLERANCE


def test_loading_caps_the_a_log_of_any_layer(tree):
    file = tree / "vllm/model_executor/model_loader/utils.py"
    nodes = ast.walk(ast.parse(file.read_text()))
    [loop] = [n for n in nodes if isinstance(n, ast.For) and "A_log" in ast.unparse(n)]
    model = torch.nn.Sequential(torch.nn.Module(), torch.nn.Linear(1, 1))
    model[0].A_log = torch.nn.Parameter(torch.tensor([-3.0, 79.0, 100.0]))
    exec(ast.unparse(loop), {"torch": torch, "model": model, "QuantizeMethodBase": SimpleNamespace})
    assert model[0].A_log.tolist() == [-3, 79, 80]


def test_mambas_loader_gives_a_finite_decay_rate(tree):
    loaded = []
    file = tree / LAYERS / "mamba/mamba_mixer.py"
    load = function_of(file, "A_weight_loader", weight_loader=lambda _, rates: loaded.append(rates))
    load(None, torch.tensor([0.0, 100.0]))
    torch.testing.assert_close(loaded[0], -torch.tensor([0.0, 80.0]).exp())


OURS = {"void gdn_paged::decode<128, 2>()": STEPS, "void topk::topk_softmax<4, true>()": 2 * STEPS}
DECODES = "launches of gdn_decode in CUDA graphs"
ROUTES = "launches of moe_topk_softmax in CUDA graphs"


@pytest.mark.parametrize(
    ("changes", "missed"),
    [
        ({}, set()),
        ({"graph": {}, "eager": OURS}, {DECODES, ROUTES}),
        ({"eager": {"void vllm::moe::topkGating<4>()": 1}}, {"launches of the kernels that they replace"}),
        ({"largest_a_log": 100}, {"largest A_log in the worker"}),
    ],
    ids=["right", "no-graphs", "fallback", "no-cap"],
)
def test_the_vllm_stage_wants_our_kernels_in_graphs_and_no_others(changes, missed):
    report = {"graph": OURS, "eager": {}, "precompiled": True, "largest_a_log": 80, **changes}
    assert {one.name for one in check_vllm.judge(report, LAYER_TYPES) if not one.holds} == missed


def test_a_profiler_that_saw_nothing_does_not_prove_the_overlay():
    with pytest.raises(gpu_stage.CannotRun, match="saw no kernel"):
        check_vllm.judge({"graph": {}, "eager": {}}, LAYER_TYPES)
