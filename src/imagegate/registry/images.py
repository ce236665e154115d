"""What a registry says of an image, read without a layer."""

from dataclasses import dataclass

import msgspec

from imagegate.registry.client import Client
from imagegate.registry.manifests import DEEPEST_INDEX, Corrupt, Manifest

_MOST_PLATFORMS = 64


class ImageConfig(msgspec.Struct, frozen=True, rename="pascal"):
    """The `config` object of an OCI image configuration."""

    env: tuple[str, ...] | None = None
    labels: dict[str, str] | None = None
    user: str | None = None
    working_dir: str | None = None
    entrypoint: tuple[str, ...] | None = None
    cmd: tuple[str, ...] | None = None


class _RootFs(msgspec.Struct, frozen=True):
    diff_ids: tuple[str, ...] | None = None


class _ConfigBlob(msgspec.Struct):
    rootfs: _RootFs = _RootFs()
    architecture: str = ""
    config: ImageConfig | None = None


@dataclass(frozen=True)
class PlatformImage:
    """The image for one platform: its manifest and its configuration."""

    manifest: Manifest
    config_digest: str
    architecture: str
    settings: ImageConfig
    # The digests of the unpacked layers, by which an engine knows them.
    diff_ids: tuple[str, ...] = ()

    @property
    def platform(self) -> str:
        """Returns the platform as Docker spells it, such as `linux/amd64`."""
        return f"linux/{self.architecture}"

    @property
    def size(self) -> int:
        """Returns the compressed size of the layers, which is what a pull downloads."""
        return sum(layer.size for layer in self.manifest.layers)


def platform_images(client: Client, manifest: Manifest, depth: int = 0) -> list[PlatformImage]:
    """Returns the one image of a manifest, or those of an index, less the attestations that BuildKit puts there."""
    where = f"{client.repository}@{manifest.digest}"
    if blob := manifest.content.config:
        try:
            config = msgspec.json.decode(client.document(blob), type=_ConfigBlob)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise Corrupt(f"{where} has no image config: {error}") from error
        settings, diff_ids = config.config or ImageConfig(), config.rootfs.diff_ids or ()
        return [PlatformImage(manifest, blob.digest, config.architecture, settings, diff_ids)]
    if depth >= DEEPEST_INDEX or len(manifest.children) > _MOST_PLATFORMS:
        raise Corrupt(f"{where} is past the limit of {DEEPEST_INDEX} indexes deep, or {_MOST_PLATFORMS} wide")
    return [
        image
        for child in manifest.children
        for image in platform_images(client, client.required_manifest(child.digest), depth + 1)
        if image.architecture != "unknown"
    ]
