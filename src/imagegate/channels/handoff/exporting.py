"""Gathering a release, its controls and its records, and writing them into one archive."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from imagegate.attest import bundle, reading
from imagegate.attest.entries import DECISIONS, FAILED, MOVES, Location, RecordEntry
from imagegate.attest.records import Attestation, ChannelMove, DamagedRecord, Predicate, Rejection, short
from imagegate.attest.store import AttestationStore
from imagegate.channels import bans
from imagegate.channels.handoff import layout, resolving
from imagegate.channels.handoff.contents import (
    PREDICATE_TYPE,
    CarriedRecord,
    TableOfContents,
    UnknownKey,
    checked_record,
    manifests_under,
)
from imagegate.channels.images import attaching, stage_rules
from imagegate.channels.images.pushed import PushedImage
from imagegate.channels.session import RegistrySession
from imagegate.errors import Refused
from imagegate.gate.stage_status import is_difference
from imagegate.registry.client import Client, in_parallel
from imagegate.registry.manifests import Corrupt, Descriptor, Manifest
from imagegate.verify.evidence import Evidence


@dataclass(frozen=True)
class ExportPlan:
    """What an archive will hold."""

    image: PushedImage
    contents: TableOfContents
    # Manifests and bundles, which have been read already.
    documents: Sequence[bytes]
    # Configs and layers, each with the registry that has it.
    blobs: Mapping[str, tuple[Descriptor, Client]]
    # The layers that the site has.
    left_out: Sequence[Descriptor]

    @property
    def size(self) -> int:
        """The bytes of all blobs."""
        return sum(map(len, self.documents)) + sum(blob.size for blob, _ in self.blobs.values())


@dataclass(frozen=True)
class _Found:
    record: CarriedRecord
    data: bytes
    signed: Attestation[Predicate] | None


def plan_export(session: RegistrySession, name: str, since: Sequence[str], dry: bool) -> ExportPlan:
    """Returns what an archive of this image holds. Unless `dry`, this machine's failures are attached first."""
    signer, image = session.trusted_signer(None), resolving.read_tagged(session, name)
    is_version_tag = ":" not in name and name not in session.config.channels
    tag = name if is_version_tag else bans.version_of(image).tag or short(image.digest)
    stores = [session.store(place) for place in session.places]
    promotions = reading.promotions_of(stores, image.digest, session.keyring(None))
    _refuse_unfit(session, image, tag, promotions)
    known_here = stage_rules.rules_today(session, image, promotions).records.evidence
    if not dry and (failures := [e.value for e in known_here if not e.record]):
        attaching.attach(session, image.manifest, failures, signer)

    home, controls = session.home.client, _controls(session, image)
    entries = {entry.mark: (store, entry) for store in stores[::-1] for entry in store.about(image.digest)}
    attachments = [(s.client, s.client.required_manifest(e.digest)) for s, e in entries.values() if e.digest]
    news = {
        entry.mark: (store, entry)
        for store in stores
        for entry in store.tagged([*DECISIONS, "evidence"])
        if entry.kind in DECISIONS or entry.note == FAILED
    }
    wanted = [(s, e) for s, e in {**news, **entries}.values() if e.kind not in MOVES and not e.digest]
    found = _worth_carrying(image, [*filter(None, in_parallel(lambda w: _read(session, image, *w), wanted))])

    roots = [(home, image.manifest), *((home, control) for control in controls), *attachments]
    manifests = [
        (client, m) for client, root in roots for m in manifests_under([root], client.required_manifest)
    ]
    blobs = {
        blob.digest: (blob, client) for client, manifest in manifests for blob in _held(client, manifest)
    }
    at_site = {layer.digest for earlier in since for layer in _layers(session, earlier)}
    contents = TableOfContents(
        **session.authorship(image.digest),
        tag=tag,
        controls=tuple(control.digest for control in controls),
        attachments=tuple(manifest.digest for _, manifest in attachments),
        records=tuple(each.record for each in found),
        since=tuple(since),
    )
    return ExportPlan(
        image,
        contents,
        list(dict.fromkeys([*(manifest.raw for _, manifest in manifests), *(each.data for each in found)])),
        {digest: blob for digest, blob in blobs.items() if digest not in at_site},
        [blob for blob, _ in blobs.values() if blob.digest in at_site],
    )


