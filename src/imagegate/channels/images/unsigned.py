"""What this machine knows of an image and the registry may not: failures, and decisions made before a push."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from imagegate.attest.records import Attestation, Attestations, Dismissal, Waiver, record_id
from imagegate.host import storage
from imagegate.image.variant import Variant
from imagegate.verify import results
from imagegate.verify.definition import definitions
from imagegate.verify.evidence import Evidence
from imagegate.verify.mounts import mounted_files

T = TypeVar("T", bound=Evidence | Waiver | Dismissal)

KINDS: Mapping[type[Waiver | Dismissal], str] = {Waiver: "waiver", Dismissal: "dismissal"}


def local_results(variant: str, image_ids: Iterable[str]) -> list[Evidence]:
    """Returns this machine's results for the image that engines know by any of these IDs."""
    return [e for image in dict.fromkeys(image_ids) for e in results.stored(image) if e.variant == variant]


def unlapsed(
    found: Iterable[Evidence], live: Mapping[str, Collection[str] | None], variant: Variant | None
) -> list[Evidence]:
    """Returns the results, less those whose mounted files have changed, and failures of a stage that has.

    `live` are the definitions that count for each stage, or None for any.
    """

    def has_lapsed(evidence: Evidence) -> bool:
        counted = live.get(evidence.stage, ())
        if evidence.result == "failed" and counted is not None and evidence.definition not in counted:
            return True
        if not (
            variant and evidence.mounted and definitions(variant).get(evidence.stage) == evidence.definition
        ):
            return False
        stage = next(stage for stage in variant.stages if stage.name == evidence.stage)
        return mounted_files(variant, stage) != evidence.mounted

    return [evidence for evidence in found if not has_lapsed(evidence)]


def with_unsigned(records: Attestations, local: Iterable[Evidence | Waiver | Dismissal]) -> Attestations:
    """Returns the records with these added, as if this machine had signed them."""
    local = list(local)

    def merged(signed: tuple[Attestation[T], ...], kind: type[T]) -> tuple[Attestation[T], ...]:
        known = {record_id(record.value) for record in signed if record.trusted}
        own: list[T] = [value for value in local if isinstance(value, kind)]
        return (
            *signed,
            *(Attestation(value, "trusted", "", "", "") for value in own if record_id(value) not in known),
        )

    return replace(
        records,
        evidence=merged(records.evidence, Evidence),
        waivers=merged(records.waivers, Waiver),
        dismissals=merged(records.dismissals, Dismissal),
    )


def keep_decision(image_id: str, decision: Waiver | Dismissal) -> None:
    """Stores a decision about an image that is not pushed, for its push to sign."""
    path = _folder(image_id, decision.variant) / f"{KINDS[type(decision)]}-{record_id(decision)}.json"
    storage.write_atomically(path, msgspec.json.encode(decision))


def kept_decisions(image_id: str, variant: str) -> list[Waiver | Dismissal]:
    """Returns the decisions that were made on this machine about the image before its push."""
    return [
        msgspec.json.decode(path.read_bytes(), type=kind)
        for kind, name in KINDS.items()
        for path in sorted(_folder(image_id, variant).glob(f"{name}-*.json"))
    ]


def _folder(image_id: str, variant: str) -> Path:
    return storage.state_dir() / "decisions" / image_id.removeprefix("sha256:") / variant
