"""Secrets are known by their content, in files and in logs."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
import textwrap
import zipfile
from urllib.parse import quote

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given, settings
from hypothesis import strategies as st

from imagegate.host import secret_values
from imagegate.host.mask import Mask
from imagegate.verify.contents import scanning
from imagegate.verify.contents.sizes import Addition, Tally
from tests.support import made_up
from tests.support.made_up import GITHUB, HUGGING_FACE, PASSWORD, VALUE, encoded

KEY = made_up.private_key().decode()
SITE = "/opt/venv/lib/python3.12/site-packages"
SECRETS = {"hub": "HUB"}


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEGATE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("IMAGEGATE_KEY", "")
    monkeypatch.setenv("HUB", VALUE)


def as_bytes(content):
    return content if isinstance(content, bytes) else content.encode()


def leaks(files):
    scanner = scanning.Scanner(secret_values.fingerprints(SECRETS))
    for path, content in files.items():
        scanner.read(path, len(content), io.BytesIO(as_bytes(content)))
    return {find.what for find in scanner.result().finds if not find.is_sample}


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(files, mode="w"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    return data.getvalue()


def installed(files):
    def line(name, content):
        digest = base64.urlsafe_b64encode(hashlib.sha256(content.encode()).digest()).decode().rstrip("=")
        return f"{name},sha256={digest},{len(content)}\n"

    record = "".join(line(*file) for file in files.items())
    return {f"{SITE}/{name}": text for name, text in {**files, "web-1.dist-info/RECORD": record}.items()}


CREDENTIALS = [
    ("/src/.git/config", f"[remote]\n\turl = https://ci:{PASSWORD}@git.example.com/a", "a password in a URL"),
    ("/src/.git/config", f"\turl = https://{made_up.letters(30)}1@git.example.com/a", "a token in a URL"),
    (
        "/src/.git/config",
        f"\textraheader = AUTHORIZATION: basic {encoded('x:y1')}",
        "an Authorization header",
    ),
    ("/root/.netrc", "machine example.com\r\n  password secret\r\n  login ci\r\n", "a netrc password"),
    ("/root/.netrc", f"default login ci password {PASSWORD}".encode("utf-16"), "a netrc password"),
    ("/opt/login", f"machine example.com login ci password {PASSWORD}", "a netrc password"),
    ("/etc/pip.conf", "[global]\nindex-url = https://ci:pass@example.com/simple", "a password in a URL"),
    ("/app/requirements.txt", f"-i https://ci:{PASSWORD}@example.com/simple", "a password in a URL"),
    ("/root/.pypirc", f"[site]\nusername = ci\npassword = {PASSWORD}", "a password or token"),
    ("/root/.npmrc", f"//example.com/:_authToken={PASSWORD}", "a password or token"),
    ("/opt/any.json", json.dumps({"auths": {"r": {"auth": encoded(f"ci:{PASSWORD}")}}}), "a registry login"),
    ("/root/.cache/huggingface/token", HUGGING_FACE, "a Hugging Face token"),
    ("/app/tests/test_hub.py", f"TOKEN = '{GITHUB}'", "a GitHub token"),
    (f"{SITE}/demo/docs/notes.md", GITHUB, "a GitHub token"),
    ("/app/.env", f"AWS_SECRET_ACCESS_KEY={made_up.letters(40)}\n", "an AWS secret key"),
    ("/app/.env", f"DB_PASSWORD=7{made_up.letters(17)}\r\n", "a password or token"),
    ("/app/start.sh", f"export OUR_API_KEY='key_7{made_up.letters(31)}'", "a password or token"),
    ("/root/.pgpass", f"db.example.com:5432:*:ci:{PASSWORD}", "a password or token"),
    ("/root/.m2/settings.xml", f"<server><password>{PASSWORD}</password></server>", "a password or token"),
    ("/root/.cargo/credentials.toml", f'[registry]\ntoken = "{PASSWORD}"', "a password or token"),
    ("/opt/adc.json", json.dumps({"refresh_token": f"1//0{made_up.letters(60)}"}), "a Google refresh token"),
    ("/app/notes.txt", KEY.replace("\n", "\r\n"), "a private key"),
    ("/app/account.json", json.dumps({"private_key": KEY}), "a private key"),
    ("/app/identity", made_up.private_key(Encoding.DER), "a private key"),
    ("/tmp/src.tgz", tarred({"a/.netrc": f"default password {PASSWORD}"}, "w:gz"), "a netrc password"),
    ("/tmp/src.tar", tarred({".netrc": f"default password {PASSWORD}"}), "a netrc password"),
]


@pytest.mark.parametrize(("path", "content", "what"), CREDENTIALS, ids=[case[0] for case in CREDENTIALS])
def test_a_credential_is_known_by_its_content(path, content, what):
    assert leaks({path: content}) == {what}


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("/src/.git/config", "url = https://git.example.com:8443/a\nurl = ssh://git@example.com:22/a"),
        ("/root/.netrc", "# password goes here\nmachine example.com login ci password ${TOKEN}\n"),
        ("/etc/pip.conf", "[global]\nindex-url = https://example.com/simple\ntimeout = 60\n"),
        ("/root/.docker/config.json", '{"auths": {"example.com": {}}, "credsStore": "pass"}'),
        ("/root/.pypirc", "[site]\nusername = __token__\npassword =\n"),
        ("/app/id_rsa", "see the vault"),
        ("/app/.env", "HF_TOKEN=\nMAX_TOKEN=4096\nAPI_KEY=EMPTY\nHUB=hf_" + "x" * 34),
        (
            "/app/c.sh",
            "SECRET=team-registry-login-v2 VLLM_API_KEY=token-abc123 MAX_TOKEN=1000000000000000000",
        ),
        ("/app/c.py", "TOKEN=readBase64TokenFromFile(path)\nPASSWORD=DEFAULTPASSWORDSETTING\nx = 1//0"),
        ("/app/a.py", 'f"https://{user}:{password}@host"; "redis://user:password@host"; "%s://%s:%s@%s"'),
        ("/app/b.py", 'HEADER = "-----BEGIN PRIVATE KEY-----"\nhf_overridesofthemodelconfigurationclass = 1'),
        ("/app/README.md", f"postgres://admin:{PASSWORD}@db/app"),
        (f"{SITE}/web/__pycache__/keys.pyc", b"\xa7\r\r\n\0" + KEY.encode()),
        ("/usr/lib/libtls.so", b"\x7fELF\0" + KEY.encode()),
        ("/usr/local/lib/python3.12/test/certdata/keycert.pem", KEY),
        ("/root/.cache/pip/web.whl", zipped({"web/tests/.netrc": "default password abc", "web/a.pem": KEY})),
        ("/app/cut.zip", zipped({"a": "text"})[:20]),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("/") else "",
)
def test_a_name_a_variable_or_a_sample_is_no_credential(path, content):
    assert leaks({path: content}) == set()


def test_a_published_package_may_hold_samples_but_no_login_and_no_declared_secret():
    samples = {"web/tests/key.pem": KEY, "web/client.py": f'"""Try {GITHUB}."""'}
    assert leaks(installed(samples)) == set()
    assert leaks({**installed(samples), f"{SITE}/web/client.py": GITHUB}) == {"a GitHub token"}
    own = {f"{SITE}/web-1.dist-info/direct_url.json": '{"dir_info": {}}'}
    assert leaks(installed(samples) | own) == {"a GitHub token"}
    assert leaks(installed({"web/.netrc": f"default password {PASSWORD}"})) == {"a netrc password"}
    assert leaks(installed({"web/tests/a.py": VALUE})) == {"the value of HUB"}


@pytest.mark.parametrize(
    "content",
    [
        b"\0\x01" + VALUE.encode() + b"\xff",
        *(encoded(f"{user}:{VALUE}") for user in ("a", "ab", "abc")),
        gzip.compress(VALUE.encode() * 9),
        zipped({"a/b": VALUE * 9}),
        " " * ((1 << 20) - 9) + VALUE,
    ],
    ids=["binary", "base64-2", "base64-0", "base64-1", "gzip", "zip", "across-blocks"],
)
def test_a_declared_value_is_found_in_any_file(content):
    assert leaks({"/a": content}) == {"the value of HUB"}


@pytest.mark.parametrize("before", [20, 100, 16_010, 32_010])
def test_a_key_near_the_end_of_a_block_is_found_once_and_whole(before):
    scanner = scanning.Scanner(())
    for path, text in {"/a": KEY, "/b": "\n" * ((1 << 20) - before) + KEY + "\n" * 40_000}.items():
        scanner.read(path, len(text), io.BytesIO(text.encode()))
    first, second = scanner.result().finds
    assert first.digest == second.digest


def test_a_value_that_could_be_any_word_counts_only_as_a_whole_file(monkeypatch):
    monkeypatch.setenv("HUB", "changeme")
    assert leaks({"/a": "# changeme before use"}) == set()
    assert leaks({"/a": "changeme\n"}) == {"the value of HUB"}


def test_an_earlier_value_is_still_found_and_is_not_stored(monkeypatch, tmp_path):
    secret_values.remember(SECRETS)
    monkeypatch.setenv("HUB", "another-made-up-value")
    secret_values.remember(SECRETS)
    monkeypatch.delenv("HUB")
    assert leaks({"/a": f"login {VALUE}."}) == {"the value of HUB"}
    (stored,) = (tmp_path / "home/secrets").glob("*.json")
    assert stored.stat().st_mode & 0o077 == 0
    assert VALUE[:8] not in stored.read_text()


def test_a_secret_in_a_files_name_is_found_and_not_repeated(tmp_path):
    (tmp_path / "layer").write_bytes(tarred({f"cache/{VALUE}/a": ""}))
    scan = scanning.scan_layer(tmp_path / "layer", secret_values.fingerprints(SECRETS))
    assert [find.path for find in scan.finds] == ["/cache/***/a"]


@pytest.mark.parametrize(
    ("log", "shown"),
    [
        (f"login {VALUE}.", "login ***."),
        (f"{VALUE[9:]} was cut", "*** was cut"),
        (f"{VALUE[-5:]}{'.' * 1000}{VALUE[:9]}", f"***{'.' * 1000}***"),
        (f"{VALUE[-5:]} starts a name by chance", f"{VALUE[-5:]} starts a name by chance"),
        (f"got '{VALUE[:20]}...'", "got '***...'"),
        (f"grep: \x1b[31m{VALUE[:7]}\x1b[m{VALUE[7:14]}\x1b[K{VALUE[14:]}!", "grep: ***!"),
        (f"token {GITHUB}\n", "token ***\n"),
        (f"GET https://ci:{PASSWORD}@example.com/", "GET https://ci:***@example.com/"),
        (KEY, "-----BEGIN PRIVATE KEY-----\n***-----END PRIVATE KEY-----\n"),
        (KEY[100:], "***-----END PRIVATE KEY-----\n"),
        ("max_token=4096 at https://example.com:443/a@b", "max_token=4096 at https://example.com:443/a@b"),
    ],
    ids=range(11),
)
def test_a_log_is_masked(log, shown):
    assert Mask(["HUB"])(log) == shown


def test_each_line_and_spelling_of_a_value_is_masked(monkeypatch):
    password = "p/ss+w&rd 4711"
    monkeypatch.setenv("HUB", password)
    monkeypatch.setenv("LINES_OF", f"{{\n  first-line-1\n  {PASSWORD}\n}}")
    shown = Mask(["HUB", "LINES_OF"])(f"{{ ?k={quote(password, safe='')} #5 {PASSWORD} }}")
    assert shown == "{ ?k=*** #5 *** }"


def test_what_a_host_stage_can_reach_is_masked(monkeypatch, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"auths": {"r": {"auth": encoded(f"ci:{PASSWORD}")}}}))
    (tmp_path / "ci.key").write_text(KEY)
    monkeypatch.setenv("IMAGEGATE_KEY", str(tmp_path / "ci.key"))
    monkeypatch.setenv("REGISTRY_PASSWORD", "made-up-4711")
    body = KEY.splitlines()[2]
    log = f"a {PASSWORD} b made-up-4711 c {body} d {tmp_path}/ci.key"
    assert Mask()(log) == f"a *** b *** c *** d {tmp_path}/ci.key"


def test_a_wrapped_secret_leaves_no_long_piece(monkeypatch):
    monkeypatch.setenv("HUB", made_up.letters(200))
    shown = Mask(["HUB"])("\n".join(textwrap.wrap("> " + made_up.letters(200), 50)))
    assert max(map(len, shown.replace("*", " ").split())) < 4


PIECES = [
    "://",
    "@",
    ":",
    "\n",
    " ",
    '"auth": "',
    "machine a login b password ",
    "é",
    KEY[:70],
    KEY[-40:],
    GITHUB,
]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, VALUE, VALUE[:11]]) | st.text(max_size=4), max_size=12))
def test_no_surroundings_hide_a_declared_value(pieces):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUB", VALUE)
        text = "".join(pieces)
        assert VALUE not in Mask(["HUB"])(text)
        assert ("the value of HUB" in leaks({"/root/.netrc": text})) == (VALUE in text)


def test_sizes_add_up_by_package_cache_and_folder():
    tally = Tally()
    for number in range(4):
        tally.add(f"/root/.cache/pip/http/{number}/body", 5_000_000)
        tally.add(f"{SITE}/web/{number}.py", 1000)
        tally.add(f"/usr/share/doc/{number}/copyright", 10)
    tally.add("/opt/model.bin", 9_000_000)
    tally.add("/opt/empty", 0)
    assert tally.largest(9) == (
        Addition("/root/.cache/pip/", 20_000_000),
        Addition("/opt/model.bin", 9_000_000),
        Addition(f"{SITE}/web/", 4000),
        Addition("/usr/share/doc/", 40),
    )
