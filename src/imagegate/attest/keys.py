"""Signing keys (ECDSA P-256), and how far each is trusted."""

import base64
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from imagegate import console
from imagegate.attest.records import Trust
from imagegate.config.channels import KeyState, parse_deadline
from imagegate.config.reading.text import read_text, shown
from imagegate.errors import BadInput, suggest
from imagegate.host import storage

KEY_VARIABLE = "IMAGEGATE_KEY"
LOCAL_NAME = "local"
KEYGEN = "invoke keygen --name=NAME --out=FILE"

_SIGNATURE = ec.ECDSA(hashes.SHA256())
# A longer value may be a key in some encoding, and is never shown.
_LONGEST_SHOWN_PATH = 150


def _id_of(public: ec.EllipticCurvePublicKey) -> str:
    """As Sigstore's bundles name a key."""
    der = public.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return base64.b64encode(hashlib.sha256(der).digest()).decode()


@dataclass(frozen=True)
class Signer:
    """A private key."""

    _private: ec.EllipticCurvePrivateKey = field(repr=False)

    @classmethod
    def generate(cls) -> "Signer":
        """Returns a new key."""
        return cls(ec.generate_private_key(ec.SECP256R1()))

    @classmethod
    def parse(cls, pem: str, where: str) -> "Signer":
        """Returns the key in this PEM text. `where` names its source in an error."""
        try:
            private = serialization.load_pem_private_key(pem.encode(), password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            private = None
        if not isinstance(private, ec.EllipticCurvePrivateKey) or private.curve.name != "secp256r1":
            raise BadInput(
                f"{where} is not an unencrypted ECDSA P-256 private key in PEM",
                remedy=f"Name the private file that this wrote: {KEYGEN}",
            )
        return cls(private)

    @property
    def public(self) -> ec.EllipticCurvePublicKey:
        """The key's public half."""
        return self._private.public_key()

    @cached_property
    def id(self) -> str:
        """The key's ID, as a bundle names it."""
        return _id_of(self.public)

    def sign(self, data: bytes) -> bytes:
        """Returns the DER signature of the data."""
        return self._private.sign(data, _SIGNATURE)

    def save_public(self, path: Path) -> None:
        """Writes the public half as PEM."""
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        storage.write_atomically(path, self.public.public_bytes(serialization.Encoding.PEM, form))

    def save_private(self, path: Path) -> None:
        """Writes the private half as PEM, for its owner alone to read."""
        pem = self._private.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        storage.write_atomically(path, pem, mode=0o600)


@dataclass(frozen=True)
class Key:
    """A public key that the repository knows, and how far it is trusted."""

    name: str
    public: ec.EllipticCurvePublicKey
    # What a good signature is worth, up to `retired`.
    trust: Trust = "trusted"
    retired: datetime | None = None

    @cached_property
    def id(self) -> str:
        """The key's ID, as a bundle names it."""
        return _id_of(self.public)

    def signed(self, data: bytes, signature: bytes) -> bool:
        """Returns whether this is the key's signature of the data."""
        try:
            self.public.verify(signature, data, _SIGNATURE)
        except InvalidSignature:
            return False
        return True

    def trust_at(self, signed_at: datetime) -> Trust:
        """Returns how far a good signature of that time is trusted."""
        is_late = self.retired is not None and signed_at > self.retired
        return "retired" if is_late and self.trust == "trusted" else self.trust


# Keys by their id.
Keyring = Mapping[str, Key]


def read_keyring(folder: Path, states: Mapping[str, KeyState]) -> dict[str, Key]:
    """Returns the public keys of this folder by their IDs, with what imagegate.yaml says has become of them."""
    paths = {path.stem: path for path in sorted(folder.glob("*.pub"))}
    if absent := [name for name in states if name not in paths]:
        raise BadInput(
            f"imagegate.yaml names the key '{absent[0]}', and {shown(folder / absent[0])}.pub does not exist",
            remedy=f"Restore the file: history is checked against it. {suggest(absent[0], paths)}",
        )
    keyring: dict[str, Key] = {}
    for name, path in paths.items():
        state = states.get(name, KeyState())
        trust: Trust = "revoked" if state.revoked else "trusted"
        key = Key(name, _read_public(path), trust, parse_deadline(state.retired or ""))
        if key.id in keyring:
            # One name could be revoked, and the other not.
            raise BadInput(
                f"{shown(path)} is the same key as {keyring[key.id].name}.pub", remedy="Keep one of the two."
            )
        keyring[key.id] = key
    return keyring


def _read_public(path: Path) -> ec.EllipticCurvePublicKey:
    text = read_text(path)
    if "PRIVATE KEY" in text:
        raise BadInput(
            f"{shown(path)} holds a private key",
            remedy=f"Remove it. If it was ever committed, others may have it, so make a new one: {KEYGEN}",
        )
    try:
        public = serialization.load_pem_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        public = None
    if not isinstance(public, ec.EllipticCurvePublicKey) or public.curve.name != "secp256r1":
        raise BadInput(
            f"{shown(path)} is not an ECDSA P-256 public key in PEM",
            remedy=f"Restore it from git, or make a key: {KEYGEN}",
        )
    return public


def configured_signer() -> Signer | None:
    """Returns the key in the file that IMAGEGATE_KEY names or, as CI systems hand secrets over, in its value."""
    value = os.environ.get(KEY_VARIABLE, "")
    if not value:
        return None
    if "-----BEGIN" in value:
        return Signer.parse(value, f"the value of {KEY_VARIABLE}")
    path = os.path.expanduser(value)
    if not os.path.isfile(path):
        name = f": {value}" if len(value) <= _LONGEST_SHOWN_PATH and "\n" not in value else ""
        raise BadInput(
            f"{KEY_VARIABLE} names no file{name}", remedy=f"Set it to the private file of: {KEYGEN}"
        )
    return Signer.parse(read_text(Path(path)), f"{value} ({KEY_VARIABLE})")


def local_signer() -> Signer | None:
    """Returns this machine's key for the embedded registry, or None if it has none yet."""
    path = _local_path()
    return Signer.parse(read_text(path), str(path)) if path.exists() else None


def ensure_local_signer() -> Signer:
    """Returns this machine's key for the embedded registry, and makes it first if need be."""
    with storage.lock(_local_path(), "making the local key"):
        if signer := local_signer():
            return signer
        signer = Signer.generate()
        signer.save_public(_local_path().with_suffix(".pub"))
        signer.save_private(_local_path())
    console.note(f"Made a key that only the embedded registry trusts: {_local_path()}", "dim")
    return signer


def _local_path() -> Path:
    return storage.state_dir() / "keys" / f"{LOCAL_NAME}.key"
