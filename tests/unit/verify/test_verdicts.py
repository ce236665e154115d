"""From how a container ended, and from what the controls found, to a stage's result."""

import faulthandler
import os
import shutil
import signal
from datetime import datetime, timezone

import pytest
from msgspec.structs import replace

from imagegate.engine.containers import Finished
from imagegate.errors import Unavailable
from imagegate.image.inspect.probing import ProbeRun
from imagegate.verify import results
from imagegate.verify.checks.script.settings import ScriptStage
from imagegate.verify.evidence import Evidence, Finding
from imagegate.verify.judging.comparison import compare
from imagegate.verify.judging.emulation import without_speed
from imagegate.verify.judging.findings import judge, judge_answer
from imagegate.verify.probes.isolation import conclusive, isolated

STAGE = ScriptStage(name="check", script="check.py")
GOOD = {"summary": "fine", "problems": []}
PASSED = Finding(result="passed", summary="fine", outputs=[1])
FAILED = Finding(result="failed", summary="wrong")


def measured(**measurement):
    return judge_answer({**GOOD, "measurements": [{"name": "m", **measurement}]}, "").result


@pytest.mark.parametrize(
    ("measurement", "result"),
    [
        ({"value": 1, "max": 1}, "passed"),
        ({"value": 1, "min": 1}, "passed"),
        ({"value": "any text"}, "passed"),
        ({"value": 1.01, "max": 1}, "failed"),
        ({"value": 1.01, "limit": 1}, "failed"),
        ({"value": 0.5, "max": 0}, "failed"),
        ({"value": -1, "min": 0}, "failed"),
        ({"value": 3, "min": 1, "max": 2}, "failed"),
        ({"value": 0, "min": 1, "max": 2}, "failed"),
        ({"value": float("nan"), "min": 1}, "failed"),
        ({"value": float("inf"), "min": 1}, "failed"),
        ({"value": "0", "max": 1}, "failed"),
        ({"value": "2", "min": 1}, "failed"),
        ({"value": 1, "max": float("inf")}, "failed"),
        ({"value": 1, "min": float("-inf")}, "failed"),
        ({"value": None, "max": 1}, "failed"),
    ],
    ids=str,
)
def test_a_measurement_passes_only_as_a_number_within_its_limits(measurement, result):
    assert measured(**measurement) == result


@pytest.mark.parametrize(
    "answer", [None, {}, [], "passed", {"summary": "fine"}, {**GOOD, "problems": ["one"]}]
)
def test_anything_but_a_whole_answer_with_no_problem_fails(answer):
    assert judge_answer(answer, "").result == "failed"


@pytest.mark.parametrize(
    "finished",
    [
        Finished(0, "", timed_out=True),
        Finished(0, "", out_of_memory=True),
        Finished(None, 'exec: "python3": executable file not found in $PATH'),
    ],
)
def test_an_abnormal_end_fails_whatever_was_answered_and_proves_nothing(finished):
    assert judge(STAGE, ProbeRun(Finished(0, ""), True, GOOD)).result == "passed"
    finding = judge(STAGE, ProbeRun(finished, True, GOOD))
    assert (finding.result, finding.conclusive) == ("failed", False)


def test_a_kill_under_a_memory_limit_is_for_memory_even_if_the_engine_missed_it():
    limited = replace(STAGE, memory="1g")
    assert "too much memory" in judge(limited, ProbeRun(Finished(137, ""), False)).summary
    assert judge(limited, ProbeRun(Finished(0, ""), True, GOOD)).result == "passed"


@pytest.mark.parametrize("answer", [{**GOOD, "problems": ["no torch"], "conclusive": False}, "nonsense"])
def test_a_check_that_never_judged_is_no_proof(answer):
    assert compare(PASSED, None, {"fix": judge_answer(answer, "")}).result == "failed"


def test_an_answer_from_a_probe_that_then_crashed_is_no_pass():
    assert judge(STAGE, ProbeRun(Finished(1, ""), False, GOOD)).result == "failed"


@pytest.mark.parametrize(
    "finished",
    [
        Finished(None, "cgroups: cannot mount"),
        Finished(137, ""),
        Finished(1, "OSError: No space left on device"),
    ],
)
def test_a_failure_of_the_machine_is_no_verdict(finished):
    with pytest.raises(Unavailable, match="No result was recorded"):
        judge(STAGE, ProbeRun(finished, False))


