"""The gate on a real registry. Images and evidence are made by the tests, so no engine is needed."""

import base64
import json
from datetime import timedelta

import msgspec
import pytest

from imagegate.attest import bundle
from imagegate.attest.records import now
from imagegate.attest.store import UnsignedRecord
from imagegate.registry.manifests import Descriptor, Manifest
from tests.support.registries import Answer, serve_registry
from tests.support.releases import STAGES, Team, commit, put_image
from tests.support.workspace import Workspace


def bundle_of(team, image, stage):
    """The stored manifest and bundle of that stage's evidence."""
    store = team.store()
    for entry in store.about(image.digest):
        if entry.kind == "evidence" and store.read(entry, {}).value.stage == stage:
            manifest = store.client.manifest(entry.name)
            return manifest, store.client.document(manifest.layers[0])


def attach_bundle(team, image, like, data):
    """Stores these bytes as a record of `image`, as anyone may who can write to the registry."""
    store, layer = team.store(), Descriptor.of(bundle.MEDIA_TYPE, data)
    manifest = Manifest.of(msgspec.structs.replace(like.content, layers=(layer,), subject=image.descriptor))
    store.client.put_blob(layer.digest, data)
    store.client.put_manifest(manifest)
    store.file(image.digest, {}, [manifest.as_referrer])


@pytest.fixture
def lacking(team):
    """v1, which is in dev and lacks only the evidence of `answer`."""
    image = team.push("v1", verified=False)
    team.attest(image, "files")
    team.promote("v1", "dev")
    return image


def test_promotion_moves_the_tag_onto_the_same_digest_with_no_engine_state_or_layer(watched, proxy, tmp_path):
    image = watched.push("v1")
    assert watched.refusal("v1", "stable").reasons == {("channel-skipped", None)}
    watched.promote(image.digest, "dev")
    proxy.seen.clear()
    laptop = Workspace(watched.root, {**watched.env, "DOCKER_HOST": f"unix://{tmp_path}/no-engine"})
    done = laptop.run("promote", "--tag=dev", "--to=stable", "--json").json
    assert (done["digest"], done["changed"], done["previous"]) == (image.digest, True, None)
    assert [ground["stage"] for ground in done["evidence"]] == list(STAGES)
    assert [request.path for request in proxy.seen if request.writes][-1].endswith("/manifests/stable")
    assert watched.status("stable")["digest"] == watched.history()[0]["digest"] == image.digest
    assert not [request for request in proxy.seen if image.layers[0].digest in request.path]
    assert not (tmp_path / "home").exists()


def test_repeating_a_promotion_changes_nothing(watched, proxy):
    watched.release("v1")
    proxy.seen.clear()
    assert watched.promote("v1", "stable").json["changed"] is False
    assert not [request for request in proxy.seen if request.writes]


def test_a_dry_run_changes_nothing_and_still_asks_the_gate(watched, proxy):
    watched.configure({"far": {"requires": ["files"], "registry": f"{watched.registry}/far"}})
    watched.release("v1", ["dev"])
    watched.release("v2", ["dev"])
    proxy.seen.clear()
    for command in (
        "promote --tag=v2 --to=stable",
        "promote --tag=v2 --to=far",
        "rollback --channel=dev",
        "reject --tag=v2 --reason=bad",
        "waive --tag=v2 --stage=answer --reason=later --expires=1d",
        "push --tag=v3",
        "release --to=far",
    ):
        assert "would" in watched.run(*command.split(), "--dry").stdout.lower()
    assert watched.refusal("v1", "dev", "--dry").reasons == {("older", None)}
    assert not [request for request in proxy.seen if request.writes]
    assert not (watched.folder / "home").exists()


@pytest.mark.parametrize("moved", [True, False], ids=["fault", "twin"])
def test_fault_21_the_tag_was_moved_between_verification_and_promotion(team, moved):
    verified = team.push("v1")
    if not moved:
        assert team.promote("v1", "dev").json["digest"] == verified.digest
        return
    team.client().put_manifest(put_image(team.client(), team.labels()), "v1")
    refusal = team.refusal("v1", "dev")
    assert refusal.reasons == {("tag-moved", None), ("no-evidence", "files")}
    assert f"--digest={verified.digest}" in refusal.stderr
    # Nor may another image that has passed take the place of the one that was meant.
    team.client().put_manifest(team.push("v2"), "v1")
    assert team.refusal("v1", "dev").reasons == {("tag-moved", None)}
    assert team.holds("dev") is None


