"""`clamp`, and the shipped overlays that use it, on the spellings that sites write."""

import pytest

from imagegate.overlay.outcome import try_overlay
from tests.support.overlays import complaint, overlay, patched, shipped, states

EXP = {"clamp": ["$VALUE.exp()", "torch.exp($VALUE)"], "comes_from": {"VALUE": "A_log"}}
CAP = overlay({**EXP, "max": 5})
BOTH = overlay({**EXP, "min": -5, "max": 5})
VENDOR_FILE = "vllm/model_executor/models/qwen3_5.py"


def function(body):
    return "def f(self, A_log, x):\n" + "".join(f"    {line}\n" for line in body.splitlines())


@pytest.mark.parametrize(
    "body",
    [
        "y = self.A_log@.exp()",
        "y = self.A_log.float()@.exp()",
        "y = torch.exp(self.A_log.to(x)[None]@)",
        "y = self.A_log.data@.exp()",
        "A = self.A_log.float()\nother = x.exp()\ny = -A@.exp()",
        "A, B = self.A_log.float(), x\ny = A@.exp() + B.exp()",
        "B, A = [t.float() for t in (x, self.A_log)]\ny = A@.exp() + B.exp()",
        "A = x\nif x:\n    A = self.A_log\ny = A@.exp()",
        "A = self.A_log\ny = A@.exp()\nA = x\nz = A.exp()",
        "A = self.A_log\ny = A@.exp(), [A.exp() for A in x]",
        "A = self.A_log\ndef inner():\n    return A@.exp()",
        "def rate(A):\n    return A@.exp()\ny = rate(self.A_log)",
        "def rate(B, A):\n    return A@.exp() * B.exp()\ny = rate(x, A=self.A_log)",
        "def rate():\n    return self.A_log.float()\ny = rate()@.exp()",
        # What looks like a guard, and does not hold on every way to the value.
        "A = self.A_log\nif x:\n    A = A.clamp(max=5)\ny = A@.exp()",
        "A = self.A_log.clamp(max=5)\nA += 100\ny = A_log@.exp()",
        "A_log = A_log.clamp(max=5)\nA_log.mul_(9)\ny = A_log@.exp()",
        "A_log = A_log.clamp(max=5)\nfor _ in x:\n    y = A_log@.exp()\n    A_log = x",
        "A = self.A_log\nB = A.clamp(max=5)\ny = A@.exp()",
        "y = self.A_log.clamp(max=x)@.exp()",
        "y = self.A_log.clamp_min(5)@.exp()",
        "y = self.A_log.view(1, 1)@.exp()",
        "y = self.A_log.clamp(max=5).add(x).exp(), A_log@.exp()",
    ],
)
def test_the_guard_goes_where_the_value_is_used(body):
    before, after = (function(body.replace("@", guard)) for guard in ("", ".clamp(max=5.0)"))
    assert patched(CAP, before) == after


@pytest.mark.parametrize(
    "body",
    [
        "y = self.A_log.clamp(-5, 5).exp()",
        "y = self.A_log.clip(min=-1, max=1.5).float().exp()",
        "y = torch.exp(torch.clamp(self.A_log, -5.0, +5.0))",
        "y = self.A_log.clamp_min(-5).clamp_max(5).exp()",
        "A = self.A_log.float()\nA.clamp_(-5, 5)\ny = A.exp()",
        "LIMIT = 4\ny = self.A_log.clamp(-LIMIT, LIMIT).exp()",
    ],
)
def test_a_guard_that_is_as_tight_is_present(body):
    assert states(BOTH, function(body)) == {"e1": "present"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("self.A_log.clamp(-20, 20)", "self.A_log.clamp(-5.0, 5.0)"),
        ("self.A_log.clamp(-1, 20).float()", "self.A_log.clamp(-1, 5.0).float()"),
        ("self.A_log.clamp(max=80.0)", "self.A_log.clamp(max=5.0, min=-5.0)"),
        ("self.A_log.clamp(None, 3)", "self.A_log.clamp(-5.0, 3)"),
        ("self.A_log.clamp_max(9)", "self.A_log.clamp_max(5.0).clamp(min=-5.0)"),
        ("self.A_log.clamp(-9, x)", "self.A_log.clamp(-9, x).clamp(min=-5.0, max=5.0)"),
    ],
)
def test_a_looser_guard_is_tightened_and_a_tighter_side_stays(before, after):
    assert patched(BOTH, function(f"y = {before}.exp()")) == function(f"y = {after}.exp()")


