"""The two shipped kernels, through their Python modules: on a GPU, and emulated with both warp sizes."""

import sys
from types import SimpleNamespace

import pytest
import torch

from tests.support import shipped_kernels

sys.path.insert(0, str(shipped_kernels.ROOT / "scripts"))

import check_gdn_decode
import check_moe
import gpu_stage

needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
EMULATIONS = {"32-lanes": (32, False), "32-lanes-with-reductions": (32, True), "64-lanes": (64, False)}
GPU = pytest.param("gpu", marks=needs_gpu)
everywhere = pytest.mark.parametrize("kernels", [*EMULATIONS, GPU], indirect=True)
once = pytest.mark.parametrize("kernels", ["64-lanes", GPU], indirect=True)
on_gpu = pytest.mark.parametrize("kernels", [GPU], indirect=True)


@pytest.fixture(scope="module")
def builds():
    return {}


@pytest.fixture
def kernels(request, builds, tmp_path_factory):
    if request.param not in builds:
        site = tmp_path_factory.mktemp("site")
        if request.param == "gpu":
            device, packages = "cuda", map(shipped_kernels.load, shipped_kernels.install(site))
        else:
            folders = shipped_kernels.install_emulated(site, *EMULATIONS[request.param])
            device, packages = (
                "cpu",
                map(shipped_kernels.take_cpu_for_gpu, map(shipped_kernels.load, folders)),
            )
        moe, gdn = packages
        builds[request.param] = SimpleNamespace(
            device=device, moe=moe, gdn=gdn, top_k=moe.moe_topk_softmax, decode=gdn.gdn_decode
        )
    return builds[request.param]


@everywhere
def test_top_k_agrees_with_torch_on_every_case_of_the_moe_stage(kernels):
    assert check_moe.largest_error(kernels.top_k, kernels.device, random_rows=3) < 1e-6


@once
def test_top_k_takes_every_expert_count(kernels):
    for experts in range(1, 1025):
        gating = torch.randn(2, experts, generator=torch.Generator().manual_seed(experts))
        gating[1, -1] = 9
        k = min(experts, 1 + experts % 32)
        assert check_moe.weight_error(kernels.top_k, f"{experts}", gating.to(kernels.device), k, False) < 1e-6


@everywhere
def test_ties_go_to_the_lower_id(kernels):
    gating = torch.zeros(1, 256, device=kernels.device)
    gating[0, [200, 13, 9, 255]] = 1
    assert kernels.top_k(gating, 6, False)[1].tolist() == [[9, 13, 200, 255, 0, 1]]


@everywhere
@pytest.mark.parametrize("logit", [torch.nan, -torch.inf])
def test_a_row_without_a_finite_logit_gives_distinct_ids_in_range(kernels, logit):
    assert kernels.top_k(torch.full([1, 9], logit, device=kernels.device), 9, True)[1].tolist() == [
        [*range(9)]
    ]


@once
def test_top_k_reaches_rows_past_32_bit_offsets(kernels):
    memory = torch.empty(2**32 + 256, dtype=torch.bfloat16, device=kernels.device)
    gating = memory.as_strided((3, 256), (2**31, 1)).normal_()
    for layout in gating, gating[:, 1:]:
        assert check_moe.weight_error(kernels.top_k, "far rows", layout, 8, False) < 1e-6


@everywhere
@pytest.mark.parametrize(
    "case", check_gdn_decode.SMALL_CASES, ids=lambda case: f"{case.key_size}x{case.value_size}"
)
def test_gdn_decode_follows_the_float64_recurrence(kernels, case):
    state_error, output_error = check_gdn_decode.errors(kernels.decode, case, kernels.device)
    assert state_error < check_gdn_decode.STATE_TOLERANCE
    assert output_error < check_gdn_decode.OUTPUT_TOLERANCES[case.dtype]


@once
@pytest.mark.parametrize("first_column", [4, 5], ids=["aligned", "unaligned"])
def test_gdn_decode_writes_only_its_slice_of_a_larger_state(kernels, first_column):
    token = check_gdn_decode.Case(2, 1, 2, 20, 12).token(kernels.device)
    pool = torch.randn(5, 4, 24, 24, device=kernels.device)
    expected = pool.cpu().double()
    part = (slice(1, 5, 2), slice(1, 3), slice(2, 22), slice(first_column, first_column + 12))
    kernels.decode(*token, pool[part], True)
    check_gdn_decode.reference_step(token, expected[part], normalize=True)
    torch.testing.assert_close(pool.cpu(), expected.float())


