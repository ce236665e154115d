"""A serving stage in real containers, against a channel and the base, with a server that has no model."""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from imagegate.verify.evidence import Against, Evidence
from tests.support import fake_server, images

SERVER = Path(fake_server.__file__).read_bytes()
# These tests are about answers. The verdict on speed has tests that need no clock.
STAGE = {"check": "serving", "port": 8000, "long_prompt": 0, "prompts": ["Hello"], "max_slowdown": 100}


@pytest.fixture
def server_base(derive, slim_base):
    steps = f'COPY fake.py {images.SITE}/\nENTRYPOINT ["python3", "-m", "fake"]'
    return derive(steps, {"fake.py": SERVER}, slim_base)


def define(workspace, base, stages, faults="", overlays=()):
    variant = {
        "base": base,
        "env": {"FAULTS": faults},
        "overlays": overlays,
        "stages": [{"name": name, **STAGE, **keys} for name, keys in stages.items()],
    }
    policy = "channels: {stable: {requires: all}}"
    workspace.write({"imagegate.yaml": policy, "images/app/image.yaml": json.dumps(variant)}).run("pin")
    return workspace


def evidence(workspace, outcome, stage):
    """The stage's stored result whose summary the command printed."""
    stored = Path(workspace.env["IMAGEGATE_HOME"], "results").glob(f"*/app/{stage}.json")
    found = (msgspec.json.decode(path.read_bytes(), type=Evidence) for path in stored)
    return max((e for e in found if e.summary == outcome.summaries[stage]), key=lambda e: e.finished)


def test_evidence_names_the_release_that_it_was_compared_with(workspace, server_base):
    stages = {"serving": {"against": "stable"}}
    first = define(workspace, server_base, stages).run("release", "--to=stable", "--json")
    assert first.summaries["serving"].endswith("stable is empty, so nothing was compared")
    assert evidence(workspace, first, "serving").against == Against(channel="stable", digest=None)
    assert workspace.run("verify", "--json").ran == set()
    assert "holds this very image" in workspace.run("verify", "--force", "--json").summaries["serving"]

    same = define(workspace, server_base, stages, "harmless").run("verify", "--json")
    assert "answers as stable does" in same.summaries["serving"]
    assert "alternating rounds" in same.summaries["serving"]
    held = Against(channel="stable", digest=first.json["digest"])
    assert evidence(workspace, same, "serving").against == held
    assert workspace.run("verify", "--json").ran == set()

    other = define(workspace, server_base, stages, "other-template").run("verify", "--json", status=4)
    found = evidence(workspace, other, "serving")
    assert (found.conclusive, found.against) == (False, replace(held, differs=True))
    assert "--accept-change=serving" in other.json["error"]

    workspace.run("push", "--tag=v2")
    promote = ["promote", "--tag=v2", "--to=stable", "--json"]
    assert workspace.run(*promote, status=4).reasons == {("failed", "serving")}
    workspace.run(*promote, "--accept-change=serving", "--reason=The template was wrong")

    # The channel holds another release now, so the pass beside the first one no longer stands.
    stale = define(workspace, server_base, stages, "harmless").run("verify", "--json", status=4)
    assert stale.ran == {"serving"}

    stages["serving"]["env"] = {"CRASH_IF": "other-template"}
    crashed = define(workspace, server_base, stages, "harmless").run("verify", "--json", status=4)
    found = evidence(workspace, crashed, "serving")
    assert found.summary.startswith("the server of stable could not run")
    assert (found.conclusive, found.against.differs, found.log) == (False, False, "no model here\n")


def test_an_overlay_that_changes_the_answers_fails_against_the_base(workspace, server_base):
    edit = {"id": "prompt", "file": "fake.py", "find": "text[-200:]", "replace": "text[-20:]"}
    workspace.write({"overlays/fix/overlay.yaml": json.dumps({"edits": [edit]})})
    stages = {
        "beside": {"against": "base", "side_by_side": False},
        "alone": {},
        "loopback": {"env": {"FAULTS": "loopback"}},
        "crash": {"env": {"FAULTS": "any", "CRASH_IF": "any"}},
        "sick": {"port": 8001, "timeout": 1},
    }
    outcome = define(workspace, server_base, stages, overlays=["fix"]).run("verify", "--json", status=4)
    assert outcome.reasons == {("failed", name) for name in stages if name != "alone"}
    found = evidence(workspace, outcome, "beside")
    assert found.summary.startswith("answers: log-probabilities differ from those of the base")
    assert (found.conclusive, found.against) == (True, None)
    assert "listens on 127.0.0.1 only" in outcome.summaries["loopback"]
    assert outcome.summaries["crash"] == "the entry point exited 1 before it was asked to"
    assert "/health was not healthy after 1 s" in outcome.summaries["sick"]


def test_a_channel_that_does_not_exist_is_bad_input(workspace, server_base):
    outcome = define(workspace, server_base, {"serving": {"against": "stabel"}}).run("verify", status=2)
    assert "`against: stabel`" in outcome.stderr
    assert "stable" in outcome.stderr