def test_a_limit_that_may_have_another_value_is_not_trusted():
    for body in ("LIMIT = 4\nLIMIT = 40\ny = A_log.clamp(max=LIMIT).exp()", "y = A_log.clamp(max=x).exp()"):
        assert states(CAP, "x = 1\n" + function(body)) == {"e1": "applied"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("A_log", "A_log.float().clamp(max=5.0)"),
        ("A_log.to(torch.float32)", "A_log.to(torch.float32).clamp(max=5.0)"),
        ("A_log.float().half()", "A_log.float().half().float().clamp(max=5.0)"),
        ("A_log.clamp(max=1)", "A_log.clamp(max=1).float()"),
    ],
)
def test_float32_widens_only_what_may_be_narrow(before, after):
    source = overlay({**EXP, "max": 5, "float32": True})
    assert patched(source, function(f"y = {before}.exp()")) == function(f"y = {after}.exp()")


@pytest.mark.parametrize(
    ("after_it", "state"),
    [
        ("s = s.clamp(max=1)", "present"),
        ("print(x)\ns.clamp_(max=1)", "present"),
        ("print(s)\ns = s.clamp(max=1)", "applied"),
        ("s.clamp(max=1)", "applied"),
        ("t = s.clamp(max=1)", "applied"),
    ],
)
def test_a_later_guard_counts_only_if_nothing_reads_the_value_first(after_it, state):
    source = overlay({"clamp": "s = $VALUE", "max": 1, "count": {"min": 1}})
    assert states(source, function(f"s = x + x\n{after_it}")) == {"e1": state}


def test_in_loop_passes_over_what_stands_before_the_loop():
    source = overlay({"clamp": "s = $VALUE", "max": 1, "in_loop": True})
    before = function("s = x * 0\nfor t in x:\n    s = s + t")
    assert patched(source, before) == before.replace("s + t", "(s + t).clamp(max=1.0)")


def test_another_tensor_is_no_match():
    assert "found 0" in complaint(CAP, function("y = x.exp()"))


SITE = """\
import torch
from vendor import corex_gdn, corex_moe, corex_fa2

def _forward_sub(lower, rhs):
    x = torch.zeros_like(rhs)
    for i in range(1, 64):
        x[..., i, :] = (
            rhs[..., i, :] + lower[..., i, :i] @ x[..., :i, :]
        )
    return x

def _torch_chunk_gated_delta_rule(k, g, lengths, last_state):
    starts = lengths.cumsum(-1)
    g = g.reshape(-1, 64)
    g = g.cumsum(-1)
    g = g.clamp(-80, 80)  # a looser guard
    decay_mask = (g[..., None] - g[..., None, :]).tril().exp().float()
    for i in starts:
        last_state = (
            last_state * g[i].exp()
            + _forward_sub(decay_mask, k)
        )
    return torch.nan_to_num(last_state, nan=0.0)

class Layer:
    def prefill(self, a):
        return -self.A_log.exp() * a

    def decode(self, a):
        if corex_gdn:
            return corex_gdn.decode(self.A_log, a)
        rate = self.A_log.float()
        return -rate.exp() * a

    def guarded(self, a):
        return -self.A_log.float().clamp(-20.0, 20.0).exp() * a
"""
STABLE = {
    "g.cumsum(-1)": "g.clamp(min=-30.0).cumsum(-1)",
    "A_log.exp()": "A_log.float().clamp(max=80.0).exp()",
    "rate.exp()": "rate.clamp(max=80.0).exp()",
}
CLAMPED = {
    ":i, :]\n        )": ":i, :]\n        ).clamp(min=-10000.0, max=10000.0)",
    "g.cumsum(-1)": "g.clamp(min=-0.5, max=0.5).cumsum(-1)",
    "(-80, 80)": "(-12.0, 12.0)",
    ".tril().exp()": ".tril().exp().clamp(min=0.0, max=1000000.0)",
    "k)\n        )": "k)\n        ).clamp(min=-10000.0, max=10000.0)",
    "A_log.exp()": "A_log.clamp(min=-5.0, max=5.0).exp()",
    "rate.exp()": "rate.clamp(min=-5.0, max=5.0).exp()",
    "(-20.0, 20.0)": "(-5.0, 5.0)",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize(("name", "changes"), [("gdn-stability-vendor", STABLE), ("gdn-clamps", CLAMPED)])
def test_a_sites_file_gets_its_missing_guards_and_no_other_byte_moves(name, changes, newline):
    expected = SITE
    for old, new in changes.items():
        assert expected.count(old) == 1
        expected = expected.replace(old, new)
    other = "def other_{}(x):\n" + "    x += 1\n" * 18 + "    return x.exp().cumsum(0)\n"
    filler = "".join(map(other.format, range(150)))
    before, after = ((text + filler).replace("\n", newline).encode() for text in (SITE, expected))
    assert patched(shipped(name), before, VENDOR_FILE) == after


def test_each_of_the_aggressive_guards_is_an_edit_of_its_own():
    reports = try_overlay(shipped("gdn-clamps"), {VENDOR_FILE: SITE.encode()}).reports
    assert {report.id: report.matches for report in reports} == {
        "a-log": 3,
        "g-before-cumsum": 1,
        "g-after-cumsum": 1,
        "substitution-rows": 1,
        "state": 1,
        "decay-mask": 1,
    }