@pytest.mark.parametrize(
    ("own", "unpatched", "without", "result"),
    [
        (PASSED, PASSED, {"fix": FAILED}, "passed"),
        (FAILED, PASSED, {"fix": FAILED}, "failed"),
        (replace(FAILED, result="not-run"), None, {}, "not-run"),
        (PASSED, replace(PASSED, outputs=[2]), {}, "failed"),
        (PASSED, replace(FAILED, outputs=[1]), {}, "failed"),
        (replace(PASSED, outputs=[]), replace(PASSED, outputs=[]), {}, "failed"),
        (PASSED, None, {"fix": FAILED, "other": PASSED}, "failed"),
        (PASSED, None, {"fix": replace(FAILED, conclusive=False)}, "failed"),
        (PASSED, None, {"fix": replace(FAILED, result="not-run")}, "not-run"),
        (PASSED, replace(FAILED, result="not-run"), {"fix": PASSED}, "failed"),
    ],
)
def test_controls_can_only_take_a_pass_away(own, unpatched, without, result):
    assert compare(own, unpatched, without).result == result


def test_the_newest_verdict_is_kept_and_a_damaged_one_is_none(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEGATE_HOME", str(tmp_path))
    names = {"variant": "v", "stage": "s", "definition": "d", "image": "sha256:1", "pins": "p"}
    passed = Evidence(**names, result="passed", summary="", finished=datetime.now(timezone.utc), seconds=1)

    def after(evidence):
        results.record(evidence)
        return results.newest("sha256:1", "v", "s").result

    assert after(passed) == "passed"
    assert after(replace(passed, result="failed")) == "failed"
    assert after(replace(passed, result="not-run")) == "failed"
    assert after(replace(passed, result="not-run", definition="another")) == "not-run"
    shutil.copytree(tmp_path / "results/1", tmp_path / "results/2")
    assert results.stored("sha256:2") == []

    (path,) = tmp_path.glob("results/1/v/s.json")
    path.write_bytes(path.read_bytes()[:-5])
    assert results.stored("sha256:1") == []


@pytest.mark.parametrize(
    ("unpatched", "without", "conclusive"),
    [
        (replace(PASSED, outputs=[2]), {}, True),
        (None, {"fix": PASSED}, True),
        (FAILED, {}, False),
        (None, {"fix": replace(FAILED, conclusive=False)}, False),
        (None, {"fix": judge(STAGE, ProbeRun(Finished(139, ""), False))}, False),
        (FAILED, {"fix": PASSED}, True),
    ],
)
def test_a_control_that_could_not_run_is_no_conclusive_failure(unpatched, without, conclusive):
    finding = compare(PASSED, unpatched, without)
    assert (finding.result, finding.conclusive) == ("failed", conclusive)


def test_outputs_are_compared_exactly_and_the_first_difference_is_shown():
    def outputs(last):
        return judge_answer({**GOOD, "outputs": {"logprobs": [float("nan"), *[-0.5] * 99, last]}}, "")

    assert compare(outputs(float("-inf")), outputs(float("-inf")), {}).result == "passed"
    for other in (float("inf"), float("nan"), None, "-inf"):
        summary = compare(outputs(float("-inf")), outputs(other), {}).summary
        assert "at ['logprobs'][100]: {'float': '-inf'} against" in summary


@pytest.mark.parametrize(
    ("act", "is_conclusive"),
    [
        (os.abort, True),
        (lambda: 1 / 0, True),
        (signal.pause, False),
        (lambda: os.kill(os.getpid(), 9), False),
    ],
)
def test_a_module_that_hangs_or_is_killed_for_memory_is_no_conclusive_failure(act, is_conclusive):
    def quietly():
        faulthandler.disable()
        act()

    assert conclusive([f"m does not load: {isolated(quietly, seconds=1).failure}"]) == is_conclusive


@pytest.mark.parametrize(
    ("problems", "score", "is_control", "result"),
    [
        ([], 1, False, "passed"),
        ([], 0, False, "failed"),
        (["wrong answer"], 1, False, "failed"),
        ([], 1, True, "not-run"),
        ([], 0, True, "failed"),
    ],
)
def test_under_emulation_only_a_missed_speed_is_let_go(problems, score, is_control, result):
    reported = [
        {"name": "latency", "value": 9, "max": 5, "unit": "s"},
        {"name": "score", "value": score, "min": 1},
    ]
    finding = judge_answer({**GOOD, "problems": problems, "measurements": reported}, "")
    emulated = without_speed(finding, is_control)
    assert (emulated.result, [m.name for m in emulated.measurements]) == (result, ["score"])
