"""Private keys and Git LFS pointers are known by their content."""

import json
import textwrap

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from imagegate.config.reading.checkout import refuse_lfs_pointer, refuse_private_key
from imagegate.errors import BadInput

RSA = rsa.generate_private_key(65537, 2048)
CURVE = ec.generate_private_key(ec.SECP256R1())
EDWARDS = ed25519.Ed25519PrivateKey.generate()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 12345\n"


def saved(key, form=PrivateFormat.PKCS8, encoding=Encoding.PEM, password=None):
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(encoding, form, encryption)


PEM = saved(RSA)
KEYS = {
    "pkcs8": PEM,
    "pkcs1": saved(RSA, PrivateFormat.TraditionalOpenSSL),
    "sec1": saved(CURVE, PrivateFormat.TraditionalOpenSSL),
    "ed25519": saved(EDWARDS),
    "openssh": saved(EDWARDS, PrivateFormat.OpenSSH),
    "encrypted": saved(CURVE, password=b"secret"),
    "encrypted, with fields": saved(RSA, PrivateFormat.TraditionalOpenSSL, password=b"secret"),
    "der pkcs8": saved(EDWARDS, encoding=Encoding.DER),
    "der pkcs1": saved(RSA, PrivateFormat.TraditionalOpenSSL, Encoding.DER),
    "der sec1": saved(CURVE, PrivateFormat.TraditionalOpenSSL, Encoding.DER),
    "pgp armor": PEM.replace(b"PRIVATE KEY-----\n", b"PGP PRIVATE KEY BLOCK-----\nVersion: 2\n\n", 1),
    "crlf": PEM.replace(b"\n", b"\r\n"),
    "utf-16": PEM.decode().encode("utf-16"),
    "json": json.dumps({"private_key": PEM.decode()}).encode(),
    "yaml": b"key: |\n" + textwrap.indent(PEM.decode(), "  ").encode(),
    "one line": PEM.replace(b"\n", b" "),
    "python": "\n".join(map(repr, PEM.splitlines(keepends=True))).encode(),
    "across two blocks": b"#" * ((1 << 20) - 20) + PEM,
}
HARMLESS = {
    "empty": b"",
    "vocabulary": b"a 1\n",
    "public": RSA.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo),
    "public der": RSA.public_key().public_bytes(Encoding.DER, PublicFormat.PKCS1),
    "parser": b'START = b"-----BEGIN OPENSSH PRIVATE KEY-----"\nEND = b"-----END OPENSSH PRIVATE KEY-----"\n',
    "placeholder": b"-----BEGIN PRIVATE KEY-----\n" + b"X" * 64 + b"\n-----END PRIVATE KEY-----\n",
    "shortened": PEM[:50] + b"...\n-----END PRIVATE KEY-----\n",
}


@pytest.mark.parametrize("form", KEYS)
def test_a_private_key_is_refused_by_name(form, tmp_path):
    (tmp_path / "notes").write_bytes(KEYS[form])
    with pytest.raises(BadInput, match="assets/notes holds a private key"):
        refuse_private_key("assets/notes", tmp_path / "notes")


@pytest.mark.parametrize("form", HARMLESS)
def test_what_only_resembles_a_private_key_passes(form):
    assert refuse_private_key("server.key", HARMLESS[form]) is None


@pytest.mark.parametrize("pointer", [POINTER, POINTER.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + POINTER])
def test_a_pointer_is_refused_and_a_page_that_quotes_one_is_not(pointer):
    with pytest.raises(BadInput, match=r"table\.bin is a Git LFS pointer"):
        refuse_lfs_pointer("table.bin", pointer)
    refuse_lfs_pointer("README", b"A pointer reads:\n" + pointer)
