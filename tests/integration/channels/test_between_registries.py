"""A channel that lives in another repository or registry."""

import json

import pytest

from imagegate.attest import reading
from imagegate.attest.keys import read_keyring
from imagegate.registry.manifests import OCI_MANIFEST, Descriptor, Manifest, ManifestContent
from tests.support import cosign
from tests.support.registries import Answer
from tests.support.releases import STAGES, put_image


@pytest.fixture
def far(team, secure_registry, docker_config):
    """The registry of the channel `stable`."""
    secure_registry.trust(docker_config)
    secure_registry.log_in(docker_config)
    registry = f"{secure_registry.host}/{team.registry.partition('/')[2]}"
    team.configure({"stable": {"registry": registry}})
    return registry


def passes_at(team, registry, digest):
    records = reading.read_records([team.store(registry)], digest, read_keyring(team.root / "pins/keys", {}))
    return {e.value.stage for e in records.evidence if e.trusted and e.value.result == "passed"}


@pytest.mark.parametrize("kind", ["image", "index"])
def test_fault_23_twin_promotion_keeps_the_digest_and_carries_the_evidence(team, far, kind):
    images = [put_image(team.client(), team.labels(), machine) for machine in ("amd64", "arm64")]
    attestation = put_image(team.client(), architecture="unknown")
    index = Manifest.index_of(image.descriptor for image in (*images, attestation))
    team.client().put_manifest(index)
    released = team.push("v1", index if kind == "index" else images[0])
    for image in images if kind == "index" else ():
        team.attest(released, *STAGES, image=image.digest)
    team.promote("v1", "dev")
    assert team.promote("v1", "stable").json["reference"] == f"{far}/mini:stable"
    there = team.client(far)
    assert there.manifest("stable").raw == there.manifest("v1").raw == released.raw
    assert all(there.has_blob(blob.digest) for blob in images[kind == "index"].blobs)
    assert passes_at(team, far, released.digest) == set(STAGES)
    assert team.promote("v1", "stable").json["changed"] is False


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("fault", ["digest", "evidence", "silence"])
def test_fault_23_promotion_changes_the_digest_or_leaves_the_evidence_behind(team, proxy, fault):
    far = f"{proxy.host}/{team.registry.partition('/')[2]}/far"
    team.configure({"stable": {"registry": far}})
    image = team.release("v1", ["dev"])

    def respond(request):
        if fault == "digest" and request.body == image.raw:
            request.body = json.dumps(json.loads(request.body)).encode()
            request.headers.pop("Content-Length")
            request.path = request.path.rpartition("/")[0] + "/rewritten"
        elif fault != "digest" and request.method == "PUT" and "_gate.evidence" in request.path:
            return Answer(415 if fault == "evidence" else 201)
        return proxy.forward(request)

    proxy.respond = respond
    words = {"digest": "rewrote the manifest", "evidence": "answered 415", "silence": "did not keep"}
    assert words[fault] in team.promote("v1", "stable", status=5).stderr
    assert team.holds("stable", far) is None
    proxy.respond = proxy.forward
    assert team.promote("v1", "stable").json["digest"] == team.holds("stable", far) == image.digest


def test_fault_23_evidence_that_lies_with_the_channel_before_is_carried_too(team, far):
    staging = f"{team.registry}/staging"
    team.configure({"dev": {"registry": staging}, "stable": {"registry": far}})
    image = team.push("v1", verified=False)
    team.attest(image, "files")
    team.promote("v1", "dev")
    team.attest(image, "answer", registry=staging)
    team.promote("v1", "stable")
    assert passes_at(team, far, image.digest) == set(STAGES)


def test_within_one_registry_blobs_are_mounted_and_no_layer_moves(watched, proxy):
    watched.configure({"stable": {"registry": f"{watched.registry}/production"}})
    image = watched.release("v1")
    layer = image.layers[0].digest.removeprefix("sha256:")
    about_it = [r for r in proxy.seen if layer in r.path and r.method != "HEAD"]
    assert [(r.method, "/production/" in r.path) for r in about_it] == [("PUT", False), ("POST", True)]
    assert watched.client(f"{watched.registry}/production").has_blob(image.layers[0].digest)


