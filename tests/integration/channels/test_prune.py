"""`prune`: what goes, what stays, and that no moment of it loses anything."""

import itertools
import os
import subprocess

import pytest

from tests.integration.channels.test_interruptions import kill_at
from tests.support.registries import Proxy, serve_registry
from tests.support.releases import Team, put_image


def prune(team, *flags):
    return team.run("prune", "--json", *flags).json


def pulled(team, name):
    """Whether the image and each of its blobs can be read."""
    client = team.client()
    manifest = client.manifest(name)
    return manifest is not None and all(b"".join(client.stream(blob)) for blob in manifest.blobs)


def test_disk_use_falls_and_channels_bans_and_history_stay(tmp_path):
    def size():
        return sum(path.stat().st_size for path in (tmp_path / "registry").rglob("data") if path.is_file())

    with serve_registry(tmp_path / "registry") as registry:
        team, images, payloads = Team(tmp_path, registry.host), [], [os.urandom(1 << 20) for _ in range(5)]
        for number, payload in enumerate(payloads):
            team.change(number)
            image = put_image(team.client(), team.labels(), payload=payload)
            images.append(team.release(f"v{number}", ["dev"] if number else ["dev", "stable"], image=image))
            if number == 1:
                banned_labels = team.labels()
        team.attest(images[2], "answer", result="failed")
        team.run("reject", "--tag=v1", "--reason=leaks")
        history, before, gone = team.history(), size(), [image.digest for image in images[1:3]]

        dry = prune(team, "--keep=1", "--dry")
        assert (dry["removed"], size()) == (gone, before)
        assert 2 << 20 < dry["bytes"] < 3 << 20
        assert prune(team, "--keep=1", "--older-than=1h")["removed"] == []
        assert prune(team, "--keep=1")["removed"] == gone
        assert prune(team, "--keep=1")["removed"] == []
        collect = ["docker-registry", "garbage-collect", str(tmp_path / "registry" / "config.yml")]
        subprocess.run(collect, check=True, capture_output=True)

        assert before - size() > 0.99 * dry["bytes"]
        assert pulled(team, "dev")
        assert pulled(team, "stable")
        assert team.history() == history
        team.run("rollback", "--channel=dev")
        assert team.holds("dev") == images[3].digest
        assert pulled(team, "dev")

        team.change(1)
        again = put_image(team.client(), banned_labels, payload=payloads[1])
        team.push("v9", again)
        assert ("rejected", None) in team.refusal("v9", "dev").reasons


def test_a_failure_stands_when_its_image_is_pruned_and_pushed_again(team):
    failed = team.push("v1")
    team.attest(failed, "answer", result="failed")
    team.release("v2", ["dev"])
    assert prune(team, "--keep=0")["removed"] == [failed.digest]
    team.client().put_manifest(failed)
    team.push("v3", failed)
    assert team.refusal("v3", "dev").reasons == {("failed", "answer")}


def test_what_has_another_tools_tag_or_no_record_of_ours_stays(team):
    deployed, foreign = team.push("v1"), put_image(team.client())
    team.client().put_manifest(deployed, "production")
    team.client().put_manifest(foreign, "v0")
    assert prune(team, "--keep=0")["removed"] == []
    assert pulled(team, "v0")


def test_killing_it_at_each_write_loses_nothing_and_a_rerun_finishes(tmp_path, proxy):
    team = Team(tmp_path, proxy.host, stages=("files",))
    old, held = team.release("v1", ["dev"]), team.release("v2", ["dev"])
    team.run("reject", "--tag=v1", "--reason=leaks")
    history = team.history()
    # Each run repeats the deletions of the one before, or finds them done, and gets one write further.
    for number in itertools.count(1):
        was_killed = kill_at(number, proxy, team, "prune", "--keep=0")
        assert team.history() == history
        assert team.holds("dev") == held.digest
        if not was_killed:
            break
    assert number > 2
    assert team.holds(old.digest) is None
    assert not [tag for tag in team.client().tags() if "_gate.evidence." + old.digest[7:19] in tag]


@pytest.mark.parametrize("moment", ["promotion before the deletion", "deletion before the record"])
def test_an_image_that_is_promoted_meanwhile_stays_whole(tmp_path, registry, moment):
    with Proxy(registry) as proxy:
        team = Team(tmp_path, proxy.host)
        image, once = team.push("v1"), itertools.count()
        pruning, promoting = ["prune", "--keep=0"], ["promote", "--tag=v1", "--to=dev"]
        outer, inner = (pruning, promoting) if moment.startswith("promotion") else (promoting, pruning)

        def respond(request):
            if request.writes and next(once) == 0:
                team.in_a_process.run(*inner)
            return proxy.forward(request)

        proxy.respond = respond
        team.in_a_process.run(*outer)
        proxy.respond = proxy.forward
        assert team.holds("dev") == team.holds("v1") == image.digest
        assert team.status("dev")["warnings"] == []
        team.promote("v1", "stable")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--keep is missing"),
        (["--keep=-1"], "not a number"),
        (["--keep=1", "--older-than=x"], "not an age"),
    ],
)
def test_bad_flags(team, flags, words):
    assert words in team.run("prune", *flags, status=2).stderr
