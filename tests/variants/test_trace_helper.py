"""The helper that prefill-trace adds to vLLM, with real torch."""

import inspect
import json
import multiprocessing
import os
import threading
import time
from types import SimpleNamespace

import numpy
import pytest
import torch

from tests.support import model_code

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "spans"


@pytest.fixture
def start(monkeypatch):
    """Import the helper as a new server would."""

    def load(folder, salt=""):
        monkeypatch.setenv("DSV41_PREFILL_TRACE_DIR", str(folder))
        monkeypatch.setenv("DSV41_PREFILL_TRACE_SALT", salt)
        return model_code.load(model_code.TRACE_HELPER)

    return load


@pytest.fixture
def trace(start, folder):
    return start(folder)


def spans(folder):
    return [json.loads(line) for path in sorted(folder.glob("*")) for line in path.read_text().splitlines()]


def batch(*requests):
    counts = numpy.arange(len(requests), dtype=numpy.int32)
    return SimpleNamespace(
        req_ids=requests,
        num_scheduled_tokens=counts + 5,
        num_computed_tokens_np=counts,
        is_prefilling_np=counts < 1,
    )


def test_switched_off_it_hands_back_the_very_same_functions(start):
    trace, plan = start(""), [(slice(0, 1), slice(0, 4))]
    assert trace.span("a")(len) is trace.method("a")(len) is trace.step(len) is len
    assert trace.chunk_plan(plan) is plan


def test_a_span_holds_time_shapes_and_bytes_and_no_contents(trace, folder):
    def work(x, pair, prompt, *, phase, function):
        time.sleep(0.01)
        return phase + function

    secret, half = torch.full((2, 3), 987654321.0), torch.zeros(5, dtype=torch.float16)
    before = time.time_ns()
    assert trace.span("indexer.mqa")(work)(secret, (half, None), "my prompt", phase=1, function=2) == 3
    [span] = spans(folder)
    assert before - 10**7 < span.pop("start_ns") < time.time_ns()
    assert span.pop("wall_ns") >= 10**7
    span.pop("gpu_ns", None)
    identity = {"rank": 0, "pid": os.getpid(), "thread": threading.get_ident(), "step": 0}
    assert span == {"phase": "indexer.mqa", "shapes": [[2, 3], [5]], "bytes": 34, **identity}


def test_a_method_keeps_its_signature_and_its_exceptions(trace, folder):
    class Group:
        @trace.method("collective.all_gather")
        def all_gather(self, input_, dim=-1):
            raise KeyError("my prompt")

    assert list(inspect.signature(Group().all_gather).parameters) == ["input_", "dim"]
    with pytest.raises(KeyError, match="my prompt"):
        Group().all_gather(torch.ones(1))
    assert spans(folder)[0]["error"] == "KeyError"
    assert "my prompt" not in str(spans(folder))


def test_a_step_numbers_its_spans_and_records_its_requests_and_plan(trace, folder):
    @trace.step
    def execute_model():
        trace.begin_step(batch("chat-alice", "chat-bob"), False)
        trace.chunk_plan([(slice(numpy.int32(0), 2), slice(4, 8))])

    execute_model()
    execute_model()
    trace.span("outside")(int)()
    found = spans(folder)
    phases = ["step.begin", "indexer.chunk_plan", "model.execute"]
    assert [(s["step"], s["phase"]) for s in found] == [(n, p) for n in (1, 2) for p in phases] + [
        (0, "outside")
    ]
    assert (found[0]["scheduled_tokens"], found[0]["prefilling"]) == ([5, 6], [True, False])
    assert found[1]["chunks"] == [{"requests": [0, 2], "queries": [4, 8]}]
    assert found[0]["requests"] == found[3]["requests"]
    assert len(set(found[0]["requests"])) == 2
    assert "chat-" not in str(found)


def test_request_hashes_agree_only_under_one_salt(start, tmp_path):
    hashes = []
    for number, salt in enumerate(["", "", "pepper", "pepper"]):
        start(tmp_path / str(number), salt).begin_step(batch("chat-alice"), False)
        hashes += spans(tmp_path / str(number))[0]["requests"]
    assert len(set(hashes)) == 3
    assert hashes[2] == hashes[3]


