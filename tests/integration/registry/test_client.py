import base64
import json
import os
import secrets
import time
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from imagegate.errors import BadInput, Unavailable
from imagegate.reference import Reference
from imagegate.registry import copying, credentials, transport
from imagegate.registry.client import Client
from imagegate.registry.manifests import LARGEST_MANIFEST, Corrupt, Manifest
from tests.support.registries import PASSWORD, USER, Answer, Proxy, Server, make_certificate, serve_registry
from tests.support.releases import put_image

pytestmark = pytest.mark.usefixtures("impatient")


def client_of(server, name=None):
    return Client(Reference(server.host, name or f"images/{secrets.token_hex(4)}"))


def again(client):
    """Another command's client of the same repository."""
    return Client(client.repository)


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """`helper(name, script)` installs a Docker credential helper."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(name, script):
        path = tmp_path / f"docker-credential-{name}"
        path.write_text(f"#!/bin/sh\nread -r server\n{script}\n")
        path.chmod(0o755)

    return install


def answering(secret, user=USER):
    return f"echo '{json.dumps({'Username': user, 'Secret': secret})}'"


def configure(docker_config, **settings):
    docker_config.mkdir(exist_ok=True)
    (docker_config / "config.json").write_text(json.dumps(settings))


def test_an_image_and_an_index_come_back_byte_for_byte(registry):
    client = client_of(registry)
    image = put_image(client)
    index = Manifest.index_of([image.descriptor])
    client.put_manifest(image, "one")
    client.put_manifest(index, "all")
    assert [client.manifest(tag).raw for tag in ("one", "all")] == [image.raw, index.raw]
    assert sorted(client.tags()) == ["all", "one"]
    assert client.manifest("absent") is None
    assert client_of(registry).tags() == []


def test_a_private_authority_and_a_password_are_both_needed(secure_registry, docker_config):
    with pytest.raises(
        Unavailable, match=r"(?s)no trusted TLS connection.*certs\.d/127\.0\.0\.1:\d+/ca\.crt"
    ):
        client_of(secure_registry).tags()
    secure_registry.trust(docker_config)
    with pytest.raises(Unavailable, match=r"(?s)answered 401.*docker login"):
        client_of(secure_registry).manifest("v1")
    secure_registry.log_in(docker_config, "not-the-password")
    with pytest.raises(Unavailable, match="answered 401") as refusal:
        client_of(secure_registry).manifest("v1")
    assert "not-the-password" not in str(refusal.value)
    secure_registry.log_in(docker_config)
    client = client_of(secure_registry)
    assert client.manifest(put_image(client).digest)


def test_a_file_that_is_no_certificate_is_named(secure_registry, docker_config):
    secure_registry.trust(docker_config)
    (docker_config / "certs.d" / secure_registry.host / "ca.crt").write_text("<html>")
    with pytest.raises(BadInput, match=r"ca\.crt cannot be used as a certificate"):
        client_of(secure_registry).tags()


def test_a_helpers_login_opens_a_real_registry(secure_registry, docker_config, helper):
    helper("vault", f'[ "$server" = {secure_registry.host} ] && {answering(PASSWORD)}')
    secure_registry.trust(docker_config)
    configure(docker_config, credHelpers={secure_registry.host: "vault", "other.example": "broken"})
    client_of(secure_registry).ping()


def test_logins_come_from_the_hosts_helper_then_the_store_then_the_file(docker_config, helper, capsys):
    helper("own", answering("from its helper"))
    helper("store", answering("from the store"))
    helper("empty", "echo credentials not found in native keychain; exit 1")
    helper("broken", "echo a-secret-on-the-way; exit 3")
    auths = {"https://one.example/v1/": {"username": USER, "password": "from the file"}}

    def found(**settings):
        configure(docker_config, auths=auths, **settings)
        return credentials.find("one.example").password

    assert found(credsStore="store", credHelpers={"one.example": "own"}) == "from its helper"
    assert found(credsStore="store", credHelpers={"two.example": "broken"}) == "from the store"
    assert found(credsStore="empty") == "from the file"
    assert capsys.readouterr().err == ""
    assert found(credsStore="broken") == found(credsStore="absent") == "from the file"
    warnings = capsys.readouterr().err
    assert "docker-credential-broken failed" in warnings
    assert "a-secret" not in warnings
    assert credentials.find("two.example") is None


def test_docker_hubs_login_lies_under_a_key_of_its_own(docker_config, helper):
    helper("store", f'[ "$server" = https://index.docker.io/v1/ ] && {answering("refresh", "<token>")}')
    configure(docker_config, credsStore="store")
    assert credentials.engine_auth("docker.io") == {
        "serveraddress": "https://index.docker.io/v1/",
        "identitytoken": "refresh",
    }


class TokenService:
    """Issues the signed tokens that the real registry checks."""

    def __init__(self, folder):
        self.key, certificate = make_certificate(folder)
        self.chain = [base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()]
        self.expires_in, self.grants, self.issued = 300, {"pull", "push"}, 0
        # How many of the next tokens have run out by the time that the registry sees them.
        self.spent = 0

    def __call__(self, request):
        asked = parse_qs(request.body.decode() or urlsplit(request.path).query)
        has_password = request.headers.get("Authorization") == credentials.Credentials(USER, PASSWORD).basic
        if not has_password and asked.get("refresh_token") != ["refresh"]:
            return Answer(401)
        scopes = [scope.split(":") for scope in " ".join(asked["scope"]).split()]
        access = [{"type": t, "name": n, "actions": [*self.grants & {*a.split(",")}]} for t, n, a in scopes]
        ends = int(time.time()) + (-3600 if self.spent > 0 else 3600)
        self.issued, self.spent = self.issued + 1, self.spent - 1
        claims = {"iss": "tests", "aud": asked["service"][0], "exp": ends, "access": access}
        return Answer(
            200, body=json.dumps({"token": self._signed(claims), "expires_in": self.expires_in}).encode()
        )

    def _signed(self, claims):
        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        text = b".".join(
            encoded(json.dumps(p).encode()) for p in ({"alg": "ES256", "x5c": self.chain}, claims)
        )
        numbers = utils.decode_dss_signature(self.key.sign(text, ec.ECDSA(hashes.SHA256())))
        return (text + b"." + encoded(b"".join(number.to_bytes(32, "big") for number in numbers))).decode()


@pytest.fixture
def bearer(tmp_path, docker_config):
    tokens = TokenService(tmp_path)
    with Server(tokens) as service:
        settings = {"realm": f"http://{service.host}/token", "service": "registry", "issuer": "tests"}
        auth = {"token": {**settings, "rootcertbundle": str(tmp_path / "ca.crt")}}
        with serve_registry(tmp_path / "registry", auth=auth) as served:
            served.log_in(docker_config)
            yield served, tokens


def test_a_bearer_token_is_kept_until_it_ends_and_then_renewed(bearer):
    served, tokens = bearer
    client = client_of(served)
    image = put_image(client)
    assert tokens.issued == 1

    # The client believes this token good for minutes, and the registry does not.
    tokens.issued, tokens.spent, reader = 0, 1, again(client)
    with pytest.raises(Unavailable, match="answered 401"):
        reader.manifest(image.digest)
    assert reader.manifest(image.digest)
    assert tokens.issued == 2

    tokens.issued, tokens.expires_in = 0, 0
    reader = again(client)
    assert all(reader.manifest(image.digest) for _ in range(3))
    assert tokens.issued == 3


def test_a_token_that_grants_less_than_was_asked_is_a_clear_refusal(bearer):
    served, tokens = bearer
    tokens.grants = {"pull"}
    assert client_of(served).manifest("v1") is None
    with pytest.raises(Unavailable, match=r"(?s)POST .* answered 401.*a user who may do this"):
        put_image(client_of(served))
    assert tokens.issued <= 3


def test_an_identity_token_logs_in_and_a_mount_asks_for_both_repositories(bearer, docker_config, monkeypatch):
    served, _ = bearer
    configure(docker_config, auths={served.host: {"identitytoken": "refresh"}})
    source, destination = client_of(served), client_of(served)
    image = put_image(source)
    monkeypatch.setattr(source, "stream", lambda blob: pytest.fail("the blob was not mounted"))
    copying.copy(source, destination, image, "v1")
    assert destination.resolve("v1") == image.digest


@contextmanager
def redirecting_blobs(tmp_path, docker_config):
    """A registry with a password, whose blobs come from a storage service at another origin."""
    with (
        serve_registry(tmp_path / "registry", password=True) as served,
        Proxy(served) as front,
        Server(lambda r: Answer(200, body=served.blob_file(r.path[1:72]).read_bytes())) as storage,
    ):

        def respond(request):
            answer, digest = front.forward(request), request.path.partition("/blobs/")[2]
            moved = Answer(307, {"Location": f"http://{storage.host}/{digest}?signature=hush"})
            return moved if request.method == "GET" and digest and answer.status == 200 else answer

        front.respond = respond
        replace(served, host=front.host).log_in(docker_config)
        yield front, storage


def test_a_redirect_is_followed_and_the_login_stays_behind(tmp_path, docker_config):
    with redirecting_blobs(tmp_path, docker_config) as (front, storage):
        client = client_of(front)
        config = put_image(client).content.config
        assert json.loads(client.document(config))["os"] == "linux"
        assert "Authorization" in front.seen[-1].headers
        storage.respond = lambda _: Answer(401, {"WWW-Authenticate": 'Basic realm="storage"'})
        with pytest.raises(Unavailable, match="answered 401") as refusal:
            again(client).document(config)
        assert "hush" not in str(refusal.value)
        assert [request.headers.get("Authorization") for request in storage.seen] == [None, None]


def test_redirects_in_a_circle_end(proxy):
    proxy.respond = lambda request: Answer(302, {"Location": request.path})
    with pytest.raises(Unavailable, match="redirects in a circle"):
        client_of(proxy).tags()


def test_every_page_of_a_list_is_read_and_a_lost_page_is_not_its_end(proxy):
    def page(tags, following=None):
        link = {"Link": f'</v2/paged/tags/list?last={following}>; rel="next"'} if following else {}
        return Answer(200, link, json.dumps({"tags": tags}).encode())

    pages = {"": page(["a", "b"], "b"), "b": page(["c"], "c"), "c": page(None)}
    proxy.respond = lambda request: pages[request.path.partition("last=")[2]]
    assert client_of(proxy, "paged").tags() == ["a", "b", "c"]
    pages["c"] = Answer(404)
    with pytest.raises(Unavailable, match="answered 404"):
        client_of(proxy, "paged").tags()
    pages["c"] = page([], "b")
    with pytest.raises(Corrupt, match="do not end"):
        client_of(proxy, "paged").tags()


@pytest.mark.parametrize(
    "trouble", [Answer(503), Answer(400, body=b"BLOB_UNKNOWN"), None, Answer(200, body=b"{}" * 9, cut_at=3)]
)
def test_passing_trouble_is_retried_a_bounded_number_of_times(proxy, trouble):
    client = client_of(proxy)
    image = put_image(client)
    proxy.seen.clear()
    proxy.respond = lambda request: (
        trouble if len(proxy.seen) < transport.ATTEMPTS else proxy.forward(request)
    )
    assert client.fetch_manifest(image.digest).raw == image.raw
    proxy.seen.clear()
    proxy.respond = lambda _: trouble
    with pytest.raises(Unavailable):
        client.fetch_manifest(image.digest)
    assert len(proxy.seen) == transport.ATTEMPTS


def test_retry_after_is_honoured_within_a_limit(proxy, monkeypatch):
    pauses, answers = [], iter([Answer(429, {"Retry-After": "7"}), Answer(429, {"Retry-After": "3600"})])
    monkeypatch.setattr(transport.time, "sleep", pauses.append)
    proxy.respond = lambda _: next(answers)
    with pytest.raises(Unavailable, match="answered 429"):
        client_of(proxy).tags()
    assert pauses == [7]


@pytest.mark.parametrize("status", [400, 401, 403, 500])
def test_only_a_404_means_absent(proxy, status):
    proxy.respond = lambda request: proxy.forward(request) if request.path == "/v2/" else Answer(status)
    for ask in (lambda c: c.manifest("v1"), lambda c: c.tags(), lambda c: c.has_blob("sha256:" + "0" * 64)):
        with pytest.raises(Unavailable, match=f"answered {status}"):
            ask(client_of(proxy))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"<html>Please sign in</html>", "is not a manifest"),
        (b'{"schemaVersion": 1}', "schema version 2"),
        (b" " * (LARGEST_MANIFEST + 1), "larger than the limit"),
    ],
    ids=["a page", "schema 1", "too large"],
)
def test_what_is_no_manifest_is_said_to_be_none(proxy, body, words):
    proxy.respond = lambda _: Answer(200, body=body)
    with pytest.raises(Corrupt, match=words):
        client_of(proxy).manifest("v1")


def test_bytes_that_do_not_have_their_digest_are_neither_read_nor_copied(registry, proxy):
    source, destination = client_of(proxy), client_of(registry)
    image, other = put_image(source), put_image(source)
    layer = registry.blob_file(image.layers[0].digest)
    layer.write_bytes(layer.read_bytes()[::-1])
    with pytest.raises(Corrupt, match="came with other content"):
        copying.copy(source, destination, image, "v1")
    assert destination.manifest("v1") is None
    proxy.respond = lambda _: Answer(200, body=other.raw)
    for read in (lambda: source.manifest(image.digest), lambda: source.document(image.content.config)):
        with pytest.raises(Corrupt, match="came with the digest"):
            read()


def test_a_copy_that_breaks_off_starts_that_blob_again(registry, proxy):
    source, destination = client_of(proxy), client_of(registry)
    image, cuts = put_image(source, payload=os.urandom(600_000)), [300_000]

    def respond(request):
        is_layer = request.method == "GET" and image.layers[0].digest in request.path
        return replace(proxy.forward(request), cut_at=cuts.pop() if is_layer and cuts else None)

    proxy.respond = respond
    copying.copy(source, destination, image, "v1")
    assert not cuts
    assert destination.resolve("v1") == image.digest


def test_a_mount_that_is_declined_becomes_an_upload(proxy):
    source, destination = client_of(proxy), client_of(proxy)
    image = put_image(source)
    proxy.respond = lambda request: proxy.forward(replace(request, path=request.path.partition("?mount")[0]))
    copying.copy(source, destination, image, "v1")
    assert b"".join(destination.stream(image.layers[0])) == b"".join(source.stream(image.layers[0]))
