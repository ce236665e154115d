"""Failures, dismissals and waivers from the working tree, with real stages on a real engine."""

import pytest

from tests.support.releases import commit

FAILED = {("failed", "lab")}


@pytest.fixture
def broken(slim, slim_base, tmp_path):
    """While this file exists, the stage `lab` fails. The stage `weights` reads a mounted file."""
    switch = tmp_path / "broken"
    variant = f"""\
        base: {slim_base}
        overlays: [fix]
        stages:
          - {{name: files, check: files}}
          - {{name: lab, check: host, command: [test, "!", -e, {switch}]}}
        """
    slim.write({"images/mini/image.yaml": variant}).run("pin")
    return switch


def release(workspace, status=0):
    return workspace.run("release", "--tag=v1", "--to=stable", "--json", status=status)


def test_fault_34_a_retry_passed_before_the_push_and_a_dismissal_is_signed_by_it(slim, broken):
    broken.touch()
    assert release(slim, 4).reasons == FAILED
    broken.unlink()
    assert "invoke dismiss --variant=mini --stage=lab" in slim.run("verify").stderr
    retry = release(slim, 4)
    assert (retry.reasons, retry.stages["lab"]) == (FAILED, "passed")
    assert slim.run("dismiss", "--stage=lab", "--reason=the disk was full", "--json").json["digest"] is None
    digest = release(slim).json["digest"]
    dismissals = slim.run("status", "--channel=stable", "--json").json["channels"][0]["dismissals"]
    assert [(d["digest"], d["reason"], d["standing"]) for d in dismissals] == [
        (digest, "the disk was full", "trusted")
    ]

    # Once it is pushed, a failure under other inputs says nothing against it, and one under its own does.
    broken.touch()
    slim.edit("images/mini/image.yaml", "overlays:", "env: {A: b}\noverlays:")
    assert "neither recorded nor attached" in slim.run("verify", "--image=v1", status=4).stderr
    slim.edit("images/mini/image.yaml", "env: {A: b}\n", "")
    slim.run("promote", "--tag=v1", "--to=stable")
    slim.run("verify", status=4)
    assert slim.run("promote", "--tag=v1", "--to=stable", "--json", status=4).reasons == FAILED


def test_a_release_goes_on_past_a_waived_stage_from_a_dirty_tree_to_the_embedded_registry(slim, broken):
    commit(slim.root)
    slim.edit("imagegate.yaml", "channels:", "# not committed\nchannels:")
    broken.touch()
    slim.run("verify", status=4)
    waiver = slim.run("waive", "--stage=lab", "--reason=a known finding", "--expires=1d", "--json")
    assert waiver.json["digest"] is None
    outcome = release(slim)
    assert (outcome.stages["lab"], "a known finding" in outcome.stderr) == ("failed", True)
    assert slim.run("status", "--channel=stable", "--json").json["channels"][0]["dirty"]


def test_a_failure_on_this_machine_lapses_with_its_mounted_files(slim):
    stage = "  - {name: golden, script: scripts/golden.py, mounts: [{source: golden, target: /golden}]}\n"
    slim.edit("images/mini/image.yaml", "stages:\n", f"stages:\n{stage}")
    slim.write({"scripts/golden.py": "assert open('/golden/1').read() == '2'\n", "golden/1": "damaged"}).run(
        "pin"
    )
    assert release(slim, 4).reasons == {("failed", "golden")}
    release(slim.write({"golden/1": "2"}))


def test_good_a_pass_that_is_older_than_max_age_is_run_again(slim):
    slim.edit("imagegate.yaml", "after: dev", "after: dev, max_age: 1d")
    slim.run("pin")
    slim.run("verify")
    results = (slim.root.parent / "home/results").glob("*/mini/answer.json")
    for path in results:
        path.write_text(path.read_text().replace('"finished":"20', '"finished":"19'))
    assert release(slim).ran == {"answer"}
