"""The working tree's image, with this machine's results and decisions, and the registry's if it was pushed."""

from collections.abc import Sequence
from dataclasses import dataclass

from imagegate.image.build import Built
from imagegate.image.labels import BuildLabels
from imagegate.release import attaching, gate, keys, reading, terms, unsigned
from imagegate.release.pushed_image import PushedImage, read_image
from imagegate.release.records import Build, Records, now
from imagegate.release.site import NothingPushed, Site
from imagegate.release.stage_status import StageRule, StageStatus, stage_status


@dataclass(frozen=True)
class LocalImage:
    pushed: PushedImage | None
    # What a push attaches: the results that have not lapsed, and the decisions.
    attachments: Sequence[attaching.Attachment]
    # The registry's, with those.
    records: Records
    # In no channel in particular.
    rules: Sequence[StageRule]

    @property
    def stages(self) -> list[StageStatus]:
        return [stage_status(rule, self.records, now()) for rule in self.rules]


def read_local(site: Site, built: Built) -> LocalImage:
    """Returns what this machine and the registry know of the image."""
    try:
        builds = earlier_builds(site, built.image.id)
    except NothingPushed:
        builds = []
    manifest = site.home.client.manifest(builds[-1].digest) if builds else None
    return known_here(
        built, read_image(site, manifest, [site.home], site.keyring(None)) if manifest else None
    )


def known_here(built: Built, pushed: PushedImage | None = None) -> LocalImage:
    """Returns what this machine knows of the image, beside what `pushed` says. It asks no registry."""
    target, image = built.assembly.target, built.image
    labels, signed = BuildLabels.read(image.labels), pushed.records if pushed else Records()
    results = unsigned.local_results(target.name, [image.id])
    asked = terms.terms_for(target, labels, [*results, *(e.value for e in signed.evidence if e.heeded)], {})
    attachments = [
        *unsigned.unlapsed(results, asked.live, target),
        *unsigned.kept_decisions(image.id, target.name),
    ]
    records = unsigned.with_unsigned(signed, attachments)
    return LocalImage(pushed, attachments, records, gate.stage_rules(asked, [labels], {}, records))


def earlier_builds(site: Site, image_id: str) -> list[Build]:
    """Returns the pushes of this image under a trusted key or this machine's own, oldest first."""
    keyring, signer = site.keyring(None), keys.configured_signer()
    return reading.builds_of_image(
        site.home, image_id, attaching.with_own_key(keyring, signer) if signer else keyring
    )
