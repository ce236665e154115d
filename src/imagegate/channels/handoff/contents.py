"""An archive's table of contents. It is signed, so that nobody can take bad news out on the way. No I/O."""

from collections.abc import Callable, Iterable

import msgspec

from imagegate.attest import attestation, bundle
from imagegate.attest.entries import Location
from imagegate.attest.keys import Keyring
from imagegate.attest.records import Attestation, BasePredicate, Predicate
from imagegate.registry.manifests import DEEPEST_INDEX, Corrupt, Manifest

PREDICATE_TYPE = "https://imagegate.dev/export/v1"


class CarriedRecord(msgspec.Struct, frozen=True):
    """A record in an archive. Its manifest follows from its location."""

    kind: str
    location: Location


class TableOfContents(BasePredicate, frozen=True, kw_only=True):
    """All that one export holds beside its image."""

    tag: str
    # The digests of the controls, and of the image's referrers that other tools attached.
    controls: tuple[str, ...] = ()
    attachments: tuple[str, ...] = ()
    # The image's own, and bad news of the variant's other images.
    records: tuple[CarriedRecord, ...] = ()
    # The releases whose layers were left out.
    since: tuple[str, ...] = ()


class UnknownKey(ValueError):
    """A record is signed by a key that the repository lacks."""


def checked_record(
    record: CarriedRecord, data: bytes, keyring: Keyring, variant: str
) -> Attestation[Predicate] | None:
    """Returns what the record's bundle says, or None for provenance and the like, which the gate does not read.

    Raises ValueError unless a known key signed this kind of record about this image.
    """
    opened, subject = bundle.open_bundle(data), record.location.subject.digest
    if (key := keyring.get(opened.key_id)) is None:
        raise UnknownKey(opened.key_id)
    if not opened.is_signed_by(key):
        raise ValueError(f"it is not what the key '{key.name}' signed")
    if (opened.predicate_type, opened.subject) != (attestation.PREDICATE_TYPES.get(record.kind), subject):
        raise ValueError(f"it is no {record.kind} record of {subject}")
    if record.kind not in attestation.RECORD_TYPES:
        return None
    digest = record.location.manifest(record.kind).digest
    return attestation.read(data, record.kind, keyring, variant=variant, subject=subject, record=digest)


def manifests_under(roots: Iterable[Manifest], fetch: Callable[[str], Manifest]) -> list[Manifest]:
    """Returns these manifests and all that they list, each once, and each after those that it lists."""
    found: dict[str, Manifest] = {}

    def visit(manifest: Manifest, depth: int) -> None:
        if depth > DEEPEST_INDEX:
            raise Corrupt(f"{manifest.digest} lies deeper than the limit of {DEEPEST_INDEX} indexes")
        for child in manifest.children:
            if child.digest not in found:
                visit(fetch(child.digest), depth + 1)
        found[manifest.digest] = manifest

    for root in roots:
        visit(root, 0)
    return list(found.values())