@once
def test_gdn_decode_reaches_sequences_past_32_bit_offsets(kernels):
    token = check_gdn_decode.Case(2, 1, 1, 8, 8).token(kernels.device)
    state = (
        torch.empty(2**31 + 64, device=kernels.device).as_strided((2, 1, 8, 8), (2**31, 64, 8, 1)).normal_()
    )
    expected = state.cpu().double()
    kernels.decode(*token, state, False)
    check_gdn_decode.reference_step(token, expected, normalize=False)
    assert gpu_stage.relative_error(state, expected) < 1e-6


@everywhere
def test_the_paged_step_follows_the_recurrence_and_writes_only_its_slots(kernels):
    found = check_gdn_decode.paged_accuracy(kernels.gdn.paged, kernels.device)
    assert len(found) == 10
    assert [one for one in found if not one.holds] == []


def paged_arguments(device):
    shapes = {"qkv": (2, 24), "a": (2, 2), "b": (2, 2), "a_log": (2,), "dt_bias": (2,)}
    shapes |= {"pool": (3, 2, 4, 8), "out": (2, 2, 4)}
    tensors = {name: torch.randn(shape, device=device) for name, shape in shapes.items()}
    slots = torch.tensor([1, 2], dtype=torch.int32, device=device)
    return {**tensors, "slots": slots, "scale": 1.0, "normalize_qk": True}


@once
def test_a_slot_outside_the_pool_is_padding(kernels):
    arguments = paged_arguments(kernels.device)
    arguments["slots"].copy_(torch.tensor([-1, 3]))
    before = arguments["pool"].clone()
    kernels.gdn.paged.decode(**arguments)
    assert arguments["pool"].equal(before)
    assert not arguments["out"].any()


@once
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("pool", lambda pool: pool.mT.contiguous().mT, "dense and aligned slots"),
        ("pool", lambda pool: pool[:1].expand_as(pool), "dense and aligned slots"),
        ("slots", torch.Tensor.long, "slots an int32 vector"),
        ("qkv", lambda qkv: qkv[:, 1:], r"qkv must have shape \(2, 24\)"),
        ("a", lambda a: a.T, "with dense rows"),
        ("out", lambda out: out[:1], "out must be contiguous, with 2 x 2 x 4"),
    ],
)
def test_the_paged_step_rejects_a_wrong_tensor(kernels, name, change, message):
    arguments = paged_arguments(kernels.device)
    with pytest.raises(ValueError, match=message):
        kernels.gdn.paged.decode(**{**arguments, name: change(arguments[name])})


@once
def test_rows_of_padding_choose_no_expert(kernels):
    gating = torch.randn(5, 64, device=kernels.device)
    padding = torch.tensor([0, 1, 0, 0, 1], dtype=torch.bool, device=kernels.device)
    expected = kernels.top_k(gating, 4, True)[1].masked_fill(padding[:, None], -1)
    assert kernels.top_k(gating, 4, True, padding)[1].equal(expected)
    with pytest.raises(ValueError, match=r"padding must be a contiguous torch.bool tensor of shape \(5,\)"):
        kernels.top_k(gating, 4, True, padding[1:])


@once
def test_only_real_launches_are_counted(kernels):
    before = kernels.moe.kernel.launches, kernels.gdn.kernel.launches
    for batch in 0, 1:
        case = check_gdn_decode.Case(batch, 1, 2, 8, 4)
        assert kernels.decode(*case.token(kernels.device), case.state(kernels.device)).shape == (batch, 2, 4)
        assert kernels.top_k(torch.zeros(batch, 8, device=kernels.device), 2, False)[0].shape == (batch, 2)
        assert (kernels.moe.kernel.launches, kernels.gdn.kernel.launches) == (
            before[0] + batch,
            before[1] + batch,
        )


