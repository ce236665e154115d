"""What a service stage's `expect` makes of streams and of numbers, on a fake server on loopback."""

import pytest

from imagegate.verify.checks.service import probe
from tests.support.fake_server import FakeServer, generate

BODY = {"model": "fake", "prompt": "Hello", "max_tokens": 2, "logprobs": 5}
STEPS, _ = generate("Hello", BODY, set())
TEXT, LOGPROBS = "".join(piece for piece, _ in STEPS), [top[0][1] for _, top in STEPS]


def problems(faults="", stream=False, **call):
    with FakeServer(("127.0.0.1", 0), faults.split()) as server:
        request = {
            "port": server.server_address[1],
            "health": "/health",
            "timeout": 30,
            "accepts": ["loopback"],
            "min_requests_per_second": None,
            "requests": [{"path": "/v1/completions", "json": {**BODY, "stream": stream}, **call}],
        }
        return probe.run(request)["problems"]


def test_a_stream_is_a_list_of_events_whose_text_can_be_joined():
    expect = {"*.choices.0.text": TEXT, "0.choices.0.text": STEPS[0][0], "-1": "[DONE]"}
    assert problems(stream=True, expect=expect) == []
    assert "expected *.choices.0.text" in problems("stream-drops-token", stream=True, expect=expect)[0]
    assert "the answer has no *.txt" in problems(stream=True, expect={"*.txt": ""})[0]


@pytest.mark.parametrize(
    ("fault", "said"), [("error-in-stream", "an error inside the stream"), ("stream-breaks", "no answer")]
)
def test_a_bad_stream_fails_with_nothing_expected(fault, said):
    assert said in problems(fault, stream=True)[0]


def test_an_error_that_is_expected_passes():
    assert problems("error-in-stream", stream=True, expect={"*.error.message": "out of memory"}) == []


@pytest.mark.parametrize(
    ("shift", "tolerance", "passes"),
    [(0, 0, True), (0.005, 0, False), (0.005, 0.01, True), (-0.02, 0.01, False)],
)
def test_numbers_match_within_the_tolerance(shift, tolerance, passes):
    expect = {"choices.0.logprobs.token_logprobs": [LOGPROBS[0], LOGPROBS[1] + shift]}
    assert (problems(expect=expect, tolerance=tolerance) == []) == passes


def test_a_tolerance_excuses_no_missing_number():
    assert problems(expect={"choices.0.logprobs.token_logprobs": LOGPROBS[:1]}, tolerance=9) != []
