"""Checking an archive from end to end, and then storing it: blobs, manifests, records, and the version tag last."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from imagegate.attest import bundle, reading
from imagegate.attest.entries import EMPTY, FAILED, MOVES, TAG_PREFIX, Location, RecordEntry, mark_of
from imagegate.attest.records import NEWEST_FORMAT, Build, Predicate, Rejection, Trust, short
from imagegate.attest.store import AttestationStore
from imagegate.channels import push
from imagegate.channels.handoff import layout
from imagegate.channels.handoff.contents import (
    PREDICATE_TYPE,
    CarriedRecord,
    TableOfContents,
    UnknownKey,
    checked_record,
    manifests_under,
)
from imagegate.channels.handoff.layout import OciLayout
from imagegate.channels.session import RegistrySession
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Reason, Refused
from imagegate.gate.reasons import DISTRUST
from imagegate.registry.client import in_parallel
from imagegate.registry.manifests import Descriptor, Manifest
from imagegate.verify.evidence import Evidence


@dataclass(frozen=True)
class CheckedRecord:
    """A record whose signature holds, and how it is to be filed."""

    kind: str
    location: Location
    # None for provenance and the like.
    value: Predicate | None

    @property
    def keys(self) -> tuple[str, ...]:
        """What it concerns beside its image."""
        return (self.value.ban.inputs,) if isinstance(self.value, Rejection) and self.value.ban else ()

    @property
    def entry(self) -> RecordEntry:
        """Its entry, as the command that signed it would make it."""
        if isinstance(self.value, Build):
            note = reading.build_note(self.value.tag, self.value.image, self.value.inputs)
        elif isinstance(self.value, Evidence):
            note = FAILED if self.value.result == "failed" else ""
        else:
            note = "".join(map(short, self.keys))
        mark = mark_of(self.location.manifest(self.kind).digest)
        return RecordEntry(self.kind, short(self.location.subject.digest), mark, note)


@dataclass(frozen=True)
class CheckedArchive:
    """An archive whose digests and signatures all hold."""

    files: OciLayout
    contents: TableOfContents
    image: Manifest
    # Each after those that it lists.
    manifests: Sequence[Manifest]
    records: Sequence[CheckedRecord]

    @property
    def blobs(self) -> list[Descriptor]:
        """Each config and layer once, whether the archive holds it or not."""
        return [*{blob.digest: blob for manifest in self.manifests for blob in manifest.blobs}.values()]


def check_archive(
    repository: Repository, files: OciLayout, dry: bool
) -> tuple[RegistrySession, CheckedArchive]:
    """Returns the archive, whose blobs have been hashed, with a session for its variant. Raises Refused."""
    digest = files.contents_digest
    try:
        opened = bundle.open_bundle(files.document(digest))
        contents = msgspec.json.decode(opened.predicate, type=TableOfContents)
    except (ValueError, RecursionError, msgspec.DecodeError, BadInput) as error:
        raise files.damaged(f"its table of contents cannot be read: {str(error)[:200]}") from error
    session = RegistrySession(repository, contents.variant, pushes=not dry)
    key = session.keyring(None).get(opened.key_id)
    trust: Trust = (
        "unknown" if key is None else key.trust_at(contents.at) if opened.is_signed_by(key) else "altered"
    )
    if trust != "trusted":
        raise _distrusted(contents, "the archive", trust, key.name if key else opened.key_id)
    if contents.format > NEWEST_FORMAT:
        raise BadInput(
            f"the archive has format {contents.format}, which is too new", remedy="Upgrade imagegate."
        )
    image = files.manifest(contents.digest)
    if opened.predicate_type != PREDICATE_TYPE or files.index != layout.index_of(image, contents.tag, digest):
        raise files.damaged("its index.json has been changed")
    push.checked_version_tag(session, contents.tag)
    records = [_checked(session, files, contents, record) for record in contents.records]
    roots = [image, *map(files.manifest, (*contents.controls, *contents.attachments))]
    return session, CheckedArchive(files, contents, image, manifests_under(roots, files.manifest), records)


def check_registry(session: RegistrySession, archive: CheckedArchive) -> bool:
    """Returns whether the version tag is there. Raises Refused if it is taken, or if a blob is to be had nowhere."""
    client, contents = session.home.client, archive.contents
    if (holder := client.resolve(contents.tag)) not in (None, contents.digest):
        message = f"{client.repository}:{contents.tag} is {short(str(holder))}, and a version tag never moves"
        reason = Reason(
            "tag-taken", None, message, "push it under another tag where it was built, and export that"
        )
        raise Refused(f"{contents.variant} {contents.tag} is not imported", [reason])
    absent = [blob for blob in archive.blobs if archive.files.section(blob) is None and not blob.urls]
    if absent and not contents.since:
        raise archive.files.damaged(f"it lacks the blob {absent[0].digest}")
    if lacking := [blob for blob in absent if not client.has_blob(blob.digest)]:
        earlier = " and ".join(contents.since)
        message = (
            f"it leaves out the layers of {earlier}, and {client.repository} lacks {len(lacking)} of those"
        )
        reason = Reason(
            "layers-missing", None, message, f"import {earlier} first, or export it without --since"
        )
        raise Refused(f"{contents.variant} {contents.tag} is not imported", [reason])
    return holder is not None


def store_archive(session: RegistrySession, archive: CheckedArchive, progress: Callable[[int], None]) -> int:
    """Stores all that the registry lacks, and returns how many records were new. It moves no channel."""
    store, client, files = session.home, session.home.client, archive.files
    sent: list[int] = []

    def upload(blob: Descriptor) -> None:
        section = files.section(blob)
        if section is not None and not client.has_blob(blob.digest):
            client.put_blob(blob.digest, lambda: section)
            sent.append(blob.size)
            progress(sum(sent))

    in_parallel(upload, archive.blobs)
    for manifest in archive.manifests:
        if client.resolve(manifest.digest) is None:
            client.put_manifest(manifest)
    client.pushed()
    store.refresh()
    new = _store_records(session, archive)
    for control in map(files.manifest, archive.contents.controls):
        # As `push` tags one, which keeps it from the registry's clean-up until `prune` takes it.
        image_id = control.content.config.digest if control.content.config else control.digest
        if client.resolve(tag := f"{TAG_PREFIX}upload.{short(image_id)}.{control.digest[-6:]}") is None:
            client.put_manifest(control, tag)
    push.write_version_tag(session, archive.contents.tag, archive.image)
    return new


def _store_records(session: RegistrySession, archive: CheckedArchive) -> int:
    store, digest = session.home, archive.image.digest
    by_subject: dict[str, list[CheckedRecord]] = defaultdict(list)
    for record in archive.records:
        by_subject[record.location.subject.digest].append(record)
    store.client.put_document(EMPTY)
    own = by_subject.pop(digest, [])
    # Bad news comes first, so that an import which is killed never leaves a pass without the failure beside it.
    new = sum(_file(store, archive, subject, records) for subject, records in by_subject.items())
    new += _file(store, archive, digest, [record for record in own if record.entry.outlives_its_image])
    attachments = [archive.files.manifest(each).as_referrer for each in archive.contents.attachments]
    new += _file(store, archive, digest, [r for r in own if not r.entry.outlives_its_image], attachments)
    for other in map(session.store, session.places[1:]):
        for subject in (digest, *by_subject):
            if other.client.resolve(subject) and (manifest := store.client.manifest(subject)):
                other.receive(store, manifest)
    return new


def _file(
    store: AttestationStore,
    archive: CheckedArchive,
    subject: str,
    records: Sequence[CheckedRecord],
    attachments: Sequence[Descriptor] = (),
) -> int:
    """Of an image that the site lacks, it stores the kept copies alone, which wait for it."""
    has_image = store.client.resolve(subject) is not None
    filed = {(entry.mark, entry.is_copy) for entry in store.filed_under(subject, with_copies=True)}

    def is_filed(entry: RecordEntry) -> bool:
        needed = [*([False] if has_image else []), *([True] if entry.outlives_its_image else [])]
        return all((entry.mark, is_copy) in filed for is_copy in needed)

    lines: dict[RecordEntry, Location | None] = {}
    # A build record vouches for the others being there.
    lacking = sorted((r for r in records if not is_filed(r.entry)), key=lambda record: record.kind == "build")
    for record in lacking:
        at = None if record.value is None or isinstance(record.value, Evidence) else record.value.at
        entry, location = record.entry, msgspec.structs.replace(record.location, at=at)
        store.client.put_document(archive.files.document(location.bundle.digest))
        if has_image:
            lines |= store.put(entry.kind, entry.note, location, record.keys)
        else:
            lines |= store.keep(entry, location, record.keys)
    store.file(subject, lines, attachments)
    return len(lacking)


def _checked(
    session: RegistrySession, files: OciLayout, contents: TableOfContents, record: CarriedRecord
) -> CheckedRecord:
    if record.kind in MOVES:
        raise files.damaged("it holds the move of a channel")
    try:
        data = files.document(record.location.bundle.digest)
        signed = checked_record(record, data, session.keyring(None), session.variant)
    except UnknownKey as error:
        # The gate here would pass over it, even if it is a ban.
        raise _distrusted(contents, f"its {record.kind} record", "unknown", str(error)) from error
    except ValueError as error:
        raise files.damaged(f"its {record.kind} record cannot be read: {error}") from error
    return CheckedRecord(record.kind, record.location, signed.value if signed else None)


def _distrusted(contents: TableOfContents, what: str, trust: Trust, key: str) -> Refused:
    code, words = DISTRUST[trust]
    is_unknown = trust == "unknown"
    name = "".join(filter(str.isalnum, key))[:12] if is_unknown else key
    remedy = (
        "bring pins/keys/ up to date with the exporter's"
        if is_unknown
        else "export it again, with a trusted key"
    )
    reason = Reason(code, None, f"{what} {words.format(key=name)}", remedy)
    return Refused(f"{contents.variant} {contents.tag[:128]} is not imported", [reason])
