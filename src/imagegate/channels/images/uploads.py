"""Storing an image in a registry by its digest, before anything is signed about it."""

from imagegate.attest.entries import TAG_PREFIX
from imagegate.attest.records import short
from imagegate.attest.store import AttestationStore
from imagegate.image.oci.pushing import push_blobs
from imagegate.image.oci.stacked import StackedImage
from imagegate.registry.manifests import Manifest


def upload(store: AttestationStore, image: StackedImage) -> Manifest:
    """Returns the image's manifest in the store, and pushes what that lacks."""
    prefix = _prefix(image.summary.id)
    tag = next((tag for tag in store.tags if tag.startswith(prefix)), None)
    found = store.client.manifest(tag) if tag else None
    if found and found.content.config and found.content.config.digest == image.summary.id:
        return found
    return keep(store, push_blobs(image, store.client), image.summary.id)


def keep(store: AttestationStore, manifest: Manifest, name: str = "") -> Manifest:
    """Stores a manifest under a tag that keeps it from a registry's clean-up, and that never has to move."""
    tag = f"{_prefix(name or manifest.digest)}{short(manifest.digest)[:6]}"
    if store.client.resolve(tag) != manifest.digest:
        store.client.put_manifest(manifest, tag)
        store.refresh()
    return manifest


def _prefix(digest: str) -> str:
    return f"{TAG_PREFIX}upload.{short(digest)}."