def write_archive(
    session: RegistrySession, plan: ExportPlan, file: IO[bytes], progress: Callable[[int], None]
) -> None:
    """Signs the table of contents, and writes the archive. Layers pass through memory a piece at a time."""
    name, signer = str(session.home.repository), session.trusted_signer(None)
    sealed = bundle.seal(name, plan.image.digest, PREDICATE_TYPE, plan.contents, signer)
    writer = layout.LayoutWriter(file)

    def pieces(client: Client, blob: Descriptor) -> Iterator[bytes]:
        for piece in client.stream(blob):
            progress(file.tell())
            yield piece

    for data in (sealed, *plan.documents):
        writer.add_blob(Descriptor.of("", data), [data])
    for blob, client in plan.blobs.values():
        writer.add_blob(blob, pieces(client, blob))
    writer.finish(layout.index_of(plan.image.manifest, plan.contents.tag, Descriptor.of("", sealed).digest))


def _refuse_unfit(
    session: RegistrySession, image: PushedImage, tag: str, promotions: Sequence[ChannelMove]
) -> None:
    """A rollback is a move of a channel here, and cannot travel. A rejection can, and says more."""
    is_rejected = any(rejection.from_known_key for rejection in image.records.rejections)
    withdrawn = [] if is_rejected else list(resolving.withdrawals(session, image, promotions))
    if reasons := [*resolving.tag_objections(session, image, tag), *withdrawn]:
        reject = f'invoke reject --variant={session.variant} --digest={image.digest} --reason="WHY"'
        raise Refused(
            f"{session.variant} {tag} may not be exported",
            reasons,
            remedy=f"To warn a site that has it already, ban it and export it then: {reject}"
            if withdrawn
            else "",
            fields={"digest": image.digest},
        )


def _controls(session: RegistrySession, image: PushedImage) -> list[Manifest]:
    build = image.records.build
    digests = dict.fromkeys(build.controls.values() if build else ())
    return [*filter(None, map(session.home.client.manifest, digests))]


def _layers(session: RegistrySession, name: str) -> list[Descriptor]:
    image = resolving.read_tagged(session, name)
    roots = [image.manifest, *_controls(session, image)]
    return [
        layer for m in manifests_under(roots, session.home.client.required_manifest) for layer in m.layers
    ]


def _held(client: Client, manifest: Manifest) -> list[Descriptor]:
    return [blob for blob in manifest.blobs if not blob.urls or client.has_blob(blob.digest)]


def _read(
    session: RegistrySession, image: PushedImage, store: AttestationStore, entry: RecordEntry
) -> _Found | None:
    """None for a record that counts for nothing here: one that was deleted, or a stranger's."""
    try:
        if (location := store.locate(entry)) is None:
            return None
        record = CarriedRecord(entry.kind, Location(location.subject, location.bundle))
        data = store.client.document(location.bundle)
        return _Found(record, data, checked_record(record, data, session.keyring(None), session.variant))
    except UnknownKey:
        return None
    except (ValueError, Corrupt) as error:
        damaged = DamagedRecord(
            entry.kind, f"{store.repository}:{entry.name}", str(error).splitlines()[0][:300]
        )
        reason = resolving.reason_writer(session, image).damaged(damaged)
        raise Refused(f"{session.variant} {short(image.digest)} may not be exported", [reason]) from error


def _worth_carrying(image: PushedImage, found: Sequence[_Found]) -> list[_Found]:
    """All of the image's own. Of other images: rejections, and conclusive failures with what answers them.

    Any other failure is undone by a later pass, and would block at the site for want of that.
    """

    def is_bad_news(each: _Found) -> bool:
        value = each.signed.value if each.signed else None
        if isinstance(value, Evidence):
            return bool(value.conclusive) and not is_difference(value)
        return isinstance(value, Rejection)

    marred = {each.record.location.subject.digest for each in found if is_bad_news(each)}
    return [
        each
        for each in found
        if (subject := each.record.location.subject.digest) == image.digest
        or is_bad_news(each)
        or (subject in marred and each.record.kind in DECISIONS)
    ]
