"""What the first release of imagegate left in a registry must stay readable. Never rewrite these fixtures."""

import json
import shutil

import pytest

from imagegate.attest import reading
from imagegate.attest.keys import read_keyring
from imagegate.registry.manifests import Manifest
from imagegate.verify.definition import definitions
from tests.support.releases import Team
from tests.support.workspace import PROJECT

FIXTURES = PROJECT / "tests" / "formats" / "registry"


@pytest.fixture
def heir(team):
    """A team whose registry holds the fixture: three releases in `dev`, of which the last was rolled back."""
    stored, client = json.loads((FIXTURES / "format-1.json").read_text()), team.client()
    for digest, text in stored["blobs"].items():
        client.put_blob(digest, text.encode("latin-1"))
    manifests = {tag: Manifest.parse(text.encode(), tag) for tag, text in stored["tags"].items()}
    for tag in sorted(manifests, key=lambda tag: bool(manifests[tag].children)):
        client.put_manifest(manifests[tag], tag)
    shutil.copy(FIXTURES / "first.pub", team.root / "pins" / "keys")
    return team


def test_records_of_format_1_are_read_trusted_and_acted_on(heir):
    records = reading.read_records([heir.store()], heir.holds("v1"), read_keyring(FIXTURES, {}))
    evidence = {signed.value.stage: signed.value for signed in records.evidence if signed.trusted}
    assert evidence["files"].base.packages == {"pypi/demo": "1.0"}
    assert [str(found) for found in evidence["answer"].measurements] == ["error = 0.3 (at most 0.0001)"]
    assert [(build.value.tag, build.value.commit.dirty) for build in records.builds] == [("v1", False)]

    assert [(e["action"], e["tag"], e["reason"], e["standing"]) for e in heir.history()] == [
        ("rejection", None, "leaks memory", "trusted"),
        ("rollback", "v2", "latency doubled", "trusted"),
        ("promotion", "v3", "", "trusted"),
        ("promotion", "v2", "", "trusted"),
        ("promotion", "v1", "", "trusted"),
        ("waiver", None, "known, and harmless", "trusted"),
    ]
    assert (heir.status("dev")["state"], heir.status("dev")["tag"]) == ("released", "v2")
    assert heir.refusal("v3", "dev").reasons == {("rejected", None), ("withdrawn", None)}
    assert heir.run("rollback", "--channel=dev", f"--digest={heir.holds('v1')}", "--json").json["tag"] == "v1"


def test_only_an_image_of_the_first_release_is_promoted_on_the_checks_as_they_were_then(heir):
    assert heir.promote("v2", "stable").json["digest"] == heir.holds("v2")
    image = heir.push("v4", verified=False)
    heir.attest(image, "files", definition=definitions(heir.target(), 1)["files"])
    assert heir.refusal("v4", "dev").reasons == {("stale", "files")}


def test_a_failure_by_a_newer_version_of_a_check_bars_a_rollback_to_a_promotion_of_the_first_release(heir):
    heir.attest(heir.client().manifest("v1"), "files", result="failed")
    refusal = heir.run("rollback", "--channel=dev", f"--digest={heir.holds('v1')}", "--json", status=4)
    assert refusal.reasons == {("failed", "files")}


def test_a_release_of_the_first_format_is_resolved_and_carried_to_another_site(heir, registry, tmp_path):
    assert heir.run("resolve", "--channel=dev", "--json").json["digest"] == heir.holds("v2")
    site = Team(tmp_path / "site", registry.host)
    shutil.copy(heir.root / "pins/keys/ci.pub", site.root / "pins/keys/home.pub")
    shutil.copy(FIXTURES / "first.pub", site.root / "pins/keys")
    for tag in ("v2", "v3"):
        heir.run("export", f"--tag={tag}", f"--out={tmp_path / 'release.tar'}")
        site.run("import", tmp_path / "release.tar")
    assert site.refusal("v3", "dev").reasons == {("rejected", None)}
    assert site.promote("v2", "dev").json["digest"] == heir.holds("v2")