def test_fault_21_a_tag_that_moves_during_a_promotion_does_not_change_what_is_promoted(watched, proxy):
    verified, other = watched.push("v1"), put_image(watched.client(), watched.labels())

    def move_after_first_look(request):
        answer, proxy.respond = proxy.forward(request), proxy.forward
        watched.client().put_manifest(other, "v1")
        return answer

    proxy.respond = move_after_first_look
    watched.promote("v1", "dev")
    assert (watched.holds("v1"), watched.holds("dev")) == (other.digest, verified.digest)


def test_fault_21_a_channel_that_was_moved_by_hand_passes_nothing_on(team):
    team.release("v1", ["dev"])
    team.client().put_manifest(team.push("v2"), "dev")
    assert team.refusal("dev", "stable").reasons == {("tag-moved", None), ("channel-skipped", None)}


def test_fault_22_twin_good_evidence_passes(team, lacking):
    assert team.refusal("v1", "stable").reasons == {("no-evidence", "answer")}
    team.attest(lacking, "answer")
    assert team.promote("v1", "stable").json["digest"] == team.holds("stable") == lacking.digest


def test_fault_22_evidence_for_another_digest(team, lacking):
    attach_bundle(team, lacking, *bundle_of(team, team.push("v0"), "answer"))
    refusal = team.refusal("v1", "stable")
    assert refusal.reasons == {("other-digest", "answer")}
    assert "is about another image" in refusal.stderr


def test_fault_22_evidence_for_another_variant(team, lacking):
    evidence = msgspec.structs.replace(team.evidence(lacking, "answer")[0], variant="other")
    team.store().write(lacking, [UnsignedRecord("evidence", evidence)], team.keys["ci"])
    assert team.refusal("v1", "stable").reasons == {("other-digest", "answer")}


def test_fault_22_evidence_from_an_older_check(team, lacking):
    team.attest(lacking, "answer")
    team.write({"scripts/answer.py": "print('a stricter check')\n"})
    refusal = team.refusal("v1", "stable")
    assert refusal.reasons == {("stale", "answer")}
    assert f"invoke verify --variant=mini --image={team.registry}/mini@{lacking.digest}" in refusal.stderr


def test_fault_22_evidence_signed_by_an_unknown_key(team, lacking):
    team.add_key("stranger", known=False)
    team.attest(lacking, "answer", key="stranger")
    refusal = team.refusal("v1", "stable")
    assert refusal.reasons == {("key-unknown", "answer")}
    assert "not in pins/keys/" in refusal.stderr


def test_fault_22_evidence_that_was_altered(team, lacking):
    team.attest(lacking, "answer", result="failed")
    manifest, data = bundle_of(team, lacking, "answer")
    forged = json.loads(data)
    statement = base64.b64decode(forged["dsseEnvelope"]["payload"]).replace(b'"failed"', b'"passed"')
    forged["dsseEnvelope"]["payload"] = base64.b64encode(statement).decode()
    attach_bundle(team, lacking, manifest, json.dumps(forged).encode())
    team.delete(manifest.digest)
    assert team.refusal("v1", "stable").reasons == {("failed", "answer")}
    (copy,) = (tag for tag in team.client().tags() if tag.startswith("_gate.kept.") and "failed" in tag)
    team.delete(team.holds(copy))
    refusal = team.refusal("v1", "stable")
    assert refusal.reasons == {("record-altered", "answer")}
    assert "was altered" in refusal.stderr


def test_fault_22_evidence_that_says_failed_beats_an_earlier_pass(team, lacking):
    team.attest(lacking, "answer")
    team.attest(lacking, "answer", result="failed")
    refusal = team.refusal("v1", "stable")
    assert refusal.reasons == {("failed", "answer")}
    assert "the test says failed" in refusal.stderr
    assert team.holds("stable") is None


