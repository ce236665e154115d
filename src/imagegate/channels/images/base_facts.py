"""What was learnt of a base, kept in the team's registry, so that an empty machine builds on it with no engine.

A push stores one manifest for it, and names that in its signed build record. Only such a record of a trusted key is
followed, since these facts decide what goes into an image.
"""

import io
import itertools
import tarfile
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from imagegate import console
from imagegate.attest import reading
from imagegate.attest.entries import EMPTY, EMPTY_BLOB
from imagegate.attest.store import AttestationStore
from imagegate.channels.images import uploads
from imagegate.channels.session import NothingPushed, RegistrySession
from imagegate.config.overlay_pins import base_hashes
from imagegate.config.pins import Pins
from imagegate.errors import Unavailable
from imagegate.hashing import fingerprint, sha256
from imagegate.host import blobs
from imagegate.image import facts
from imagegate.image.base.opening import engine_access, open_base
from imagegate.image.build.context import File
from imagegate.image.build.image import BuiltImage
from imagegate.image.oci.layer import StoredBlob, reader
from imagegate.image.oci.pullable import PullableImage
from imagegate.image.oci.pushing import upload
from imagegate.image.oci.tars import Member, make_layer
from imagegate.image.variant import Variant
from imagegate.reference import Reference
from imagegate.registry.manifests import OCI_MANIFEST, Descriptor, Manifest, ManifestContent

_TYPE = "application/vnd.imagegate.base-facts.v1"
# Of the pushes on a base. An older one serves if the newest is being pruned.
_MOST_TRIED = 3


class _Facts(msgspec.Struct, frozen=True):
    # By the ID of the base, or of the base with wheels: each fact by its name.
    images: dict[str, dict[str, msgspec.Raw]]
    # What is fetched only when it is needed, by the digest of its content: the list of files, and wheels' layers.
    blobs: dict[str, Descriptor]
    # The hash of each touched file by its real path, under a hash of the pins that decide those.
    pinned_under: str
    hashes: dict[str, str | None]


def publish(store: AttestationStore, built: BuiltImage) -> tuple[str, ...]:
    """Stores the facts of a pushed image's base, and returns their manifest's digest, or none if they are of no use."""
    prepared, client = built.plan.prepared, store.client
    if not isinstance(base := prepared.base, PullableImage) or prepared.stepped is not base:
        return ()
    surveyor = prepared.surveyor
    later = {
        layer.diff_id: StoredBlob.last_seen(layer.diff_id) for layer in surveyor.subject.layers if layer.tar
    }
    lazy = {digest: stored.blob for digest, stored in later.items() if stored} | dict(_index(store, built))
    ids = {base.summary.id, prepared.summary.id}
    document = msgspec.json.encode(
        _Facts({id_: dict(facts.all_about(id_)) for id_ in ids}, lazy, *_pinned(built.variant.pins)),
        order="sorted",
    )
    originals = (data for data in built.originals.data.values() if data is not None)
    files = {file.hash: file for file in map(File.of, [*base.documents, *originals])}
    archive = make_layer(
        {h: Member(tarfile.REGTYPE, 0o644, 0, 0, 0, "", f.size, h, f.open) for h, f in files.items()}
    )
    assert archive.tar
    layers = (
        upload(client, [document], f"sha256:{sha256(document)}"),
        upload(client, archive.tar(), archive.diff_id),
        *lazy.values(),
    )
    if not client.has_blob(EMPTY_BLOB.digest):
        client.put_document(EMPTY)
    content = ManifestContent(
        schema_version=2, media_type=OCI_MANIFEST, artifact_type=_TYPE, config=EMPTY_BLOB, layers=layers
    )
    return (uploads.keep(store, Manifest.of(content)).digest,)


def _index(store: AttestationStore, built: BuiltImage) -> Iterator[tuple[str, Descriptor]]:
    surveyor = built.plan.prepared.surveyor
    digest = surveyor.stored_index()
    if digest and (seen := StoredBlob.last_seen(digest)) and store.client.has_blob(seen.blob.digest):
        yield digest, seen.blob
        return
    # An image may have more files than a probe can list. A new file then takes an engine.
    with suppress(Unavailable):
        if index := surveyor.index():
            digest = f"sha256:{index.sha256}"
            yield digest, upload(store.client, [blobs.read_all(index)], digest)


def fetch(variant: Variant, pins: Pins | None = None) -> None:
    """Brings the facts of the variant's base into the cache, unless a running engine has that base.

    `pins` are the stored ones, where the variant's own are still being made. Where there are no facts to be had, the
    build asks an engine.
    """
    base = variant.pins.base
    if not (base.reference and base.digest):
        return
    if all(map(_is_in_engine, variant.per_platform())):
        return
    session = RegistrySession(variant.repository, variant.name)
    with suppress(Unavailable, NothingPushed), console.step("Looking for what is known of the base"):
        builds = reading.builds_on(session.home, base.digest, session.keyring(None))
        for build in itertools.islice(builds, _MOST_TRIED):
            manifests = [session.home.client.manifest(digest) for digest in build.base_facts]
            if manifests and all(m and _take(session.home, m, pins or variant.pins) for m in manifests):
                return


def _is_in_engine(variant: Variant) -> bool:
    if (engine := engine_access(variant).find_running()) is None:
        return False
    with suppress(Unavailable):
        base = variant.pins.base
        reference = Reference.parse(str(base.reference)).with_digest(str(base.digest))
        return (
            open_base(variant).is_at_hand()
            if variant.platform
            else engine.inspect(str(reference)) is not None
        )
    return False


def _take(store: AttestationStore, manifest: Manifest, pins: Pins) -> bool:
    document, archive = (StoredBlob(str(store.repository), blob) for blob in manifest.layers[:2])
    found = msgspec.json.decode(b"".join(document.chunks()), type=_Facts)
    hashes = dict(_pinned(pins.on(platform)) for platform in pins.platforms or [""]).get(
        found.pinned_under, {}
    )
    if differing := [path for path, digest in hashes.items() if found.hashes.get(path, digest) != digest]:
        console.warn(f"what {store.repository} knows of the base differs from the pins, as in {differing[0]}")
        return False
    # Each goes into the cache under its own hash, so nothing can pass for another file.
    with tarfile.open(fileobj=reader(archive.chunks()), mode="r|") as files:
        for member in files:
            if not blobs.path_of(member.name).exists() and (content := files.extractfile(member)):
                blobs.of_stream(io.BytesIO(content.read()))
    for digest, blob in found.blobs.items():
        StoredBlob(str(store.repository), blob).remember(digest)
    for image, known in found.images.items():
        for name, value in known.items():
            facts.note(image, name, value)
    return True


def _pinned(pins: Pins) -> tuple[str, dict[str, str | None]]:
    hashes = base_hashes(pins.overlays)
    by_place = {
        places[0]: hashes[path] for path, places in pins.locations.items() if places and path in hashes
    }
    return fingerprint(pins.base.digest, pins.requirements, pins.platform), by_place