@once
@pytest.mark.parametrize(
    ("gating", "k", "message"),
    [
        (torch.zeros(2, 8, dtype=torch.float64), 2, "float32, float16 or bfloat16 tensor, not torch.float64"),
        (torch.zeros(8), 2, r"rows x experts, not of shape \(8,\)"),
        (torch.zeros(2, 1025), 2, "1 to 1024 experts, not 1025"),
        (torch.zeros(2, 0), 1, "1 to 1024 experts, not 0"),
        (torch.zeros(2, 8), 9, "from 1 to 8, not 9"),
        (torch.zeros(2, 64), 33, "from 1 to 32, not 33"),
        (torch.zeros(2, 8), 0, "from 1 to 8, not 0"),
        (torch.zeros(2, 8), 2.0, "an integer from 1 to 8, not 2.0"),
        (torch.zeros(1, 8).expand(2**28, 8), 8, "too many for int32 source rows"),
        ([[1.0, 2.0]], 1, "tensor, not list"),
    ],
)
def test_top_k_rejects_wrong_input(kernels, gating, k, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kernels.top_k(gating, k, False)


@once
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("state", torch.Tensor.half, "state must be a float32 tensor, not torch.float16"),
        ("state", lambda state: None, "state must be a float32 tensor, not NoneType"),
        ("state", lambda state: state[0], "state must be batch x value heads x K x V"),
        ("state", lambda state: state[:1].expand_as(state), "strides must not overlap"),
        ("g", torch.Tensor.double, "g must be a float32, float16 or bfloat16 tensor"),
        ("q", lambda q: q[:, None], "q must be batch x key heads x K"),
        ("k", lambda k: k[:, :1], r"k must have shape \(2, 2, 8\) .* not \(2, 1, 8\)"),
        ("v", lambda v: v[..., :3], r"v must have shape \(2, 4, 4\)"),
        ("beta", lambda beta: beta[:1], r"beta must have shape \(2, 4\)"),
    ],
)
def test_gdn_decode_rejects_a_wrong_tensor(kernels, name, change, message):
    case = check_gdn_decode.Case(2, 2, 4, 8, 4)
    tensors = [*case.token(kernels.device), case.state(kernels.device)]
    arguments = dict(zip(["q", "k", "v", "g", "beta", "state"], tensors, strict=True))
    with pytest.raises((TypeError, ValueError), match=message):
        kernels.decode(**{**arguments, name: change(arguments[name])})


@once
@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((1, 2, 3, 8, 4), "3 value heads must be a multiple of the 2 key heads"),
        ((1, 1, 1, 257, 4), "K must be 1 to 256, not 257"),
        ((65536, 1, 1, 1, 1), "at most 65535 sequences"),
    ],
)
def test_gdn_decode_rejects_sizes_that_it_cannot_take(kernels, sizes, message):
    case = check_gdn_decode.Case(*sizes)
    with pytest.raises(ValueError, match=message):
        kernels.decode(*case.token(kernels.device), case.state(kernels.device))


@on_gpu
def test_gdn_decode_rejects_a_tensor_on_another_device(kernels):
    case = check_gdn_decode.Case(1, 1, 1, 8, 4)
    with pytest.raises(ValueError, match="must be on cuda:0 with the state, not on cpu"):
        kernels.decode(*case.token("cpu"), case.state("cuda"))


@on_gpu
def test_a_captured_top_k_reads_its_input_anew_at_each_replay(kernels):
    gating, results = torch.zeros(300, 256, device="cuda"), []
    graph = gpu_stage.captured([lambda: results.extend(kernels.top_k(gating, 8, False))])
    gating.normal_()
    graph.replay()
    assert check_moe.weight_error(lambda *_: results, "a replay", gating, 8, False) < 1e-6


@on_gpu
def test_a_captured_gdn_decode_advances_the_state_at_each_replay(kernels):
    assert check_gdn_decode.replay_error(kernels.decode, check_gdn_decode.MODEL) < 1e-6


@on_gpu
@pytest.mark.parametrize("batch", [1, 16])
def test_kernels_that_start_early_still_see_all_that_the_one_before_wrote(kernels, batch):
    case = check_gdn_decode.Case(batch, 16, 32, 128, 128)
    q, k, first_v, g, beta = case.token("cuda")
    first_state = case.state("cuda")

    def chain(state, results, after_each):
        """Each launch reads what the last one wrote, mostly from other blocks, into memory that is reused."""
        query, v = q, first_v
        for _ in range(100):
            out = kernels.decode(query, k, v, g.clamp(min=-0.1), beta, state, True)
            after_each()
            query = kernels.decode(out[:, 16:], k, v, g, beta, state, True)[:, :16]
            after_each()
            weights = kernels.top_k(query[0], 32, False)[0]
            after_each()
            results.append(kernels.top_k(weights.T, 8, True)[1])
            after_each()

    expected_state, expected, state, found = first_state.clone(), [], first_state.clone(), []
    chain(expected_state, expected, torch.cuda.synchronize)
    gpu_stage.captured([lambda: chain(state, found, lambda: None)]).replay()
    assert state.equal(expected_state)
    assert torch.stack(found).equal(torch.stack(expected))


@on_gpu
def test_a_launch_waits_for_earlier_work_on_the_current_stream(kernels):
    gating = torch.zeros(1, 64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        gating[:, 40].fill_(1)
        assert kernels.top_k(gating, 1, False)[1].item() == 40
