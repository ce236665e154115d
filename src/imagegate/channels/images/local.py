"""The working tree's image, with this machine's results and decisions, and the registry's if it was pushed."""

from collections.abc import Sequence
from dataclasses import dataclass

from imagegate.attest import keys, reading
from imagegate.attest.records import Attestations, Build, now
from imagegate.channels import policy
from imagegate.channels.images import attaching, unsigned
from imagegate.channels.images.pushed import PushedImage, read_image
from imagegate.channels.session import NothingPushed, RegistrySession
from imagegate.engine.client import Image
from imagegate.gate import judge
from imagegate.gate.stage_status import StageRule, StageStatus, stage_status
from imagegate.image.build.image import BuiltVariant
from imagegate.image.labels import BuildLabels
from imagegate.image.variant import Variant


@dataclass(frozen=True)
class LocalImage:
    """An image in an engine, with all that is known of its stages."""

    pushed: PushedImage | None
    # What a push attaches: the results that have not lapsed, and the decisions.
    attachments: Sequence[attaching.Attachment]
    # The registry's, with those.
    records: Attestations
    # In no channel in particular.
    rules: Sequence[StageRule]

    @property
    def stages(self) -> list[StageStatus]:
        """Where each stage stands now."""
        return [stage_status(rule, self.records, now()) for rule in self.rules]


def read_local(session: RegistrySession, built: BuiltVariant) -> LocalImage:
    """Returns what this machine and the registry know of the image."""
    try:
        builds = earlier_builds(session, built.id)
    except NothingPushed:
        builds = []
    manifest = session.home.client.manifest(builds[-1].digest) if builds else None
    return known_here(
        built, read_image(session, manifest, [session.home], session.keyring(None)) if manifest else None
    )


def known_here(built: BuiltVariant, pushed: PushedImage | None = None) -> LocalImage:
    """Returns what this machine knows of the image, beside what `pushed` says. It asks no registry."""
    return known_of(built.variant, [each.image for each in built.images], pushed, built.id)


def known_of(
    variant: Variant, images: Sequence[Image], pushed: PushedImage | None, joined_id: str = ""
) -> LocalImage:
    """Returns the same for any image, or for one of each platform, which then have a `joined_id`."""
    labels, signed = BuildLabels.read(images[0].labels), pushed.records if pushed else Attestations()
    platforms: dict[str, tuple[str, ...]] = {f"linux/{image.architecture}": (image.id,) for image in images}
    results = unsigned.local_results(variant.name, [image.id for image in images])
    asked = policy.policy_for(
        variant,
        labels,
        [*results, *(e.value for e in signed.evidence if e.from_known_key)],
        signed.build.ignored_inputs if signed.build else {},
    )
    attachments = [
        *unsigned.unlapsed(results, asked.live, variant),
        *unsigned.kept_decisions(joined_id or images[0].id, variant.name),
    ]
    records = unsigned.with_unsigned(signed, attachments)
    return LocalImage(pushed, attachments, records, judge.stage_rules(asked, [labels], platforms, records))


def earlier_builds(session: RegistrySession, image_id: str) -> list[Build]:
    """Returns the pushes of this image under a trusted key or this machine's own, oldest first."""
    keyring, signer = session.keyring(None), keys.configured_signer()
    return reading.builds_of_image(
        session.home, image_id, attaching.with_own_key(keyring, signer) if signer else keyring
    )