def test_a_failure_that_storage_has_damaged_does_not_uncover_the_pass_before_it(team, lacking, registry):
    team.attest(lacking, "answer", result="failed")
    failure, _ = bundle_of(team, lacking, "answer")
    team.attest(lacking, "answer", ago=timedelta(hours=1))
    stored = registry.blob_file(failure.layers[0].digest)
    stored.write_bytes(stored.read_bytes()[::-1])
    assert team.refusal("v1", "stable").reasons == {("record-damaged", None)}


def test_a_failure_counts_though_the_index_of_referrers_has_lost_it(team):
    image = team.release("v1", ["dev"])
    index_tag = image.digest.replace(":", "-")
    before = team.client().manifest(index_tag)
    team.attest(image, "answer", result="failed")
    team.client().put_manifest(before, index_tag)
    assert team.refusal("v1", "stable").reasons == {("failed", "answer")}


def test_a_record_of_a_newer_format_is_not_passed_over(team, lacking):
    team.attest(lacking, "answer", format=2)
    assert "Upgrade imagegate" in team.promote("v1", "stable", status=2).stderr


def test_results_of_several_keys_add_up_on_the_channels_terms(team, lacking):
    team.add_key("lab")
    team.configure({"stable": {"keys": {"answer": ["lab"], "*": ["ci"]}, "max_age": "1d", "soak": "1h"}})
    team.attest(lacking, "answer")
    assert team.refusal("v1", "stable").reasons == {("key-not-accepted", "answer"), ("too-soon", None)}
    team.configure({"stable": {"keys": {"answer": ["lab"], "*": ["ci"]}, "max_age": "1d"}})
    team.attest(lacking, "answer", key="lab", ago=timedelta(days=2))
    assert team.refusal("v1", "stable").reasons == {("too-old", "answer")}
    team.attest(lacking, "answer", key="lab")
    assert [ground["key"] for ground in team.promote("v1", "stable").json["evidence"]] == ["ci", "lab"]


@pytest.mark.parametrize(
    ("keys", "advice"), [({"anwser": ["ci"]}, "Did you mean 'answer'?"), (["cii"], "Did you mean 'ci'?")]
)
def test_a_misspelt_name_under_keys_is_an_error(team, keys, advice):
    team.push("v1")
    team.configure({"dev": {"keys": keys}})
    assert advice in team.promote("v1", "dev", status=2).stderr


def test_an_image_of_other_pins_is_judged_by_its_own_commit_only_when_told(team):
    built_from = commit(team.root)
    image = team.push("v1")
    team.pin(base="b")
    commit(team.root, day=2)
    refusal = team.refusal("v1", "dev")
    assert refusal.reasons == {("other-pins", None)}
    assert f"--policy-commit={built_from}" in refusal.stderr
    assert "git knows no commit" in team.promote("v1", "dev", "--policy-commit=nowhere", status=2).stderr
    assert team.promote("v1", "dev", "--policy-commit=HEAD~1").json["digest"] == image.digest
    assert team.history()[0]["overrides"] == [f"--policy-commit={built_from}"]


def test_only_a_rehearsal_channel_takes_a_stand_in_whatever_the_waiver_or_commit(team):
    team.pin(stand_in=True)
    team.configure({"dev": {"rehearsal": True}, "stable": {"rehearsal": True}})
    commit(team.root)
    team.configure({"dev": {"rehearsal": True}})
    commit(team.root, day=2)
    team.release("v1", ["dev"])
    assert team.status("dev")["stand_in"]
    team.run("waive", "--tag=v1", "--stage=answer", "--reason=please", "--expires=1d")
    for flags in ([], ["--policy-commit=HEAD~1", "--allow-older", "--reinstate"]):
        assert team.refusal("v1", "stable", *flags).reasons == {("stand-in", None)}


@pytest.mark.parametrize("order", [("v1.10", "v1.9"), ("v1.9", "v1.10")], ids=["fault", "twin"])
def test_fault_30_an_older_version_takes_the_channel_from_a_newer_one(team, order):
    first = team.release(order[0], ["dev"])
    second = team.push(order[1])
    if order[1] == "v1.9":
        for name in ("v1.9", second.digest):
            refusal = team.refusal(name, "dev")
            assert refusal.reasons == {("older", None)}
        assert "has a lower version than v1.10" in refusal.stderr
        assert team.holds("dev") == first.digest
    team.promote(order[1], "dev", *(["--allow-older"] if order[1] == "v1.9" else []))
    assert team.holds("dev") == second.digest