def test_each_process_has_a_file_of_its_own_and_threads_lose_nothing(trace, folder):
    def work():
        for _ in range(300):
            trace.span("outer")(trace.span("inner")(int))()

    work()
    child = multiprocessing.get_context("fork").Process(target=work)
    workers = [child, *(threading.Thread(target=work) for _ in range(3))]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert sorted(len(path.read_text().splitlines()) for path in folder.iterdir()) == [600, 2400]
    assert {span["pid"] for span in spans(folder)} == {os.getpid(), child.pid}


@pytest.mark.parametrize("trouble", ["full disk", "no folder", "size limit", "changed batch"])
def test_trouble_ends_the_recording_with_one_warning_and_no_more(start, folder, trouble, caplog):
    if trouble == "no folder":
        folder.write_text("a file")
    trace = start(folder)
    assert trace.span("first")(abs)(-1) == 1
    if trouble == "full disk":
        with open("/dev/full", "wb") as full:
            os.dup2(full.fileno(), trace._recorder.descriptor)
    elif trouble == "size limit":
        trace.MOST_FILE_BYTES = 200
    elif trouble == "changed batch":
        trace.begin_step(object(), False)
    assert [trace.span("later")(abs)(-number) for number in range(5)] == list(range(5))
    assert caplog.text.count("The prefill trace in") == 1
    assert [span["phase"] for span in spans(folder)] == ([] if trouble == "no folder" else ["first"])


@pytest.mark.parametrize("on", [True, False])
def test_the_compiler_sees_one_graph_and_nothing_is_recorded(start, folder, on):
    trace = start(folder if on else "")

    class Group:
        @trace.method("collective.all_reduce")
        def all_reduce(self, x):
            return x + 1

    group = Group()

    def forward(x):
        return trace.span("indexer.mqa")(torch.mul)(group.all_reduce(x), 2)

    assert torch.compile(forward, backend="eager", fullgraph=True)(torch.ones(2)).tolist() == [4, 4]
    assert spans(folder) == []


def test_a_gpu_that_never_finishes_leaves_a_bounded_number_of_events(trace, folder, monkeypatch):
    made = []

    def event(enable_timing):
        made.append(SimpleNamespace(record=lambda stream: None, query=lambda: False))
        return made[-1]

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, raising=False)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: "stream")
    monkeypatch.setattr(torch.cuda, "Event", event)

    def long_step():
        for _ in range(3 * trace.MOST_PENDING):
            trace.span("inner")(int)()
            assert len(trace._recorder.pending) < trace.MOST_PENDING

    trace.step(long_step)()
    trace._recorder.finish()
    assert len(spans(folder)) == len(made) / 2 == 3 * trace.MOST_PENDING + 1
    assert not any("gpu_ns" in span for span in spans(folder))


@pytest.mark.gpu
@needs_gpu
def test_gpu_time_comes_from_events_and_is_never_waited_for(trace, folder):
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    trace.span("slow")(torch.cuda._sleep)(10**9)
    trace.span("next")(int)()
    assert not torch.cuda.current_stream().query()
    assert spans(folder) == []
    torch.cuda.synchronize()
    trace.span("later")(int)()
    slow = spans(folder)[0]
    assert slow["gpu_ns"] > 10**8 > slow["wall_ns"]


@pytest.mark.gpu
@needs_gpu
def test_gpu_time_is_that_of_the_stream_in_use(trace, folder):
    torch.cuda._sleep(1)
    trace.span("default")(int)()
    with torch.cuda.stream(torch.cuda.Stream()):
        trace.span("side")(torch.cuda._sleep)(10**8)
    torch.cuda.synchronize()
    trace._recorder.finish()
    assert spans(folder)[1]["gpu_ns"] > 10**7


@pytest.mark.gpu
@needs_gpu
def test_graph_capture_works_and_is_not_recorded(trace, folder):
    x, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    trace.span("before")(x.add_)(1)
    with torch.cuda.graph(graph):
        trace.begin_step(batch("a"), True)
        trace.span("captured")(x.add_)(1)
    graph.replay()
    assert x.tolist() == [2] * 4
    trace._recorder.finish()
    assert [span["phase"] for span in spans(folder)] == ["before"]