def test_what_other_tools_attached_is_carried_along(team, far):
    image, client = team.release("v1", ["dev"]), team.client()
    empty = Descriptor.of("application/vnd.oci.empty.v1+json", b"{}")
    content = ManifestContent(
        schema_version=2,
        media_type=OCI_MANIFEST,
        artifact_type="application/vnd.example.scan",
        config=empty,
        layers=(empty,),
        subject=image.descriptor,
    )
    scan = Manifest.of(content)
    client.put_manifest(scan)
    team.store().file(image.digest, {}, [scan.as_referrer])
    team.promote("v1", "stable")
    assert scan.digest in [entry.name for entry in team.store(far).about(image.digest)]


def test_a_failure_during_the_copy_still_stops_the_promotion(team, proxy):
    far = f"{proxy.host}/{team.registry.partition('/')[2]}/far"
    team.configure({"stable": {"registry": far}})
    image = team.release("v1", ["dev"])

    def respond(request):
        if request.body == image.raw:
            team.attest(image, "answer", result="failed")
        return proxy.forward(request)

    proxy.respond = respond
    assert team.refusal("v1", "stable").reasons == {("failed", "answer")}
    assert team.holds("stable", far) is None


@pytest.mark.usefixtures("impatient")
def test_a_channel_rolls_back_and_heeds_rejections_while_home_is_down(watched, proxy, registry):
    far = f"{registry.host}/{watched.registry.partition('/')[2]}/far"
    watched.configure({"stable": {"registry": far}})
    first, _, _ = (watched.release(tag) for tag in ("v1", "v2", "v3"))
    watched.run("reject", "--tag=v2", "--reason=leaks memory")
    proxy.respond = lambda _: Answer(503)
    assert watched.run("rollback", "--channel=stable", "--json", status=4).reasons == {("rejected", None)}
    watched.run("rollback", "--channel=stable", f"--digest={first.digest}")
    assert watched.holds("stable", far) == first.digest


def with_referrers_api(proxy):
    """Debian's registry has none, so the proxy keeps the lists, and serves them an entry a page."""
    lists = {}

    def respond(request):
        path, _, page = request.path.partition("?page=")
        if "/referrers/" in path:
            listed, number = [*lists.get(path, {}).values()], int(page or 0)
            # cosign reads the first page alone.
            size = 1 if request.headers["User-Agent"].startswith("imagegate") else len(listed)
            link = {"Link": f'<{path}?page={number + 1}>; rel="next"'} if listed[number + size :] else {}
            index = Manifest.index_of(listed[number : number + size])
            return Answer(200, {"Content-Type": index.media_type, **link}, index.raw)
        if request.method == "PUT" and b'"subject"' in request.body and "/manifests/" in path:
            manifest = Manifest.parse(request.body, path)
            subject = f"{path.partition('/manifests/')[0]}/referrers/{manifest.content.subject.digest}"
            lists.setdefault(subject, {})[manifest.digest] = manifest.as_referrer
        return proxy.forward(request)

    proxy.respond = respond


def test_a_registry_with_the_referrers_api_gets_no_index_and_cosign_finds_the_evidence(team, proxy):
    with_referrers_api(proxy)
    far = f"{proxy.host}/{team.registry.partition('/')[2]}/far"
    team.configure({"stable": {"registry": far}})
    image = team.release("v1")
    assert image.digest.replace(":", "-") not in team.client(far).tags()
    assert len(team.client(far).referrers(image.digest)) == len([*STAGES, "build", "promotion"])
    accepted = cosign.verified(f"{far}/mini:stable", team.root / "pins/keys/ci.pub")
    assert {evidence["stage"] for evidence in accepted} == set(STAGES)
