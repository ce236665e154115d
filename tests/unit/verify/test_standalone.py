"""`standalone`, and the file that it writes, run by this Python with no packages."""

import json
import subprocess
import sys

import pytest

VARIANT = """\
    base: registry.example.com/llm:1
    stages:
      - {name: static, check: libraries}
      - {name: good, script: scripts/act.py, args: [measure, "1"], env: {GREETING: hello}}
      - {name: beyond, script: scripts/act.py, args: [measure, "3"]}
      - {name: undefined, script: scripts/act.py, args: [measure, nan]}
      - {name: hangs, script: scripts/act.py, args: [hang], timeout: 1}
      - {name: aborts, script: scripts/act.py, args: [abort]}
      - {name: card, script: scripts/act.py, args: [abort], needs: gpu}
      - {name: weights, script: scripts/act.py, args: [abort], mounts: [{source: /w, target: /no/weights}]}
    """
PINS = f"""\
    format: 1
    variant: live
    base: {{reference: "registry.example.com/llm:1", digest: "sha256:{"0" * 64}"}}
    """
ACT = """\
    import json, os, signal, sys

    if sys.argv[1] != "measure":
        {"hang": signal.pause, "abort": os.abort}[sys.argv[1]]()
    results = {"summary": os.environ.get("GREETING", ""), "error": {"value": float(sys.argv[2]), "max": 2}}
    with open(os.environ["IMAGEGATE_RESULTS"], "w") as file:
        json.dump(results, file)
    """


@pytest.fixture
def live(workspace):
    files = {"images/live/image.yaml": VARIANT, "pins/live.yaml": PINS, "scripts/act.py": ACT}
    return workspace.write({"imagegate.yaml": "channels: {}", **files})


def run_file(live, *stages):
    argv = [sys.executable, "-I", "-S", "check_live.py", "--json", *(f"--stage={name}" for name in stages)]
    done = subprocess.run(argv, cwd=live.root, capture_output=True, text=True, check=False)
    assert "Only `imagegate verify` can promote" in done.stderr
    stages = json.loads(done.stdout)["stages"]
    return done.returncode, {stage["name"]: (stage["result"], stage["summary"]) for stage in stages}


def test_the_file_gives_the_three_results_and_the_statuses_of_verify(live):
    assert live.run("standalone", "--json").json["left_out"] == ["static"]
    assert run_file(live, "good") == (0, {"good": ("passed", "hello")})
    assert run_file(live, "card", "weights") == (
        5,
        {
            "card": ("not-run", "needs 1 GPU, and this container has 0"),
            "weights": ("not-run", "needs /no/weights, which this container lacks"),
        },
    )
    status, found = run_file(live, "beyond", "undefined", "hangs", "aborts", "weights")
    assert status == 4
    assert {
        name: summary.partition(":")[0] for name, (result, summary) in found.items() if result == "failed"
    } == {
        "beyond": "beyond its limits",
        "undefined": "beyond its limits",
        "hangs": "timed out after 1 s",
        "aborts": "scripts/act.py was killed by Aborted",
    }


def test_it_writes_the_same_bytes_again_and_over_no_file_but_its_own(live):
    live.run("standalone", "--dry")
    assert not (live.root / "check_live.py").exists()
    live.run("standalone")
    before = live.contents()
    live.run("standalone")
    assert "this command did not write it" in live.run("standalone", "--out=scripts/act.py", status=2).stderr
    assert live.contents() == before


def test_stages_that_all_need_an_engine_give_no_file(live):
    assert "no stage can run without an engine" in live.run("standalone", "--stage=static", status=2).stderr
