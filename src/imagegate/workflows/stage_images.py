"""Getting images to where their stages run. An engine is connected only for a stage that runs on one."""

import threading
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from imagegate.channels.push import upload_image
from imagegate.channels.session import RegistrySession
from imagegate.config.stages import BaseStage
from imagegate.engine.client import Engine, Image
from imagegate.engine.connect import connect
from imagegate.errors import BadInput
from imagegate.image.build.image import BuiltImage
from imagegate.image.oci.image import OciImage, summary_of
from imagegate.image.oci.pulling import pulled
from imagegate.image.variant import Variant
from imagegate.reference import Reference
from imagegate.registry.client import Client
from imagegate.registry.images import PlatformImage, platform_images
from imagegate.registry.manifests import Corrupt
from imagegate.verify.executors.lookup import is_on_cluster
from imagegate.verify.executors.protocol import NotRun, PushedAs


@dataclass
class StageImages:
    """The `ImageSources` of one run of some stages."""

    variant: Variant
    stages: Collection[BaseStage]
    # By the image's ID.
    _references: dict[str, Reference] = field(default_factory=dict)
    _pushed: dict[str, PushedAs] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def of(cls, built: BuiltImage, stages: Collection[BaseStage]) -> "StageImages":
        """Returns the sources for an image that was built here. If a cluster is to run it, it is pushed by digest."""
        images = cls(built.variant, stages)
        if images.needs_registry:
            session = RegistrySession(built.variant.repository, built.variant.name, pushes=True)
            images._references |= upload_image(session, built)
        return images

    @property
    def needs_engine(self) -> bool:
        """Returns whether any of the stages runs on an engine."""
        return self._any_on_engine(self.stages)

    @property
    def needs_registry(self) -> bool:
        """Returns whether any of the stages runs on a cluster, which pulls its images."""
        return any(is_on_cluster(self.variant, stage) for stage in self.stages)

    def engine(self) -> Engine:
        """Returns the variant's engine."""
        return connect(self.variant.config.runs_on)

    def ready(self, image: OciImage) -> Image:
        """Returns an image that was built here. The engine is given it only if one of the stages runs there."""
        return image.in_engine() if self.needs_engine else image.summary

    def fetch(self, reference: Reference, stages: Iterable[BaseStage] | None = None) -> Image:
        """Returns a registry's image for these stages, or all. It is pulled only if one of them runs on an engine."""
        if self.variant.platform:
            reference = _narrowed(reference, self.variant)
        if self._any_on_engine(self.stages if stages is None else stages):
            image = pulled(self.engine(), reference)
        else:
            found = _platform_image(reference, None)
            image = summary_of(found.config_digest, found.architecture, found.diff_ids, found.settings)
            image = replace(image, size=found.size, repo_digests=(str(reference),))
            self._pushed[image.id] = _pushed_as(reference, found)
        self._references[image.id] = reference
        return image

    def pushed(self, image: Image) -> PushedAs:
        """Returns where a cluster pulls the image from."""
        with self._lock:
            if image.id not in self._pushed:
                if not (reference := self._references.get(image.id)):
                    raise NotRun(
                        f"a cluster cannot pull the image {image.short_id}, which is in no registry",
                        remedy=f"Push it with its controls: invoke push {self.variant.flags} --tag=TAG",
                    )
                self._pushed[image.id] = _pushed_as(reference, _platform_image(reference, image.architecture))
            return self._pushed[image.id]

    def name(self, image: Image) -> str:
        """Returns what names exactly this image to another program: its reference if it has one, or else its ID."""
        return str(self._references.get(image.id, image.handle))

    def _any_on_engine(self, stages: Iterable[BaseStage]) -> bool:
        return not all(is_on_cluster(self.variant, stage) for stage in stages)


def _narrowed(reference: Reference, variant: Variant) -> Reference:
    """Asked for an index, an engine would take its own platform."""
    if (found := _platform_image(reference, variant.architecture)).platform != variant.platform:
        raise BadInput(
            f"{reference} has no image for {variant.platform}, which {variant.described_in} lists",
            remedy="Name the platforms that it has with --platform, or release it again.",
        )
    return reference.with_digest(found.manifest.digest)


def _platform_image(reference: Reference, architecture: str | None) -> PlatformImage:
    client = Client(reference)
    images = platform_images(client, client.required_manifest(str(reference.digest)))
    if not images:
        raise Corrupt(f"{reference} is an index that holds no image")
    return next((image for image in images if image.architecture == architecture), images[0])


def _pushed_as(reference: Reference, image: PlatformImage) -> PushedAs:
    digests = frozenset({str(reference.digest), image.manifest.digest, image.config_digest})
    return PushedAs(reference.with_digest(image.manifest.digest), digests)
