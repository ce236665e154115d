#!/usr/bin/env python3
"""`vllm serve` runs the fused kernels in its worker and under CUDA graphs, and survives an extreme A_log.

It serves a copy of MODEL in which one head's gate overflows float32. During one request, the GPU's own
profiler records the worker's kernels, so a graph that was captured with vLLM's kernels fails.

Status 0 is done, 4 is wrong, 2 is could not be run. It needs vllm_witness.py beside it.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from gpu_stage import CannotRun, Measurement, Wrong, run

PROMPT, TOKENS = "Which kernels made this answer? " * 8, 16
# Parts of the kernels' names, as the profiler gives them.
DECODE, ROUTER = "gdn_paged::decode<", "topk::topk_softmax<"
REPLACED = ("fused_recurrent_gated_delta_rule_packed_decode", "topkGating", "moeTopK")
# The bound of gdn-stability-triton.
LARGEST_A_LOG = 80


def copy_with_extreme_gate(model: Path, copy: Path) -> None:
    """Without a cap, the first head's gate is then infinity times zero."""
    shutil.copytree(model, copy)
    weights = safetensors.torch.load_file(model / "model.safetensors")
    layer = min(name for name in weights if name.endswith(".A_log")).removesuffix(".A_log")
    weights[f"{layer}.A_log"][0], weights[f"{layer}.dt_bias"][0] = 100, -300
    safetensors.torch.save_file(weights, copy / "model.safetensors")


def post(url: str, body: dict[str, Any]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        # An image's proxy settings are not for loopback.
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.loads(response.read() or "null")
    except urllib.error.HTTPError as error:
        raise Wrong(f"{url} answered {error.code}: {error.read().decode(errors='replace')[:300]}") from None


@contextmanager
def serving(model: Path, options: Sequence[str]) -> Iterator[str]:
    """Yields the address of `vllm serve` once it listens. The stage's timeout bounds the wait."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    argv = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", str(model), *options]
    argv += ["--host=127.0.0.1", f"--port={port}", "--worker-extension-cls=vllm_witness.Witness"]
    folders = filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parent)])
    # That mode opens /collective_rpc, which calls the witness.
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(folders), "VLLM_SERVER_DEV_MODE": "1"}
    with subprocess.Popen(argv, env=env) as server:
        try:
            while not is_listening(port):
                if server.poll() is not None:
                    raise CannotRun(f"vllm serve exited with status {server.returncode}; its log says why")
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def judge(report: dict[str, Any], layer_types: Sequence[str]) -> list[Measurement]:
    """Returns what one worker's report shows, with the limits that the model's layers call for."""
    if not report["graph"] and not report["eager"]:
        raise CannotRun("the profiler saw no kernel; it needs CUPTI, which comes with CUDA torch")
    if not report["precompiled"]:
        raise Wrong("the worker compiled a kernel at import: the library in the image does not load")

    def launches(where: str, *parts: str) -> int:
        return sum(count for name, count in report[where].items() if any(part in name for part in parts))

    # The prompt gives the first token.
    decodes, routes = (TOKENS - 1) * layer_types.count("linear_attention"), (TOKENS - 1) * len(layer_types)
    replaced = launches("graph", *REPLACED) + launches("eager", *REPLACED)
    return [
        Measurement("launches of gdn_decode in CUDA graphs", launches("graph", DECODE), min=decodes),
        Measurement("launches of moe_topk_softmax in CUDA graphs", launches("graph", ROUTER), min=routes),
        Measurement("launches of the kernels that they replace", replaced, max=0),
        Measurement("largest A_log in the worker", report["largest_a_log"], max=LARGEST_A_LOG),
    ]


def check(model: Path, options: Sequence[str]) -> tuple[str, list[Measurement]]:
    request = {"prompt": PROMPT, "max_tokens": TOKENS, "temperature": 0, "logprobs": 0, "ignore_eos": True}
    with tempfile.TemporaryDirectory() as scratch:
        copy_with_extreme_gate(model, Path(scratch, "model"))
        with serving(Path(scratch, "model"), options) as url:
            # Triton compiles and times its kernels at first use, which is not to be recorded.
            post(f"{url}/v1/completions", request)
            post(f"{url}/collective_rpc", {"method": "witness_start"})
            answer = post(f"{url}/v1/completions", request)
            [report] = post(f"{url}/collective_rpc", {"method": "witness_stop"})["results"]
    measurements = judge(report, json.loads((model / "config.json").read_text())["layer_types"])
    # vLLM writes -9999 for minus infinity.
    logprobs = answer["choices"][0]["logprobs"]["token_logprobs"]
    finite = sum(value is not None and -9999 < value <= 0 for value in logprobs)
    measurements.append(Measurement("tokens with a finite log-probability", finite, min=TOKENS))
    decodes, routes = measurements[0].value, measurements[1].value
    return (
        f"the worker's CUDA graphs ran gdn_decode {decodes} times and moe_topk_softmax {routes}",
        measurements,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, metavar="MODEL", help="a folder that tiny_moe.py wrote")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="for vllm serve")
    arguments = parser.parse_args()
    sys.exit(run(lambda: check(arguments.model, arguments.options)))
