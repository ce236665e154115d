"""Time each kernel beside its peer on one GPU, after checking that both give the right results.

The peers are vLLM's `topk_softmax` and fla-core's recurrent kernel, from hash-pinned wheels. It needs a
CUDA 13 torch, Triton and einops. On a host with no package index, give --peers what --save-peers wrote.
"""

import argparse
import statistics
import sys
import tempfile
import time
import zipfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "scripts")]

import check_gdn_decode  # noqa: E402
import check_moe  # noqa: E402
from gpu_stage import relative_error, replay_microseconds  # noqa: E402

from imagegate.host import wheels  # noqa: E402
from tests.support import shipped_kernels  # noqa: E402

VLLM = wheels.Requirement(
    "vllm", "0.31.0", ("39132b433967f0962d03d8a5f633b9bee6b32708f566c7d5637b79f8d0ef3433",)
)
FLA = wheels.Requirement(
    "fla-core", "0.6.2", ("8b061ad4dd4aba3f9ddf91dbd75aed1fe4473a011d12d2251df52a19530e7e4a",)
)
VLLM_LIBRARY = "vllm/_moe_C_stable_libtorch.abi3.so"

K = 8
# Rows, experts and type, to the speed-ups that are wanted in a graph and without one.
TOP_K_TARGETS = {
    (1, 256, torch.float32): (1.5, 2.0),
    (256, 64, torch.float32): (1.5, 2.0),
    (4096, 256, torch.bfloat16): (1.5, 2.0),
    (4096, 160, torch.float32): (1.5, 0),
    (32768, 256, torch.float32): (3.0, 0),
}
# Batch, to the speed-up and the share of a copy's bandwidth that are wanted.
GDN_TARGETS = {1: (1.2, 0), 16: (1.0, 0), 64: (1.0, 0.9), 256: (1.0, 0.9)}
LAUNCHES, EAGER_ROUNDS = 100, 51
# Several times any GPU's L2 cache.
ROTATED_BYTES = 400 * 2**20


def save_peers(folder):
    vllm, fla = wheels.fetch([VLLM, FLA])
    with zipfile.ZipFile(vllm) as archive:
        archive.extract(VLLM_LIBRARY, folder)
    with zipfile.ZipFile(fla) as archive:
        archive.extractall(folder)


def vllm_top_k(gating, k, renormalize):
    weights = gating.new_empty((len(gating), k), dtype=torch.float32)
    ids = torch.empty_like(weights, dtype=torch.int32)
    source_rows = torch.empty_like(ids)
    torch.ops._moe_C.topk_softmax(weights, ids, source_rows, gating, renormalize, None, None)
    return weights, ids, source_rows


def fla_decoder():
    from fla.ops.gated_delta_rule.fused_recurrent import fused_recurrent_gated_delta_rule_fwd as forward

    # FLA's quickest way in: below its autograd wrapper, with the state in place. Its inputs have a time axis.
    def decode(q, k, v, g, beta, state, normalize):
        options = {"inplace_final_state": True, "use_qk_l2norm_in_kernel": normalize}
        return forward(q, k, v, g=g, beta=beta, scale=q.shape[-1] ** -0.5, initial_state=state, **options)[0]

    return decode


def graph_times(contenders, argument_sets):
    """Microseconds a call, for each contender. They take turns, so a drifting clock touches all alike."""
    samples = [[] for _ in contenders]
    for _ in range(3):
        for times, function, sets in zip(samples, contenders, argument_sets, strict=True):
            calls = [partial(function, *arguments) for arguments in islice(cycle(sets), LAUNCHES)]
            times.append(replay_microseconds(calls, replays=5))
    return [statistics.median(times) for times in samples]


