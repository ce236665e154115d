"""Releases on the registries that teams have, each played by a proxy in front of the real one."""

import pytest

from tests.support.products import PRODUCTS, Product
from tests.support.registries import Answer
from tests.support.releases import Team


def prune(team, keep):
    return team.run("prune", f"--keep={keep}", "--json").json["removed"]


@pytest.mark.parametrize("name", PRODUCTS)
def test_release_reject_rollback_and_prune(watched, proxy, name):
    product = Product(**PRODUCTS[name]).install(proxy)
    product.repositories.add(f"/v2/{watched.client().repository.path}")
    # A repository that does not exist yet.
    far = f"{watched.registry}/far"
    watched.configure({"stable": {"registry": far, "after": None}})
    first, second = (watched.release(tag, ["stable"]) for tag in ("v1", "v2"))
    watched.run("reject", "--tag=v2", "--reason=slow")
    watched.run("rollback", "--channel=stable")
    assert watched.holds("stable", far) == first.digest
    assert watched.status("stable")["state"] == "released"

    product.thaw()
    assert prune(watched, 0) == [second.digest]
    assert watched.holds("v2") is watched.holds("v2", far) is None
    product.thaw()
    assert [event["action"] for event in watched.history()] == ["rollback", "rejection", *["promotion"] * 2]
    watched.client().put_manifest(second)
    watched.push("v3", second)
    assert ("rejected", None) in watched.refusal("v3", "dev").reasons


@pytest.mark.parametrize("news", ["rejection", "rejection of its inputs", "withdrawal", "failure"])
def test_bad_news_is_heard_while_the_lists_are_frozen(watched, proxy, news):
    watched.release("v1", ["dev"])
    watched.change(1)
    image, rebuilt = watched.release("v2", ["dev"]), watched.push("v3")
    Product(caches_lists=True).install(proxy)
    for tag in ("v2", "v3"):
        watched.promote(tag, "dev", "--dry")
    if news == "withdrawal":
        watched.run("rollback", "--channel=dev")
    elif news == "failure":
        watched.attest(image, "answer", result="failed")
    else:
        watched.run("reject", "--tag=v2", "--reason=slow")
    assert not [tag for tag in watched.client().tags() if tag.startswith(("_gate.rej", "_gate.roll"))]
    tag, channel = ("v3", "dev") if news == "rejection of its inputs" else ("v2", "stable")
    assert watched.refusal(tag, channel).reasons
    assert watched.holds("stable") is None
    assert watched.holds("dev") != rebuilt.digest


def test_bad_news_outlives_an_image_that_is_deleted_with_its_referrers(watched, proxy):
    Product(deletes_referrers=True).install(proxy)
    image = watched.push("v1")
    watched.attest(image, "answer", result="failed")
    watched.delete(image.digest)
    watched.client().put_manifest(image)
    watched.push("v1", image)
    assert watched.refusal("v1", "stable").reasons >= {("failed", "answer")}


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("status", [429, 500, 503])
def test_an_outage_of_the_referrers_path_is_no_verdict(watched, proxy, status):
    watched.push("v1")
    proxy.respond = lambda request: (
        Answer(status) if "/referrers/" in request.path else proxy.forward(request)
    )
    assert f"answered {status}" in watched.promote("v1", "dev", status=5).stderr


def test_a_login_that_may_write_and_not_read_does_not_see_an_empty_channel(watched, proxy):
    far = f"{watched.registry}/far"
    watched.configure({"dev": {"registry": far}})
    newer = watched.release("v2", ["dev"])
    watched.push("v1")
    proxy.respond = lambda r: Answer(403) if "/far/" in r.path and not r.writes else proxy.forward(r)
    assert "docker login" in watched.promote("v1", "dev", status=5).stderr
    proxy.respond = proxy.forward
    assert watched.holds("dev", far) == newer.digest


def test_a_registry_that_cannot_delete_gets_a_remedy_and_loses_nothing(watched, proxy):
    image = watched.push("v1")
    proxy.respond = lambda request: Answer(405) if request.method == "DELETE" else proxy.forward(request)
    assert "prune --dry --json" in watched.run("prune", "--keep=0", status=5).stderr
    assert watched.promote("v1", "dev").json["digest"] == image.digest


def test_a_signed_only_project_gets_a_remedy(watched, proxy):
    watched.push("v1")
    Product(signed_only=True).install(proxy)
    assert "Release to a project without that rule" in watched.promote("v1", "dev", status=5).stderr


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        ({}, "it has the referrers API"),
        ({"no_referrers": 303}, "referrers are listed under tags"),
        ({"no_repository": 401}, "does not exist yet"),
        ({"signed_only": True}, "Release to a project without that rule"),
    ],
)
def test_doctor_says_what_it_found_and_writes_nothing(watched, proxy, behaviour, words):
    watched.push("v1")
    Product(**behaviour).install(proxy)
    proxy.seen.clear()
    checks = watched.run("doctor", "--json", status=None).json["checks"]
    assert words in next(check["detail"] + check["fix"] for check in checks if check["name"] == "registry")
    assert not any(request.writes for request in proxy.seen)


@pytest.fixture
def mini(tmp_path, proxy, engine, slim_base):
    """A team with an image that the engine builds and pushes."""
    team = Team(tmp_path, proxy.host, stages=("files",))
    team.env |= engine.cli_env
    team.write({"images/mini/image.yaml": f"base: {slim_base}\nstages: [{{name: files, check: files}}]\n"})
    (team.root / "pins/mini.yaml").unlink()
    team.run("pin")
    return team


def pulls(proxy, team, *arguments):
    """The requests that Docker Hub would count."""
    proxy.seen.clear()
    team.run(*arguments)
    return sum(request.method == "GET" and "/manifests/" in request.path for request in proxy.seen)


def test_a_first_release_with_a_real_engine(mini, proxy):
    Product(no_repository=403, no_referrers=406, oci_only=True).install(proxy)
    assert pulls(proxy, mini, "release", "--to=stable") <= 6
    assert pulls(proxy, mini, "status") <= 5
    assert mini.status("stable")["state"] == "released"

    # Only Docker's media types carry a health check.
    checked = 'FROM {{ base }}\n{{ additions }}\nHEALTHCHECK CMD ["python3", "-c", "pass"]\n'
    mini.write({"images/mini/Dockerfile.j2": checked})
    assert "docker2s2" in mini.run("push", "--tag=checked", "--allow-dirty", status=5).stderr
