import base64
import stat
from datetime import datetime, timezone

import pytest

from imagegate.attest import keys
from imagegate.config.channels import KeyState
from imagegate.errors import BadInput
from tests.support.releases import InProcess, commit


@pytest.fixture
def repository(workspace):
    return InProcess(workspace.root, workspace.env).write({"imagegate.yaml": "channels: {}\n"})


@pytest.fixture
def pair(repository, tmp_path):
    """The private file of the key `ci`, and the folder of its public one."""
    repository.run("keygen", "--name=ci", f"--out={tmp_path}/ci.key")
    return tmp_path / "ci.key", repository.root / "pins" / "keys"


def test_keygen_writes_a_pair_and_shows_no_secret(repository, tmp_path, monkeypatch):
    private = tmp_path / "new folder" / "ci.key"
    repository.run("keygen", "--name=ci", f"--out={private}", "--dry")
    assert not private.exists()
    assert not (repository.root / "pins").exists()
    outcome = repository.run("keygen", "--name=ci", f"--out={private}", "--json")
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    assert private.read_text().splitlines()[2] not in outcome.text
    (key,) = keys.read_keyring(repository.root / "pins" / "keys", {}).values()
    for value in (str(private), private.read_text()):
        monkeypatch.setenv("IMAGEGATE_KEY", value)
        signature = keys.configured_signer().sign(b"one")
        assert key.signed(b"one", signature)
        assert not key.signed(b"two", signature)


@pytest.mark.parametrize(
    ("name", "out", "words"),
    [
        ("ci", "../other.key", "would void all that it has signed"),
        ("next", "../ci.key", "none is overwritten"),
        ("next", "next.key", "could be committed"),
        ("local", "../other.key", "cannot be a key's name"),
        ("../next", "../other.key", "cannot be a key's name"),
    ],
)
def test_keygen_overwrites_nothing_and_keeps_private_keys_out_of_git(repository, pair, name, out, words):
    private, folder = pair
    before = private.read_bytes(), (folder / "ci.pub").read_bytes()
    commit(repository.root)
    assert words in repository.run("keygen", f"--name={name}", f"--out={out}", status=2).stderr
    assert [path.read_bytes() for path in (private, *folder.iterdir())] == list(before)


def test_keygen_warns_of_a_private_key_that_a_build_could_copy(repository):
    assert "could take it" in repository.run("keygen", "--name=ci", "--out=secret.pem").stderr


def test_a_key_that_is_handed_over_wrongly_is_not_shown(pair, monkeypatch):
    pem = pair[0].read_text()
    body = "".join(pem.splitlines()[1:-1])
    for value in (pem[:-60], body, base64.b64encode(pem.encode()).decode(), pem.replace("\n", "\\n")):
        monkeypatch.setenv("IMAGEGATE_KEY", value)
        with pytest.raises(BadInput, match="IMAGEGATE_KEY") as error:
            keys.configured_signer()
        assert value[60:80] not in str(error.value)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("private", "holds a private key"),
        ("public", "is the same key as ci.pub"),
        ("text", "is not an ECDSA"),
    ],
)
def test_a_wrong_file_among_the_public_keys_is_named(pair, content, words):
    private, folder = pair
    contents = {
        "private": private.read_text(),
        "public": (folder / "ci.pub").read_text(),
        "text": "ssh-rsa A",
    }
    (folder / "other.pub").write_text(contents[content])
    with pytest.raises(BadInput, match=rf"other\.pub {words}"):
        keys.read_keyring(folder, {})


def test_revoking_a_misspelt_key_is_an_error(pair):
    with pytest.raises(BadInput, match="Did you mean 'ci'"):
        keys.read_keyring(pair[1], {"cii": KeyState(revoked=True)})


def test_a_retired_key_counts_to_the_end_of_its_last_day_and_a_revoked_one_never(pair):
    def standings(**state):
        (key,) = keys.read_keyring(pair[1], {"ci": KeyState(**state)}).values()
        times = (datetime(2026, 1, 31, 23, 59, 59), datetime(2026, 2, 1))
        return [key.trust_at(time.replace(tzinfo=timezone.utc)) for time in times]

    assert standings() == ["trusted", "trusted"]
    assert standings(retired="2026-01-31") == ["trusted", "retired"]
    assert standings(retired="2026-01-31", revoked=True) == ["revoked", "revoked"]
