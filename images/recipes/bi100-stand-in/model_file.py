"""Derive a BI-V100 site's `vllm/model_executor/models/qwen3_5.py` from transformers 5.2.0.

The Gated DeltaNet functions are cut from the real package at build time and renamed as the vendor's file
has them, so the overlays meet code that was not written for them. The layer around them is ours.

    python model_file.py modeling_qwen3_5.py > qwen3_5.py
"""

import ast
import re
import sys
from pathlib import Path

TAKEN = (
    "Qwen3_5RMSNormGated",
    "l2norm",
    "torch_chunk_gated_delta_rule",
    "torch_recurrent_gated_delta_rule",
)
RENAMED = {
    "l2norm": "_l2norm",
    "torch_chunk_gated_delta_rule": "_torch_chunk_gated_delta_rule",
    "torch_recurrent_gated_delta_rule": "_torch_recurrent_gated_delta_rule",
    "last_recurrent_state": "last_state",
}

HEAD = '''\
# A stand-in for a BI-V100 site's model file. Parts are derived from transformers 5.2.0
# (Copyright The Qwen Team and The HuggingFace Inc. team, Apache License 2.0), with names changed.
"""Qwen3.5's Gated DeltaNet layer, with optional CoreX paths."""

import torch
import torch.nn.functional as F
from torch import nn

from vllm.bi100_profile import timer

try:
    from vllm.model_executor.models import corex_gdn
except ImportError:
    corex_gdn = None

try:
    from vllm.model_executor.models import corex_moe
except ImportError:
    corex_moe = None

try:
    from vllm.model_executor.models import corex_fa2
except ImportError:
    corex_fa2 = None
'''

LAYER = '''\
class GatedDeltaNet(nn.Module):
    def __init__(self, hidden_size=64, num_k_heads=2, num_v_heads=4, head_k_dim=16, head_v_dim=16):
        super().__init__()
        self.num_k_heads, self.num_v_heads = num_k_heads, num_v_heads
        self.head_k_dim, self.head_v_dim = head_k_dim, head_v_dim
        self.key_dim, self.value_dim = num_k_heads * head_k_dim, num_v_heads * head_v_dim
        self.in_proj_qkv = nn.Linear(hidden_size, 2 * self.key_dim + self.value_dim, bias=False)
        self.in_proj_z = nn.Linear(hidden_size, self.value_dim, bias=False)
        self.in_proj_b = nn.Linear(hidden_size, num_v_heads, bias=False)
        self.in_proj_a = nn.Linear(hidden_size, num_v_heads, bias=False)
        self.dt_bias = nn.Parameter(torch.ones(num_v_heads))
        self.A_log = nn.Parameter(torch.empty(num_v_heads).uniform_(0.01, 16).log())
        self.norm = Qwen3_5RMSNormGated(head_v_dim)
        self.out_proj = nn.Linear(self.value_dim, hidden_size, bias=False)

    def forward(self, hidden_states, state=None):
        """Return the output and the new state. One token with a state is a decode step."""
        batch, length, _ = hidden_states.shape
        sizes = [self.key_dim, self.key_dim, self.value_dim]
        q, k, v = F.silu(self.in_proj_qkv(hidden_states)).split(sizes, dim=-1)
        repeats = self.num_v_heads // self.num_k_heads
        q = q.reshape(batch, length, -1, self.head_k_dim).repeat_interleave(repeats, dim=2)
        k = k.reshape(batch, length, -1, self.head_k_dim).repeat_interleave(repeats, dim=2)
        v = v.reshape(batch, length, -1, self.head_v_dim)
        a = self.in_proj_a(hidden_states)
        beta = self.in_proj_b(hidden_states).sigmoid()

        if state is None or length > 1:
            g = -self.A_log.float().exp() * F.softplus(a.float() + self.dt_bias)
            core_out, state = _torch_chunk_gated_delta_rule(
                q, k, v, g, beta, initial_state=state, output_final_state=True, use_qk_l2norm_in_kernel=True
            )
        elif corex_gdn is not None:
            core_out, state = corex_gdn.decode(q, k, v, a, beta, self.A_log, self.dt_bias, state)
        else:
            g = -self.A_log.float().exp() * F.softplus(a.float() + self.dt_bias)
            core_out, state = _torch_recurrent_gated_delta_rule(
                q, k, v, g, beta, initial_state=state, output_final_state=True, use_qk_l2norm_in_kernel=True
            )

        z = self.in_proj_z(hidden_states).reshape(-1, self.head_v_dim)
        with timer("gated_norm"):
            normed = self.norm(core_out.reshape(-1, self.head_v_dim), z)
        return torch.nan_to_num(self.out_proj(normed.reshape(batch, length, -1)), nan=0.0), state
'''


def derive(modeling_source: str) -> str:
    """The vendor-shaped file, from the text of transformers 5.2.0's `modeling_qwen3_5.py`."""
    definitions = {
        node.name: node
        for node in ast.parse(modeling_source).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }
    if absent := [name for name in TAKEN if name not in definitions]:
        raise ValueError(f"not transformers 5.2.0's modeling_qwen3_5.py: it lacks {', '.join(absent)}")
    lines = modeling_source.split("\n")
    taken = "\n\n\n".join(
        "\n".join(lines[definitions[name].lineno - 1 : definitions[name].end_lineno]) for name in TAKEN
    )
    renamed = re.sub(rf"\b({'|'.join(RENAMED)})\b", lambda found: RENAMED[found[0]], taken)
    return f"{HEAD}\n\n{renamed}\n\n\n{LAYER}"


if __name__ == "__main__":
    sys.stdout.write(derive(Path(sys.argv[1]).read_text(encoding="utf-8")))
