"""An in-toto statement in a DSSE envelope in a Sigstore bundle: what `cosign verify-attestation` reads."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from imagegate.attest.keys import Key, Signer

MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_STATEMENT_TYPE = "https://in-toto.io/Statement/v1"


class _Subject(msgspec.Struct, kw_only=True):
    name: str = ""
    digest: dict[str, str]


class _Statement(msgspec.Struct, rename="camel"):
    type: str = msgspec.field(name="_type")
    subject: Annotated[list[_Subject], msgspec.Meta(min_length=1, max_length=1)]
    predicate_type: str
    predicate: msgspec.Raw


class _Signature(msgspec.Struct):
    sig: bytes
    keyid: str = ""


class _Envelope(msgspec.Struct, rename="camel"):
    payload: bytes
    payload_type: str
    signatures: Annotated[list[_Signature], msgspec.Meta(min_length=1, max_length=1)]


class _PublicKey(msgspec.Struct):
    hint: str


class _Material(msgspec.Struct, rename="camel"):
    public_key: _PublicKey


class _Bundle(msgspec.Struct, rename="camel"):
    media_type: str
    verification_material: _Material
    dsse_envelope: _Envelope


@dataclass(frozen=True)
class OpenedBundle:
    """A bundle's claims. None of them is proved until `is_signed_by` says so."""

    subject: str
    predicate_type: str
    predicate: bytes
    key_id: str
    _envelope: _Envelope

    def is_signed_by(self, key: Key) -> bool:
        """Returns whether the envelope's signature holds under this key."""
        return key.signed(_signed_bytes(self._envelope.payload), self._envelope.signatures[0].sig)


def seal(name: str, digest: str, predicate_type: str, predicate: object, signer: Signer) -> bytes:
    """Returns a bundle with the signed statement that `predicate` holds for the image `name` at `digest`."""
    subject = _Subject(name=name, digest={"sha256": digest.removeprefix("sha256:")})
    content = msgspec.Raw(msgspec.json.encode(predicate))
    payload = msgspec.json.encode(_Statement(_STATEMENT_TYPE, [subject], predicate_type, content))
    envelope = _Envelope(payload, _PAYLOAD_TYPE, [_Signature(signer.sign(_signed_bytes(payload)))])
    return msgspec.json.encode(_Bundle(MEDIA_TYPE, _Material(_PublicKey(signer.id)), envelope))


def open_bundle(data: bytes) -> OpenedBundle:
    """Raises ValueError for anything but one statement on one image, with one signature."""
    try:
        bundle = msgspec.json.decode(data, type=_Bundle)
        statement = msgspec.json.decode(bundle.dsse_envelope.payload, type=_Statement)
    except (RecursionError, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from error
    if bundle.dsse_envelope.payload_type != _PAYLOAD_TYPE or statement.type != _STATEMENT_TYPE:
        raise ValueError("it is not an in-toto statement of version 1")
    return OpenedBundle(
        "sha256:" + statement.subject[0].digest.get("sha256", ""),
        statement.predicate_type,
        bytes(statement.predicate),
        bundle.verification_material.public_key.hint,
        bundle.dsse_envelope,
    )


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(_PAYLOAD_TYPE), _PAYLOAD_TYPE.encode(), len(payload), payload)
