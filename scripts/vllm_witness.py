"""What check_vllm.py adds to vLLM's worker: methods that report what the GPU ran there."""

import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import gdn_decode
import moe_topk_softmax_v3
import torch


class Witness:
    """For `--worker-extension-cls`. It changes nothing that the worker computes."""

    def witness_start(self) -> None:
        self.witness_profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        self.witness_profile.start()

    def witness_stop(self: Any) -> dict[str, Any]:
        """Returns how often each kernel ran since the start, in a CUDA graph and outside one."""
        torch.cuda.synchronize()
        self.witness_profile.stop()
        with tempfile.TemporaryDirectory() as scratch:
            self.witness_profile.export_chrome_trace(f"{scratch}/trace.json")
            events = json.loads(Path(scratch, "trace.json").read_text())["traceEvents"]
        # A kernel carries the number of the call that started it.
        replays = {one["args"]["correlation"] for one in events if "GraphLaunch" in one.get("name", "")}
        kernels = [one for one in events if one.get("cat") == "kernel"]
        a_logs = [weight for name, weight in self.get_model().named_parameters() if name.endswith("A_log")]
        return {
            "graph": Counter(one["name"] for one in kernels if one["args"]["correlation"] in replays),
            "eager": Counter(one["name"] for one in kernels if one["args"]["correlation"] not in replays),
            "precompiled": gdn_decode.paged.kernel.precompiled and moe_topk_softmax_v3.kernel.precompiled,
            "largest_a_log": float(torch.cat(a_logs).detach().max()),
        }
