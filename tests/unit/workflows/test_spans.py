import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagegate.errors import BadInput
from imagegate.workflows.tools.spans import report

EPOCH = 1_800_000_000 * 10**9


def line(phase, start, wall, **fields):
    return json.dumps({"phase": phase, "start_ns": EPOCH + start, "wall_ns": wall, **fields}) + "\n"


STEP = (
    line("indexer.topk", 1_000_001, 2_000_000, gpu_ns=5_000_000, bytes=100, shapes=[[5, 5]])
    + line("step.begin", 3_500_000, 0, requests=["ab"])
    + line("other.thread", 3_600_000, 500_000, thread=7)
    + line("indexer.topk", 4_000_000, 4_000_000, bytes=50)
    + line("model.execute", 0, 10_000_000)
)


@pytest.fixture
def spans(workspace):
    return workspace.write(
        {"spans/a.jsonl": STEP, "spans/host2/b.jsonl": line("model.execute", 5000, 1000, rank=1)}
    )


def test_nested_time_is_counted_once_and_threads_are_kept_apart(spans):
    outcome = spans.run("trace-report", "spans", "--json")
    phases = {phase.pop("phase"): phase for phase in outcome.json["phases"]}
    assert {name: phase["self_ns"] for name, phase in phases.items()} == {
        "indexer.topk": 6_000_000,
        "model.execute": 4_001_000,
        "other.thread": 500_000,
        "step.begin": 0,
    }
    topk = phases["indexer.topk"]
    assert (topk["calls"], topk["gpu_ns"], topk["gpu_calls"], topk["bytes"]) == (2, 5_000_000, 1, 150)
    assert [(each["rank"], each["traced_ns"]) for each in outcome.json["processes"]] == [
        (0, 10_500_000),
        (1, 1000),
    ]
    assert outcome.stderr.splitlines()[1].split()[:3] == ["indexer.topk", "2", "57.1%"]


def test_the_perfetto_file_puts_all_ranks_on_one_clock(spans):
    spans.run("trace-report", "spans")
    events = json.loads((spans.root / "spans/perfetto.json").read_text())["traceEvents"]
    assert [e["args"]["name"] for e in events if e["ph"] == "M"] == ["rank 0 (a)", "rank 1 (b)"]
    topk, begin, other = events[1:4]
    assert (topk["ph"], topk["ts"], topk["dur"], topk["args"]["shapes"]) == ("X", 1000.001, 2000, [[5, 5]])
    assert (begin["ph"], begin["args"]) == ("i", {"requests": ["ab"]})
    assert other["tid"] != topk["tid"]
    assert (events[-1]["pid"], events[-1]["ts"]) == (2, 5)


def test_dry_writes_nothing_and_a_span_file_is_never_overwritten(spans):
    before = sorted(spans.root.rglob("*"))
    spans.run("trace-report", "spans", "--dry", "--out=new/trace.json")
    spans.run("trace-report", "spans", "--out=spans/a.jsonl", status=2)
    assert sorted(spans.root.rglob("*")) == before
    assert (spans.root / "spans/a.jsonl").read_text() == STEP


def test_a_last_line_cut_by_a_full_disk_is_left_out_with_a_warning(workspace):
    outcome = workspace.write({"a.jsonl": STEP + STEP[:30]}).run("trace-report", ".", "--json")
    assert outcome.json["processes"][0]["spans"] == 5
    assert "a.jsonl ends in half a line" in outcome.stderr


@pytest.mark.parametrize(
    "bad",
    ["[]\n", "{}\n", "text\n", line("a", 0, -1), line("\x1b[2J", 0, 1), '{"a":' * 10**5 + "\n", " " * 2**21],
    ids=["array", "empty", "text", "negative", "control", "deep", "long"],
)
def test_a_line_that_is_no_span_is_named(tmp_path, bad):
    (tmp_path / "a.jsonl").write_text(line("a", 0, 1) + bad + line("a", 2, 1))
    with pytest.raises(BadInput, match=r"a\.jsonl:2: not a span"):
        report(str(tmp_path), "", dry=True)


def test_no_spans_is_an_error(tmp_path):
    with pytest.raises(BadInput, match="holds no spans"):
        report(str(tmp_path), "", dry=True)
    with pytest.raises(BadInput, match="is not a folder"):
        report(str(tmp_path / "absent"), "", dry=True)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(STEP)), st.integers(0, 20), st.binary(max_size=8) | st.just(b"9" * 25))
def test_damaged_files_give_valid_json_or_a_clear_error(tmp_path_factory, at, length, damage):
    folder = tmp_path_factory.mktemp("spans")
    (folder / "a.jsonl").write_bytes(STEP[:at].encode() + damage + STEP[at + length :].encode())
    try:
        summary = report(str(folder), "", dry=False)
    except BadInput as error:
        assert "a.jsonl" in error.problem
    else:
        assert len(json.loads(summary.perfetto.read_bytes())["traceEvents"]) == 1 + summary.processes[0].spans
