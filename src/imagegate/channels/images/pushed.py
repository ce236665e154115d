"""An image in a registry, with what is on record about it. It needs no engine, and pulls no layer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from imagegate import console
from imagegate.attest import reading
from imagegate.attest.keys import Keyring
from imagegate.attest.records import Attestations
from imagegate.attest.store import AttestationStore
from imagegate.channels.images import unsigned
from imagegate.channels.session import NothingPushed, RegistrySession
from imagegate.errors import Unavailable
from imagegate.image.labels import BuildLabels
from imagegate.registry.images import PlatformImage, platform_images
from imagegate.registry.manifests import Manifest
from imagegate.verify.evidence import Evidence


@dataclass(frozen=True)
class PushedImage:
    """An image or an index in the variant's registry, with its attestations."""

    manifest: Manifest
    images: Sequence[PlatformImage]
    records: Attestations
    # Those that this machine has recorded, whether attached or not, and whether lapsed or not.
    local_failures: Sequence[Evidence]

    @property
    def digest(self) -> str:
        """The digest of its manifest or index."""
        return self.manifest.digest

    @property
    def labels(self) -> tuple[BuildLabels, ...]:
        """The labels of each platform."""
        return tuple(BuildLabels.read(image.settings.labels or {}) for image in self.images)

    @property
    def own_labels(self) -> BuildLabels:
        """The labels of its first platform, by which the variant's settings are chosen."""
        return self.labels[0] if self.images else BuildLabels()

    @property
    def platforms(self) -> dict[str, tuple[str, ...]]:
        """Each platform, with the digests that an engine may know its image by."""
        return {image.platform: (image.manifest.digest, image.config_digest) for image in self.images}


def read_image(
    session: RegistrySession, manifest: Manifest, stores: Iterable[AttestationStore], keyring: Keyring
) -> PushedImage:
    """Returns the image with the records of all these stores. The first of them must hold it."""
    stores = list(stores)
    images = platform_images(stores[0].client, manifest)
    ids = [manifest.digest, *(digest for i in images for digest in (i.manifest.digest, i.config_digest))]
    failures = [e for e in unsigned.local_results(session.variant, ids) if e.result == "failed"]
    return PushedImage(manifest, images, reading.read_records(stores, manifest.digest, keyring), failures)


def read_in_channel(session: RegistrySession, manifest: Manifest, channel: str) -> PushedImage:
    """Returns an image of this channel. Bad news is copied to its registry, so an outage at home stops nothing."""
    store, keyring = session.store(channel), session.keyring(channel)
    try:
        return read_image(session, manifest, [store, session.home], keyring)
    except (Unavailable, NothingPushed) as error:
        image = read_image(session, manifest, [store], keyring)
        if isinstance(error, Unavailable):
            console.warn(f"only {store.repository} was asked for failures and rejections: {error.problem}")
        return image
