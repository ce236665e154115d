"""A base in a registry, which is known by its manifest and config without a pull."""

import io
from collections.abc import Callable, Mapping
from typing import Any

from imagegate.engine.client import Image
from imagegate.errors import BadInput, Unavailable
from imagegate.host import blobs
from imagegate.image.oci.image import EngineAccess, OciImage, read_config
from imagegate.image.oci.layer import Layer, StoredBlob, client_of
from imagegate.image.oci.pulling import pulled
from imagegate.reference import Reference
from imagegate.registry.manifests import DEEPEST_INDEX, Corrupt, Manifest


class PullableImage(OciImage):
    """One platform's image of a reference by digest. Its documents are kept in the cache."""

    def __init__(
        self, access: EngineAccess, reference: Reference, architecture: str, is_declared: bool
    ) -> None:
        """Without `is_declared`, `architecture` is the engine's own, and only chooses among those of an index."""
        self.access, self._client = access, client_of(reference.repository)
        # Those that lead from the pinned digest to the config.
        self.documents: list[bytes] = []
        self._manifest = self._manifest_for(reference, architecture)
        config = self._manifest.content.config
        assert config
        raw = self._document(config.digest, lambda: self._client.document(config))
        self._config, self.summary = read_config(raw, str(reference))
        if len(self.summary.layers) != len(self._manifest.layers):
            raise Corrupt(f"the manifest and the config of {reference} list other layers")
        if is_declared and self.summary.architecture != architecture:
            raise _lacks_platform(reference, architecture, [self.summary.architecture])
        # The classic store holds only one platform under the digest of an index.
        self._reference = reference.with_digest(self._manifest.digest) if is_declared else reference
        self.name = str(self._reference)
        self.layers = [
            Layer(diff_id, StoredBlob(reference.repository, blob))
            for diff_id, blob in zip(self.summary.layers, self._manifest.layers, strict=True)
        ]

    @property
    def config(self) -> Mapping[str, Any]:
        return self._config

    @property
    def media_type(self) -> str:
        return self._manifest.media_type

    def is_at_hand(self) -> bool:
        return bool((engine := self.access.find_running()) and engine.inspect(self.name))

    def _obtain(self) -> Image:
        image = pulled(self.engine, self._reference)
        if image.layers != self.summary.layers:
            raise Unavailable(
                f"the engine has another platform's image under {self.name}",
                details=[f"wanted: {self.summary.architecture}", f"found:  {image.architecture}"],
                remedy="Remove that image from the engine, or list the one that is meant under `platforms`.",
            )
        return image

    def _manifest_for(self, reference: Reference, architecture: str, depth: int = 0) -> Manifest:
        digest = str(reference.digest)
        raw = self._document(digest, lambda: self._client.required_manifest(digest).raw)
        manifest = Manifest.parse(raw, str(reference))
        if manifest.content.config:
            return manifest
        if depth >= DEEPEST_INDEX:
            raise Corrupt(f"{reference} nests indexes deeper than the limit of {DEEPEST_INDEX}")
        offered = [(c.platform, c) for c in manifest.children if c.platform and c.platform.os == "linux"]
        # Of several variants, the lowest runs on every processor of the architecture.
        fitting = [(p.variant or "", child.digest) for p, child in offered if p.architecture == architecture]
        if not fitting and (offered or len(manifest.children) != 1):
            raise _lacks_platform(reference, architecture, [p.architecture for p, _ in offered])
        chosen = min(fitting, key=lambda each: each[0])[1] if fitting else manifest.children[0].digest
        return self._manifest_for(reference.with_digest(chosen), architecture, depth + 1)

    def _document(self, digest: str, fetch: Callable[[], bytes]) -> bytes:
        blob = blobs.cached(digest.removeprefix("sha256:")) or blobs.of_stream(io.BytesIO(fetch()))
        self.documents.append(blobs.read_all(blob))
        return self.documents[-1]


def _lacks_platform(reference: Reference, wanted: str, offered: list[str]) -> BadInput:
    return BadInput(
        f"the base {reference} has no image for linux/{wanted}",
        details=[f"it has: {', '.join(f'linux/{each}' for each in offered) or 'none for Linux'}"],
        remedy="Name a base that has it, or correct `platforms` in the variant's image.yaml.",
    )
