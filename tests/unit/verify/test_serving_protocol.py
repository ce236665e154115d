"""The serving stage's client and its verdicts, on a fake server on this machine's loopback."""

import msgspec
import pytest
from msgspec import structs

from imagegate.verify.checks.serving import probe
from imagegate.verify.checks.serving.probes.timing import Round
from imagegate.verify.checks.serving.probes.transcript import Transcript
from imagegate.verify.checks.serving.settings import ServingStage
from imagegate.verify.checks.serving.verdict import Observed, judge_alone, judge_beside
from imagegate.verify.evidence import Against
from tests.support.fake_server import FakeServer

STABLE = Against(channel="stable", digest="sha256:" + "a" * 64)
STEADY = [Round(request=1.0, first_token=0.2, between_tokens=0.05, per_token=0.02)] * 8


def observe(stage, faults, task="examine", **more):
    with FakeServer(("127.0.0.1", 0), faults.split()) as server:
        request = structs.asdict(stage) | {
            "port": server.server_address[1],
            "own_address": "127.0.0.1",
            "task": task,
            "lists_its_model": True,
            "for_logprobs": {},
            "for_timing": {},
        }
        return Observed(msgspec.convert(probe.run(request | more), Transcript), 1.0, STEADY)


def alone(faults, **keys):
    stage = ServingStage(name="serving", port=1, **keys)
    return judge_alone(stage, observe(stage, faults))


def beside(faults, their_faults="", against=STABLE, **keys):
    stage = ServingStage(name="serving", port=1, **keys)
    ours = observe(stage, faults)
    theirs = observe(stage, their_faults, "consult", ledger_lines=ours.transcript.ledger_lines)
    return judge_beside(stage, ours, theirs, "stable", against, alternated=True)


@pytest.mark.parametrize(
    ("faults", "keys"),
    [
        ("", {"features": ("tools", "json")}),
        ("no-logprobs", {}),
        ("refuses-logprobs", {}),
        ("no-chat", {"endpoints": ("completions",)}),
        ("", {"endpoints": ("chat",)}),
        ("needs-key", {"api_key": "open"}),
        ("short-context", {"long_prompt": 150}),
        ("short-context", {"long_prompt": 0}),
        ("no-done stop-in-text", {"accepts": ("no-done", "stop-in-text")}),
        ("degenerate", {"accepts": ("degenerate",)}),
    ],
)
def test_a_good_server_passes(faults, keys):
    finding = alone(faults, **keys)
    assert finding.result == "passed", finding.summary


@pytest.mark.parametrize(
    ("faults", "said"),
    [
        ("error-in-stream", "protocol: completions, streamed: an error inside a 200 stream"),
        ("error-in-200", "an error inside a 200 answer"),
        ("stream-breaks", "the connection broke"),
        ("no-finish", "it ends with no `finish_reason`"),
        ("no-done", "accepts: [no-done]"),
        ("stream-drops-token", "protocol: chat: the stream adds up to"),
        ("ignores-stop", "runs past the stop sequence"),
        ("stop-in-text", "accepts: [stop-in-text]"),
        ("ignores-max-tokens", "18 tokens came, with `max_tokens` at 16"),
        ("500-for-bad-request", "got status 500, not a 4xx"),
        ("dies-of-bad-request", "after a bad request, a good one fails"),
        ("no-chat", "set `endpoints: [completions]`"),
        ("needs-key", "`api_key`"),
        ("no-tools", "protocol: tool call, streamed: the answer has no `tool_calls`"),
        ("no-json", "does not follow the schema"),
        ("short-context", "lower `long_prompt`"),
        ("mixes", "answers: requests at once mix"),
        ("mixes no-logprobs", "answers: requests at once mix"),
        ("empty", "answers: chat: 6 of 6 answers are empty"),
        ("nan", "is not finite"),
        ("nan-as-400", "Out of range float"),
        ("wrong-finish", "`finish_reason` is 'stop', not 'length'"),
        ("degenerate", "answers: long prompts: 4 of 4 answers are degenerate"),
    ],
)
def test_a_fault_is_a_conclusive_failure_that_names_it(faults, said):
    finding = alone(faults, features=("tools", "json"))
    assert (finding.result, finding.conclusive) == ("failed", True)
    assert said in finding.summary


def test_random_weights_do_not_excuse_answers_that_are_all_empty():
    assert alone("empty", accepts=("degenerate",)).result == "failed"


def test_a_missed_floor_on_throughput_is_not_conclusive():
    finding = alone("", min_tokens_per_second=51)
    assert (finding.result, finding.conclusive) == ("failed", False)
    assert finding.summary == "speed: throughput = 50 tokens/s (at least 51)"


@pytest.mark.parametrize(
    ("faults", "their_faults", "said"),
    [
        ("", "", "answers as stable does (log-probabilities differ by 0,"),
        ("no-logprobs", "no-logprobs", "with no log-probabilities to compare"),
        ("", "no-logprobs", "with no log-probabilities to compare"),
        ("degenerate", "degenerate", "answers as stable does"),
        ("", "short-context less-context", "answers as stable does"),
    ],
)
def test_the_same_answers_pass(faults, their_faults, said):
    finding = beside(faults, their_faults)
    assert (finding.result, finding.against) == ("passed", STABLE), finding.summary
    assert said in finding.summary


@pytest.mark.parametrize(
    ("faults", "their_faults", "said"),
    [
        ("other-model", "", "in long prompts; the limit is 0.04"),
        ("other-template", "", "in chat; the limit"),
        ("other-template no-logprobs", "no-logprobs", "6 prompts are read as another number of tokens"),
        ("other-model no-logprobs", "no-logprobs", "of their text"),
        ("no-logprobs", "", "stable gives log-probabilities, and this image gives none"),
        ("less-context", "", "the context is 2048 tokens, and that of stable is 4096"),
        ("renamed", "", "stable serves the model 'fake'"),
        ("", "nan", "stable gives no proper answer"),
        ("", "degenerate", "log-probabilities differ"),
    ],
)
def test_other_answers_are_a_difference_from_the_channel_and_nothing_more(faults, their_faults, said):
    finding = beside(faults, their_faults)
    assert (finding.result, finding.conclusive, finding.against.differs) == ("failed", False, True)
    assert finding.summary.startswith("answers: ")
    assert said in finding.summary


def test_a_difference_shows_the_prompts_that_differ_most_with_both_answers():
    lines = beside("other-template").summary.splitlines()
    assert [line.split(":")[0] for line in lines if line.startswith("    ")] == [
        "    this image",
        "    stable",
    ] * 3


def test_other_answers_than_the_base_gives_are_an_ordinary_failure():
    finding = beside("other-model", against=None)
    assert (finding.result, finding.conclusive, finding.against) == ("failed", True, None)


def test_degenerate_text_is_no_mere_difference():
    finding = beside("degenerate")
    assert (finding.result, finding.conclusive, finding.against.differs) == ("failed", True, False)
