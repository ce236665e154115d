"""Signing results and decisions and attaching them, once for each record and key."""

from collections.abc import Iterable

from msgspec.structs import replace

from imagegate.attest import reading
from imagegate.attest.keys import Key, Keyring, Signer
from imagegate.attest.records import Dismissal, Waiver, record_id
from imagegate.attest.store import AttestationStore, UnsignedRecord
from imagegate.channels.images import unsigned
from imagegate.channels.session import RegistrySession
from imagegate.registry.manifests import Manifest
from imagegate.verify.evidence import Evidence

Attachment = Evidence | Waiver | Dismissal


def with_own_key(keyring: Keyring, signer: Signer) -> Keyring:
    """Returns the keyring with the signer's key, for knowing our own earlier records again.

    It is never the gate's.
    """
    return {**keyring, signer.id: Key("own", signer.public)}


def new_drafts(
    store: AttestationStore, digest: str, values: Iterable[Attachment], signer: Signer
) -> list[UnsignedRecord]:
    """Returns a draft for each of these that the key has not yet attached to the digest."""
    kinds = ["evidence", *unsigned.KINDS.values()]
    attached = reading.read_records([store], digest, with_own_key({}, signer), kinds)
    own: list[Attachment] = [e.value for e in attached.evidence if e.trusted]
    own += [w.value for w in attached.waivers if w.trusted]
    own += [d.value for d in attached.dismissals if d.trusted]
    known = set(map(_identity, own))
    fresh = {_identity(value): value for value in values if _identity(value) not in known}
    return [
        UnsignedRecord("evidence", value)
        if isinstance(value, Evidence)
        else UnsignedRecord(unsigned.KINDS[type(value)], replace(value, digest=digest))
        for value in fresh.values()
    ]


def attach(
    session: RegistrySession, manifest: Manifest, values: Iterable[Attachment], signer: Signer
) -> None:
    """Signs those of these that are new, and publishes them."""
    publish(session, manifest, new_drafts(session.home, manifest.digest, values, signer), signer)


def publish(
    session: RegistrySession,
    manifest: Manifest,
    drafts: list[UnsignedRecord],
    signer: Signer,
    place: str | None = None,
) -> None:
    """Writes to the registry of `place`, and then to every other one that has the image."""
    first = session.store(place)
    first.write(manifest, drafts, signer)
    for store in (session.store(other) for other in session.places):
        if store is not first and store.client.resolve(manifest.digest):
            store.receive(first, manifest)


def _identity(value: Attachment) -> object:
    # That a stage could not run is no news the second time.
    if isinstance(value, Evidence) and value.result == "not-run":
        return value.stage, value.definition, value.pins
    return record_id(value)
