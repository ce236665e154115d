"""Commands that are killed at each of their writes in turn, and commands that run at once."""

import itertools
import signal
import threading

import pytest
import yaml

from imagegate.attest import reading
from imagegate.attest.keys import read_keyring
from tests.support import forked
from tests.support.releases import STAGES, Team


def kill_at(number, proxy, workspace, *arguments):
    """SIGKILL as write `number` arrives, which the registry never sees. False if there are not that many."""
    child, counter, started = forked.prepare(workspace, *arguments), itertools.count(1), threading.Event()

    def respond(request):
        if not request.writes or next(counter) < number:
            return proxy.forward(request)
        started.wait()
        child.kill()
        return None

    proxy.respond = respond
    child.start()
    started.set()
    child.join()
    proxy.respond = proxy.forward
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode != 0


def attached(team, digest, registry=None):
    """The stages that have passed, and the kinds of all records that cosign would find."""
    store = team.store(registry)
    records = reading.read_records([store], digest, read_keyring(team.root / "pins/keys", {}))
    assert not records.damaged
    index = store.client.manifest(digest.replace(":", "-"))
    types = {child.annotation("dev.sigstore.bundle.predicateType") for child in index.children}
    kinds = {name.removesuffix("/v1").rpartition("/")[2] for name in types}
    return {e.value.stage for e in records.evidence if e.trusted and e.value.result == "passed"}, kinds


def test_killing_promote_at_each_write_leaves_the_channel_whole_and_a_rerun_finishes(tmp_path, proxy):
    team = Team(tmp_path, proxy.host, stages=("files",))
    image = team.push("v1")
    for number in itertools.count(1):
        far = f"{team.registry}/copy-{number}"
        team.configure({"dev": {"registry": far}})
        was_killed = kill_at(number, proxy, team, "promote", "--tag=v1", "--to=dev")
        whole = ({"files"}, {"evidence", "build", "promotion"})
        if team.holds("dev", far):
            assert attached(team, image.digest, far) == whole
        assert team.promote("v1", "dev").json["digest"] == team.holds("dev", far) == image.digest
        assert attached(team, image.digest, far) == whole
        assert len(team.store(far).tagged(["promotion"])) == 1
        if not was_killed:
            break
    assert number > 15


@pytest.mark.parametrize("command", ["promote --tag=v3 --to=dev", "rollback --channel=dev"])
def test_a_move_that_is_killed_before_its_tag_shows_as_unfinished_and_is_finished_once(
    watched, proxy, command
):
    first, second = (watched.release(tag, ["dev"]).digest for tag in ("v1", "v2"))
    third, child = watched.push("v3").digest, forked.prepare(watched, *command.split())
    proxy.respond = lambda r: child.kill() if r.writes and r.path.endswith("/dev") else proxy.forward(r)
    child.start()
    child.join()
    proxy.respond = proxy.forward
    found = watched.status("dev")
    assert (found["state"], found["digest"]) == ("unfinished", second)
    assert ("invoke rollback" if "rollback" in command else "invoke promote") in found["warnings"][-1]
    if "promote" in command:
        assert watched.refusal("v3", "stable").reasons == {("channel-skipped", None)}
    watched.run(*command.split())
    assert watched.holds("dev") == (third if "promote" in command else first)
    assert len(watched.history()) == 3


def test_killing_push_at_each_write_leaves_no_tag_without_evidence_and_a_rerun_finishes(
    tmp_path, proxy, engine, slim_base
):
    team = Team(tmp_path, proxy.host, stages=("files",))
    team.env |= engine.cli_env
    variant = {"base": slim_base, "stages": [{"name": "files", "check": "files"}]}
    team.write({"images/mini/image.yaml": yaml.safe_dump(variant)})
    (team.root / "pins/mini.yaml").unlink()
    team.run("pin")
    team.run("verify")
    # The engine mounts the layers from here, so that no later push has to compress them again.
    digest, home = team.run("push", "--tag=v1", "--json").json["digest"], team.registry
    for number in itertools.count(1):
        team.registry = f"{home}/push-{number}"
        team.configure()
        was_killed = kill_at(number, proxy, team, "push", "--tag=v1")
        whole = ({"files"}, {"evidence", "build", "provenance", "bom"})
        assert team.holds("dev") is None
        if team.holds("v1"):
            assert attached(team, digest) == whole
        assert team.run("push", "--tag=v1", "--json").json["digest"] == team.holds("v1") == digest
        assert attached(team, digest) == whole
        if not was_killed:
            break
    assert number > 15
    team.promote("v1", "dev")


def at_once(proxy, team, *commands):
    """Each has read all that it decides on before any writes, and they overwrite each other's index."""
    barriers = {part: threading.Barrier(len(commands)) for part in ("/blobs/uploads/", "/manifests/sha256-")}
    counters = {part: itertools.count() for part in barriers}

    def respond(request):
        for part, barrier in barriers.items():
            if request.writes and part in request.path and next(counters[part]) < len(commands):
                barrier.wait(timeout=120)
        return proxy.forward(request)

    proxy.respond = respond
    children = [forked.prepare(team, *command.split()) for command in commands]
    for child in children:
        child.start()
    for child in children:
        child.join()
    proxy.respond = proxy.forward
    assert [child.exitcode for child in children] == [0] * len(commands)


def test_two_promoters_at_once_lose_no_record_and_the_newer_release_stays(watched, proxy):
    watched.release("v1", ["dev"])
    _, newest = watched.push("v2"), watched.push("v3")
    at_once(proxy, watched, "promote --tag=v3 --to=dev", "promote --tag=v2 --to=dev")
    assert [event["tag"] for event in watched.history()] == ["v3", "v2", "v1"]
    found = watched.status("dev")
    assert (found["state"], found["digest"]) == ("released", newest.digest)


def test_a_rollback_has_the_last_word_over_a_promotion_at_the_same_moment(watched, proxy):
    first, _ = (watched.release(tag, ["dev"]) for tag in ("v1", "v2"))
    watched.push("v3")
    at_once(proxy, watched, "promote --tag=v3 --to=dev", "rollback --channel=dev")
    assert len(watched.history()) == 4
    assert watched.holds("dev") == first.digest


def test_two_writers_of_one_images_index_both_end_up_in_it(watched, proxy):
    image = watched.push("v1")
    waive = "waive --tag=v1 --stage=answer --reason=later --expires=1d"
    at_once(proxy, watched, "promote --tag=v1 --to=dev", waive)
    assert attached(watched, image.digest) == (set(STAGES), {"evidence", "build", "promotion", "waiver"})
