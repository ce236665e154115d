"""A release carried in an archive from one real registry to another."""

import io
import json
import random
import shutil
import subprocess
import tarfile
import tracemalloc

import msgspec
import pytest

from imagegate.attest import bundle
from imagegate.attest.keys import Signer
from imagegate.channels.handoff import layout
from imagegate.channels.handoff.contents import PREDICATE_TYPE
from imagegate.config.reading import text
from imagegate.registry.manifests import Descriptor, Manifest
from tests.support import cosign, tools
from tests.support.registries import Answer, Proxy, serve_registry
from tests.support.releases import STAGES, Team, put_image


@pytest.fixture(scope="module")
def site_registry(tmp_path_factory):
    with serve_registry(tmp_path_factory.mktemp("site")) as served:
        yield served


def site_of(team, host):
    """A copy of the release repository, with a registry and a key of its own."""
    site = Team(team.folder / "site", host)
    shutil.copytree(team.root / "pins", site.root / "pins", dirs_exist_ok=True)
    site.env |= site.add_key("site")
    return site


@pytest.fixture
def site(team, site_registry):
    return site_of(team, site_registry.host)


def export(team, tag, *flags):
    path = team.folder / f"{tag}.tar"
    team.run("export", f"--tag={tag}", f"--out={path}", *flags)
    return path


def refusal(site, path):
    return site.run("import", path, "--json", status=4).reasons


