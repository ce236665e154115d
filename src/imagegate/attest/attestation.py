"""From a stored bundle to a record and its standing. No I/O."""

from collections.abc import Mapping

import msgspec

from imagegate.attest import bundle
from imagegate.attest.keys import Keyring
from imagegate.attest.records import (
    NEWEST_FORMAT,
    Attestation,
    Build,
    ChannelMove,
    Dismissal,
    Predicate,
    Rejection,
    Trust,
    Waiver,
)
from imagegate.errors import BadInput
from imagegate.verify.evidence import Evidence

RECORD_TYPES: Mapping[str, type[Predicate]] = {
    "evidence": Evidence,
    "build": Build,
    "rejection": Rejection,
    "waiver": Waiver,
    "dismissal": Dismissal,
    "promotion": ChannelMove,
    "rollback": ChannelMove,
}
# A name, not an address: nothing is fetched from it.
PREDICATE_TYPES = {
    **{kind: f"https://imagegate.dev/{kind}/v1" for kind in RECORD_TYPES},
    "provenance": "https://slsa.dev/provenance/v1",
    "bom": "https://cyclonedx.org/bom",
}


class _Versioned(msgspec.Struct):
    format: int = NEWEST_FORMAT


def read(
    data: bytes, kind: str, keyring: Keyring, *, variant: str, subject: str, record: str
) -> Attestation[Predicate]:
    """Returns the attestation in a bundle that is attached to the digest `subject`, with how far it is trusted.

    Raises ValueError if it is no record of this kind.
    """
    opened = bundle.open_bundle(data)
    if opened.predicate_type != PREDICATE_TYPES[kind]:
        raise ValueError(f"it is no {kind} record")
    key = keyring.get(opened.key_id)
    is_genuine = key is not None and opened.is_signed_by(key)
    try:
        version = msgspec.json.decode(opened.predicate, type=_Versioned).format
        if version > NEWEST_FORMAT and is_genuine:
            # Passing over it could be passing over a failure or a ban.
            raise BadInput(
                f"the {kind} record {record} has format {version}, which is newer than this imagegate reads",
                remedy="Upgrade imagegate.",
            )
        value: Predicate = msgspec.json.decode(opened.predicate, type=RECORD_TYPES[kind])
    except (RecursionError, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from error
    signed_at = value.finished if isinstance(value, Evidence) else value.at
    if signed_at.tzinfo is None:
        raise ValueError("its time has no zone")

    speaks_of = {opened.subject} if isinstance(value, Evidence) else {opened.subject, value.digest}
    trust: Trust
    if key is None:
        trust = "unknown"
    elif not is_genuine:
        trust = "altered"
    elif speaks_of != {subject} or value.variant != variant:
        trust = "misplaced"
    else:
        trust = key.trust_at(signed_at)
    name = key.name if key else "".join(filter(str.isalnum, opened.key_id))[:12]
    return Attestation(value, trust, name, opened.key_id, record)