def test_fault_30_a_slow_pipeline_of_an_earlier_commit_finishes_last(team):
    commit(team.root, day=2)
    newer = team.release("main-f00d", ["dev"])
    commit(team.root, day=1)
    team.push("main-beef")
    refusal = team.refusal("main-beef", "dev")
    assert refusal.reasons == {("older", None)}
    assert "is from an earlier commit than main-f00d" in refusal.stderr
    assert team.holds("dev") == newer.digest


def test_a_retired_key_keeps_its_history_and_signs_nothing_new(team):
    first = team.release("v1")
    team.release("v2")
    ready = team.push("v3")
    successor = team.add_key("next")
    team.configure(keys={"ci": {"retired": now().isoformat()}})
    assert team.refusal("v3", "dev").reasons == {("key-retired", None)}
    assert team.promote("v3", "dev", env=successor).json["digest"] == ready.digest
    assert {event["standing"] for event in team.history()} == {"trusted"}
    assert team.run("rollback", "--channel=stable", "--json", env=successor).json["digest"] == first.digest
    team.push("v4")
    assert team.refusal("v4", "dev", env=successor).reasons == {("key-retired", "files")}


def test_a_promotion_needs_a_trusted_key_of_its_own(team):
    team.push("v1")
    assert "IMAGEGATE_KEY is not set" in team.promote("v1", "dev", status=2, env={"IMAGEGATE_KEY": ""}).stderr
    assert team.refusal("v1", "dev", env=team.add_key("new", known=False)).reasons == {("key-unknown", None)}
    assert team.holds("dev") is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("promote --tag=v2 --to=dev", "its tags: v1"),
        ("promote --tag=v1 --to=stabel", "Did you mean 'stable'?"),
        ("promote --tag=v1", "--to is missing"),
        ("promote --to=dev", "either --tag or --digest"),
        ("promote --digest=abc --to=dev", "not a valid digest"),
        ("promote --tag=v1+cpu --to=dev", "not a valid tag"),
        ("promote --variant=nimi --tag=v1 --to=dev", "mini"),
        ("push --tag=stable", "only the gate moves"),
        ("release --tag=_gate.x", "where records are kept"),
        ("rollback --channel=stabel", "Did you mean 'stable'?"),
        ("status --channel=stabel", "Did you mean 'stable'?"),
        ("reject --tag=v1", "--reason is missing"),
        ("waive --tag=v1 --stage=anwser --reason=x --expires=1d", "Did you mean 'answer'?"),
        ("waive --tag=v1 --stage=answer --reason=x --expires=2020-01-01", "is not a time in the next"),
        ("waive --tag=v1 --stage=answer --reason=x --expires=999w", "is not a time in the next"),
    ],
)
def test_bad_input_is_status_2_and_says_what_is_wrong(team, arguments, words):
    team.client().put_manifest(put_image(team.client()), "v1")
    assert words in team.run(*arguments.split(), "--json", status=2).json["error"]


@pytest.mark.usefixtures("impatient")
def test_a_registry_that_has_died_is_status_5_and_no_verdict(tmp_path):
    with serve_registry(tmp_path / "registry") as served:
        team = Team(tmp_path, served.host)
        team.push("v1")
    for command in ("promote --tag=v1 --to=dev", "status", "history", "rollback --channel=dev", "release"):
        failure = team.run(*command.split(), "--json", status=5).json
        assert f"cannot reach the registry {served.host}" in failure["error"]
        assert "reasons" not in failure


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(
    "part", ["/tags/list", "/manifests/sha256-", "/blobs/sha256", "/blobs/uploads", "/manifests/dev"]
)
def test_a_registry_that_fails_midway_is_status_5_and_a_rerun_finishes(watched, proxy, part):
    image = watched.push("v1")
    proxy.respond = lambda request: Answer(500) if part in request.path else proxy.forward(request)
    assert "answered 500" in watched.promote("v1", "dev", status=5).stderr
    proxy.respond = proxy.forward
    assert watched.holds("dev") is None
    assert watched.promote("v1", "dev").json["digest"] == image.digest