def files_of(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def repacked(path, files, *more):
    with tarfile.open(changed := path.with_name("changed.tar"), "w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for member in more:
            archive.addfile(member)
    return changed


def blob_name(digest):
    return f"blobs/{digest.replace(':', '/')}"


@pytest.mark.parametrize("kind", ["image", "index"])
def test_an_imported_release_is_promoted_with_no_stage_run_again_and_cosign_verifies_it(team, site, kind):
    images = [put_image(team.client(), team.labels(), machine) for machine in ("amd64", "arm64")]
    team.client().put_manifest(index := Manifest.index_of(image.descriptor for image in images))
    image = team.push("v1", index if kind == "index" else images[0])
    for each in images if kind == "index" else ():
        team.attest(index, *STAGES, image=each.digest)
    team.promote("v1", "dev")
    path = export(team, "dev")
    site.run("import", path, "--dry")
    assert site.client().tags() == []
    imported = site.run("import", path, "--json", env={"IMAGEGATE_KEY": ""}).json
    assert (imported["digest"], imported["tag"], imported["changed"]) == (image.digest, "v1", True)
    assert site.client().manifest("v1").raw == image.raw
    assert (site.holds("dev"), site.status("stable")["state"], site.history()) == (None, "empty", [])
    assert site.run("import", path, "--json").json["changed"] is False
    for channel in ("dev", "stable"):
        site.promote("v1", channel)
    assert site.run("resolve", "--channel=stable").stdout == f"{site.registry}/mini@{image.digest}\n"
    accepted = cosign.verified(f"{site.registry}/mini:stable", team.root / "pins/keys/ci.pub")
    assert {evidence["stage"] for evidence in accepted} == set(STAGES)


def test_crane_and_skopeo_read_the_archive(team, site, tmp_path):
    image, path = team.push("v1"), export(team, "v1")
    flags = ["--insecure-policy", "copy", "--preserve-digests", "--dest-tls-verify=false"]
    target = f"docker://{site.registry}/mini:skopeo"
    subprocess.run([tools.program("skopeo"), *flags, f"oci-archive:{path}:v1", target], check=True)
    (tmp_path / "layout").mkdir()
    subprocess.run(["tar", "-xf", path, "-C", tmp_path / "layout"], check=True)
    subprocess.run(
        [tools.program("crane"), "push", tmp_path / "layout", f"{site.registry}/mini:crane"], check=True
    )
    assert site.holds("skopeo") == site.holds("crane") == image.digest
    subprocess.run(["tar", "-cf", path, "-C", tmp_path / "layout", "."], check=True)
    assert site.run("import", path, "--json").json["digest"] == image.digest


def test_a_second_export_leaves_out_the_layers_that_the_site_has(team, site):
    first = team.push("v1")
    own = put_image(team.client(), team.labels())
    second = Manifest.of(msgspec.structs.replace(own.content, layers=(*first.layers, *own.layers)))
    team.client().put_manifest(second)
    team.push("v2", second)
    path = export(team, "v2", "--since=v1")
    assert [blob_name(layer.digest) in files_of(path) for layer in second.layers] == [False, True]
    assert refusal(site, path) == {("layers-missing", None)}
    assert site.client().tags() == []
    site.run("import", export(team, "v1"))
    site.run("import", path)
    assert site.holds("v2") == second.digest


def test_bad_news_of_this_release_and_of_earlier_ones_travels(team, site):
    team.push("v1")
    failing, slow = team.push("v2"), team.push("v3")
    for tag in ("v1", "v2", "v3"):
        site.run("import", export(team, tag))
    site.promote("v1", "dev")
    team.push("never-sent")
    team.run("reject", "--tag=v1", "--reason=leaks memory")
    team.record(failing, "answer", result="failed")
    team.record(slow, "files", result="failed", conclusive=False)
    team.promote("v3", "dev", "--reinstate", status=4)
    team.attest(slow, "files")
    export(team, "v2")
    site.run("import", export(team, "never-sent"))
    assert site.run("resolve", "--channel=dev", "--json", status=4).reasons == {("rejected", None)}
    assert site.refusal("v2", "dev", "--reinstate").reasons == {("failed", "answer")}
    assert site.refusal("never-sent", "dev").reasons == {("rejected", None)}
    site.promote("v3", "dev", "--reinstate")


def test_a_rejection_waits_at_the_site_for_an_older_archive_of_its_image(team, site):
    team.push("v1")
    before = export(team, "v1")
    team.run("reject", "--tag=v1", "--reason=leaks memory")
    team.push("v2")
    site.run("import", export(team, "v2"))
    site.run("import", before)
    assert site.refusal("v1", "dev").reasons == {("rejected", None)}


def test_it_replaces_an_archive_and_no_other_file(team):
    team.release("v1")
    policy = (team.root / "imagegate.yaml").read_bytes()
    assert "is no archive" in team.run("export", "--tag=v1", "--out=imagegate.yaml", status=2).stderr
    assert (team.root / "imagegate.yaml").read_bytes() == policy
    for _ in range(2):
        team.run("export", "--tag=v1", "--out=release")


def test_a_release_that_was_rolled_back_leaves_only_with_a_rejection(team, site):
    team.release("v1")
    team.release("v2")
    team.run("rollback", "--channel=stable")
    assert team.run("export", "--tag=v2", "--out=v2.tar", "--json", status=4).reasons == {("withdrawn", None)}
    assert not list(team.root.glob("*v2.tar*"))
    team.run("reject", "--tag=v2", "--reason=leaks memory")
    assert "rejected" in site.run("import", export(team, "v2")).stderr
    assert site.refusal("v2", "dev").reasons == {("rejected", None)}


def test_an_archive_that_is_altered_or_cut_short_is_refused_and_leaves_no_tag(team, site):
    image, path, seeded = team.push("v1"), export(team, "v1"), random.Random(1)
    data, files, changed = path.read_bytes(), files_of(path), path.with_name("changed.tar")
    for length in (0, 512, 1024, len(data) - 1, len(data) - 1024, *seeded.sample(range(len(data)), 10)):
        changed.write_bytes(data[:length])
        assert refusal(site, changed) == {("archive-damaged", None)}, length
    for at in seeded.sample(range(len(data)), 40):
        changed.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        assert refusal(site, changed) == {("archive-damaged", None)}, at
    link, twice = tarfile.TarInfo(blob_name("sha256:" + "0" * 64)), tarfile.TarInfo("index.json")
    link.type, link.linkname = tarfile.SYMTYPE, "../v1.tar"
    for contents, *more in [
        *([{name: data for name, data in files.items() if name != gone}] for gone in files),
        [{**files, "index.json": files["index.json"].replace(b'"v1"', b'"stable"')}],
        [{**files, "../outside": b""}],
        [{**files, "x" * (2 << 20): b""}],
        [files, link],
        [files, twice],
    ]:
        assert refusal(site, repacked(path, contents, *more)) == {("archive-damaged", None)}
    assert site.client().tags() == []
    assert not site.client().has_blob(image.layers[0].digest)


def test_nobody_without_a_trusted_key_can_take_a_rejection_out(team, site):
    image = team.push("v1")
    team.run("reject", "--tag=v1", "--reason=leaks memory")
    path, stranger = export(team, "v1"), Signer.generate()
    files = files_of(path)
    (digest,) = json.loads(files["index.json"])["annotations"].values()
    contents = json.loads(bundle.open_bundle(files[blob_name(digest)]).predicate)
    contents["records"] = [record for record in contents["records"] if record["kind"] != "rejection"]
    sealed = bundle.seal("mini", image.digest, PREDICATE_TYPE, contents, stranger)
    posing = sealed.replace(stranger.id.encode(), team.keys["ci"].id.encode())
    for data, code in [(sealed, "key-unknown"), (posing, "record-altered")]:
        digest = Descriptor.of("", data).digest
        forged = {**files, blob_name(digest): data, "index.json": layout.index_of(image, "v1", digest)}
        assert refusal(site, repacked(path, forged)) == {(code, None)}
    assert site.client().tags() == []


def test_a_key_that_the_site_lacks_or_a_tag_that_it_has_given_away_stops_the_import(team, site):
    team.add_key("gpu")
    team.attest(team.push("v1"), "answer", key="gpu", result="failed")
    path = export(team, "v1")
    assert refusal(site, path) == {("key-unknown", None)}
    shutil.copy(team.root / "pins/keys/gpu.pub", site.root / "pins/keys")
    site.client().put_manifest(put_image(site.client()), "v1")
    assert refusal(site, path) == {("tag-taken", None)}
    assert site.client().tags() == ["v1"]


@pytest.mark.usefixtures("impatient")
def test_an_import_that_broke_off_leaves_no_version_tag_and_is_finished_by_the_next(team, site_registry):
    image = team.push("v1")
    team.attest(image, "answer", result="failed")
    path = export(team, "v1")
    with Proxy(site_registry) as proxy:
        site = site_of(team, proxy.host)
        for part in ("_gate.kept.", "_gate.build.", "/manifests/v1"):
            proxy.respond = lambda r, part=part: (
                Answer(500) if r.method == "PUT" and part in r.path else proxy.forward(r)
            )
            site.run("import", path, status=5)
            assert site.holds("v1") is None
            assert ("failed", "answer") in site.refusal(image.digest, "dev").reasons
        proxy.respond = proxy.forward
        site.run("import", path)
        assert site.refusal("v1", "dev").reasons == {("failed", "answer")}


def test_a_layer_never_lies_in_memory(team, site, monkeypatch):
    # Reading the pins reserves this much and touches none of it, which tracemalloc would count.
    monkeypatch.setattr(text, "LARGEST_PINS", 1 << 20)
    team.push("small")
    site.run("import", export(team, "small"))
    team.push("v1", put_image(team.client(), team.labels(), payload=random.Random(1).randbytes(32 << 20)))
    tracemalloc.start()
    try:
        site.run("import", export(team, "v1"))
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
