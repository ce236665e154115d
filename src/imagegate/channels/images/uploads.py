"""Storing an image in a registry by its digest, before anything is signed about it."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from imagegate.attest.entries import TAG_PREFIX
from imagegate.attest.records import short
from imagegate.attest.store import AttestationStore
from imagegate.image.oci.pushing import push_blobs
from imagegate.image.oci.stacked import StackedImage
from imagegate.registry.manifests import (
    DOCKER_LIST,
    DOCKER_MANIFEST,
    OCI_INDEX,
    Manifest,
    ManifestContent,
    Platform,
)


def upload(store: AttestationStore, image: StackedImage) -> Manifest:
    """Returns the image's manifest in the store, and pushes what that lacks."""
    prefix = _prefix(image.summary.id)
    tag = next((tag for tag in store.tags if tag.startswith(prefix)), None)
    found = store.client.manifest(tag) if tag else None
    if found and found.content.config and found.content.config.digest == image.summary.id:
        return found
    return keep(store, push_blobs(image, store.client), image.summary.id)


def upload_joined(store: AttestationStore, images: Sequence[StackedImage]) -> Manifest:
    """Returns the manifest of the one image, or else an index of them all, which it pushes with them."""
    manifests = [upload(store, image) for image in images]
    if len(manifests) == 1:
        return manifests[0]
    children = tuple(
        replace(manifest.descriptor, platform=msgspec.convert(image.config, Platform))
        for image, manifest in zip(images, manifests, strict=True)
    )
    kind = DOCKER_LIST if all(child.media_type == DOCKER_MANIFEST for child in children) else OCI_INDEX
    return keep(store, Manifest.of(ManifestContent(schema_version=2, media_type=kind, manifests=children)))


def keep(store: AttestationStore, manifest: Manifest, name: str = "") -> Manifest:
    """Stores a manifest under a tag that keeps it from a registry's clean-up, and that never has to move."""
    tag = f"{_prefix(name or manifest.digest)}{short(manifest.digest)[:6]}"
    if store.client.resolve(tag) != manifest.digest:
        store.client.put_manifest(manifest, tag)
        store.refresh()
    return manifest


def _prefix(digest: str) -> str:
    return f"{TAG_PREFIX}upload.{short(digest)}."
