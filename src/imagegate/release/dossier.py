"""All that the registry knows of one release. Read-only: it needs no engine, and pulls no layer."""

from dataclasses import dataclass

from imagegate.reference import Reference
from imagegate.release import assessing, reading
from imagegate.release.gate import Verdict
from imagegate.release.promotion import Request, assess
from imagegate.release.pushed_image import PushedImage, read_image
from imagegate.release.records import Move
from imagegate.release.site import Site


@dataclass(frozen=True)
class Dossier:
    # By digest.
    reference: Reference
    image: PushedImage
    # Its own, into whatever channel.
    promotions: tuple[Move, ...]
    rules: assessing.Rules

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(sorted({build.value.tag for build in self.image.records.builds if build.trusted}))

    @property
    def accepted(self) -> set[str]:
        """The records that its promotions rested on."""
        return {ground.record for promotion in self.promotions for ground in promotion.grounds}

    @property
    def source_caution(self) -> str:
        """What keeps a commit from saying what it was released from, or ""."""
        build = self.image.records.build
        files = [*(build.uncommitted if build else ()), *(f for p in self.promotions for f in p.uncommitted)]
        if files:
            return f"It was released from a dirty tree, with uncommitted changes to {', '.join(dict.fromkeys(files))}."
        if build and build.commit is None:
            return "It was released from a folder outside git, so no commit says what went into it."
        return "It was pushed from a dirty tree." if build and build.commit and build.commit.dirty else ""


def read_dossier(site: Site, name: str) -> Dossier:
    """`name` is a version tag, a channel or a digest."""
    manifest, keyring = site.require(name), site.keyring(None)
    store = site.store(name if name in site.policy.channels else None)
    stores = [store, site.home, *site.stores_in_reach()]
    image = read_image(site, manifest, stores, keyring)
    promotions = reading.promotions_of(stores, image.digest, keyring)
    reference = store.repository.with_digest(manifest.digest)
    return Dossier(reference, image, promotions, assessing.rules_today(site, image, promotions))


def verdicts(site: Site, digest: str) -> dict[str, Verdict]:
    """What each channel's gate would say now. Raises Drift where the repository's pins are stale."""
    return {channel: assess(site, Request(digest, channel)).verdict for channel in site.policy.channels}
