"""Manifests and indexes. Their bytes are kept as they came, since writing them anew changes the digest."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from imagegate.errors import BadInput, Unavailable
from imagegate.hashing import sha256
from imagegate.reference import checked_digest

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_LIST = "application/vnd.docker.distribution.manifest.list.v2+json"
MEDIA_TYPES = (OCI_MANIFEST, OCI_INDEX, DOCKER_MANIFEST, DOCKER_LIST)

LARGEST_MANIFEST = 4 << 20
DEEPEST_INDEX = 4


class Corrupt(Unavailable):
    """A registry served bytes that are not what their digest or their kind says."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem, remedy="Check the registry's storage, and any proxy in front of it.")


def digest_of(data: bytes) -> str:
    """Returns the OCI digest of the bytes: `sha256:` and their hash."""
    return f"sha256:{sha256(data)}"


class Platform(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What an index says that one of its images runs on."""

    architecture: str = ""
    os: str = ""
    variant: str | None = None


class Descriptor(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """An OCI content descriptor, which points to a blob or a manifest."""

    media_type: str
    digest: str
    size: int
    artifact_type: str | None = None
    annotations: dict[str, str] | None = None
    # Where a layer lies that registries do not hold.
    urls: tuple[str, ...] | None = None
    platform: Platform | None = None

    def __post_init__(self) -> None:
        # It becomes part of a URL.
        checked_digest(self.digest)

    @classmethod
    def of(cls, media_type: str, data: bytes) -> "Descriptor":
        """Returns the descriptor of these bytes."""
        return cls(media_type=media_type, digest=digest_of(data), size=len(data))

    def annotation(self, name: str) -> str:
        """Returns the value of an annotation, or "" if it is not set."""
        return (self.annotations or {}).get(name, "")


class ManifestContent(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The fields of an image manifest or an index."""

    schema_version: int
    media_type: str | None = None
    artifact_type: str | None = None
    config: Descriptor | None = None
    layers: tuple[Descriptor, ...] | None = None
    manifests: tuple[Descriptor, ...] | None = None
    subject: Descriptor | None = None
    annotations: dict[str, str] | None = None


@dataclass(frozen=True)
class Manifest:
    """An image manifest or an index, with the exact bytes that give its digest."""

    raw: bytes
    digest: str
    media_type: str
    content: ManifestContent

    @classmethod
    def parse(cls, raw: bytes, where: str) -> "Manifest":
        """Returns the manifest that `raw` holds. Raises Corrupt, naming `where`, for anything else."""
        try:
            content = msgspec.json.decode(raw, type=ManifestContent)
        except (ValueError, RecursionError, msgspec.DecodeError, BadInput) as error:
            raise Corrupt(f"{where} is not a manifest: {str(error).splitlines()[0][:200]}") from error
        media_type = content.media_type or (OCI_MANIFEST if content.config else OCI_INDEX)
        is_image = media_type in (OCI_MANIFEST, DOCKER_MANIFEST)
        # A document that is both at once would be one image to us, and another to an engine.
        is_clear = (content.config and not content.manifests) if is_image else not content.config
        if content.schema_version != 2 or media_type not in MEDIA_TYPES or not is_clear:
            raise Corrupt(f"{where} is neither an image manifest nor an index of schema version 2")
        return cls(raw, digest_of(raw), media_type, content)

    @classmethod
    def of(cls, content: ManifestContent) -> "Manifest":
        """Returns a new manifest with this content."""
        return cls.parse(msgspec.json.encode(content), "a new manifest")

    @classmethod
    def index_of(cls, children: Iterable[Descriptor]) -> "Manifest":
        """Returns a new OCI index of these manifests."""
        return cls.of(ManifestContent(schema_version=2, media_type=OCI_INDEX, manifests=tuple(children)))

    @property
    def children(self) -> tuple[Descriptor, ...]:
        """Returns the manifests that an index lists. An image has none."""
        return self.content.manifests or ()

    @property
    def layers(self) -> tuple[Descriptor, ...]:
        """Returns an image's layers, bottom first. An index has none."""
        return self.content.layers or ()

    @property
    def blobs(self) -> tuple[Descriptor, ...]:
        """Returns an image's config and layers. An index has none."""
        return (self.content.config, *self.layers) if self.content.config else ()

    @property
    def descriptor(self) -> Descriptor:
        """Returns the descriptor that points to this manifest."""
        return Descriptor(media_type=self.media_type, digest=self.digest, size=len(self.raw))

    @property
    def as_referrer(self) -> Descriptor:
        """Returns the descriptor by which the index of its subject's referrers lists it."""
        config = self.content.config
        kind = self.content.artifact_type or (config.media_type if config else None)
        return msgspec.structs.replace(
            self.descriptor, artifact_type=kind, annotations=self.content.annotations
        )