def eager_times(calls):
    """Microseconds for each call by the host's clock, until the GPU is done. These take turns too."""
    samples = [[] for _ in calls]
    for _ in range(EAGER_ROUNDS):
        for times, call in zip(samples, calls, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(LAUNCHES):
                call()
            torch.cuda.synchronize()
            times.append((time.perf_counter() - start) * 1e6 / LAUNCHES)
    return [statistics.median(times) for times in samples]


def copy_bytes_per_microsecond():
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / eager_times([partial(target.copy_, source)])[0]


def set_count(nbytes):
    return min(LAUNCHES, -(-ROTATED_BYTES // nbytes))


def compare(title, contenders, argument_sets, target, eager_target=0):
    """Prints a row. Returns our time with rotating inputs, and whether the targets hold."""
    same = graph_times(contenders, [sets[:1] for sets in argument_sets])
    rotating = graph_times(contenders, argument_sets)
    eager = eager_times([partial(one, *sets[0]) for one, sets in zip(contenders, argument_sets, strict=True)])
    holds = min(same[1] / same[0], rotating[1] / rotating[0]) >= target
    verdict = f"{target}x {'met' if holds else 'MISSED'}"
    if eager_target:
        eager_holds = eager[1] / eager[0] >= eager_target
        verdict += f", eager {eager_target}x {'met' if eager_holds else 'MISSED'}"
        holds = holds and eager_holds
    cells = [f"{ours:.2f} / {peer:.2f} = {peer / ours:.2f}x" for ours, peer in (same, rotating, eager)]
    print(f"| {title} | {' | '.join(cells)} | {verdict} |", flush=True)
    return rotating[0], holds


def require(holds, what):
    if not holds:
        sys.exit(f"wrong result, so nothing more is timed: {what}")


def time_top_k(ours):
    for (rows, experts, dtype), targets in TOP_K_TARGETS.items():
        title = f"top-k {rows} x {experts} {str(dtype).removeprefix('torch.')}"
        gating = torch.randn(rows, experts, device="cuda", dtype=dtype)
        require(check_moe.weight_error(ours, title, gating, K, False) < check_moe.TOLERANCE, title)
        # vLLM ranks rounded probabilities, so its ids may differ where two of those are equal.
        (weights, _, source_rows), peer = ours(gating, K, False), vllm_top_k(gating, K, False)
        require(
            (weights - peer[0]).abs().max() < check_moe.TOLERANCE and source_rows.equal(peer[2]),
            f"vLLM, {title}",
        )
        sets = [(torch.randn_like(gating), K, False) for _ in range(set_count(gating.nbytes))]
        yield compare(title, [ours, vllm_top_k], [sets, sets], *targets)[1]


def time_gdn(ours):
    peer, ceiling = fla_decoder(), copy_bytes_per_microsecond()
    shares = []
    for batch, (target, least_share) in GDN_TARGETS.items():
        case = check_gdn_decode.Case(batch, 16, 32, 128, 128, torch.bfloat16)
        token, state = case.token("cuda"), case.state("cuda")
        tokens = token, [tensor[:, None] for tensor in token]
        expected_state = state.double()
        expected = check_gdn_decode.reference_step(token, expected_state, normalize=True)
        for name, decode, inputs in zip(("ours", "FLA"), (ours, peer), tokens, strict=True):
            advanced = state.clone()
            out = decode(*inputs, advanced, True).view_as(expected)
            require(
                relative_error(advanced, expected_state) < check_gdn_decode.STATE_TOLERANCE, f"{name}, state"
            )
            require(
                relative_error(out, expected) < check_gdn_decode.OUTPUT_TOLERANCES[case.dtype],
                f"{name}, output",
            )
        states = [case.state("cuda") for _ in range(set_count(state.nbytes))]
        sets = [[(*inputs, one, True) for one in states] for inputs in tokens]
        microseconds, holds = compare(f"GDN decode, batch {batch}", [ours, peer], sets, target)
        share = 2 * state.nbytes / microseconds / ceiling
        shares.append(f"{share:.0%} at batch {batch}{'' if share >= least_share else ' (MISSED)'}")
        yield holds and share >= least_share
    print(f"\nA 1 GiB device copy moves {ceiling / 1e6:.2f} TB/s. GDN decode reaches {', '.join(shares)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", type=Path, metavar="FOLDER", help="use the peers that were saved there")
    parser.add_argument("--save-peers", type=Path, metavar="FOLDER", help="only download them; needs no GPU")
    options = parser.parse_args()
    if options.save_peers:
        save_peers(options.save_peers)
        return 0
    if not torch.cuda.is_available():
        print(
            f"Not run: this benchmark needs a GPU, and torch {torch.__version__} sees none.", file=sys.stderr
        )
        return 5
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        peers = options.peers or Path(scratch, "peers")
        if not options.peers:
            save_peers(peers)
        sys.path.append(str(peers))
        torch.ops.load_library(peers / VLLM_LIBRARY)
        moe, gdn = map(shipped_kernels.load, shipped_kernels.install(Path(scratch)))
        print(
            f"{torch.cuda.get_device_name()}, torch {torch.__version__}. Microseconds, ours / the peer's.\n"
        )
        print("| | graph, one input | graph, rotating inputs | eager | target |\n|---|---|---|---|---|")
        torch.manual_seed(0)
        verdicts = [*time_top_k(moe.moe_topk_softmax), *time_gdn(gdn.gdn_decode)]
    return 0 if all(verdicts) else 4


if __name__ == "__main__":
    sys.exit(main())
