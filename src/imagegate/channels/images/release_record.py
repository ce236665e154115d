"""All that the registry knows of one release. Read-only: it needs no engine, and pulls no layer."""

from dataclasses import dataclass

from imagegate.attest import reading
from imagegate.attest.records import ChannelMove
from imagegate.channels.images import stage_rules
from imagegate.channels.images.pushed import PushedImage, read_image
from imagegate.channels.promotion import PromotionRequest, assess
from imagegate.channels.session import RegistrySession
from imagegate.gate.judge import Verdict
from imagegate.gate.reasons import change_message
from imagegate.gate.stage_status import is_difference
from imagegate.reference import Reference


@dataclass(frozen=True)
class ReleaseRecord:
    """A pushed image with its promotions, and the rules by which its stages are shown."""

    # By digest.
    reference: Reference
    image: PushedImage
    # Its own, into whatever channel.
    promotions: tuple[ChannelMove, ...]
    rules: stage_rules.Rules

    @property
    def tags(self) -> tuple[str, ...]:
        """Its version tags."""
        return tuple(sorted({build.value.tag for build in self.image.records.builds if build.trusted}))

    @property
    def accepted(self) -> set[str]:
        """The records that its promotions rested on. A difference is among them once its own channel has taken it."""
        entered = {promotion.channel for promotion in self.promotions}
        results = (e for e in self.image.records.evidence if e.value.against and is_difference(e.value))
        settled = {
            e.record: e.value.against is not None and e.value.against.channel in entered for e in results
        }
        rested_on = {record.record for promotion in self.promotions for record in promotion.accepted}
        return {record for record in (*rested_on, *settled) if settled.get(record, True)}

    @property
    def changes(self) -> list[str]:
        """A line on each difference from an earlier release that a promoter accepted for it."""
        return [change_message(change, each.reason) for each in self.promotions for change in each.changes]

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


def read_release_record(session: RegistrySession, name: str) -> ReleaseRecord:
    """Returns all that the registries know of the image that a version tag, a channel or a digest names."""
    manifest, keyring = session.require(name), session.keyring(None)
    store = session.store(name if name in session.config.channels else None)
    stores = [store, session.home, *session.stores_in_reach()]
    image = read_image(session, manifest, stores, keyring)
    promotions = reading.promotions_of(stores, image.digest, keyring)
    reference = store.repository.with_digest(manifest.digest)
    return ReleaseRecord(reference, image, promotions, stage_rules.rules_today(session, image, promotions))


def verdicts(session: RegistrySession, digest: str) -> dict[str, Verdict]:
    """Returns what each channel's gate would say now. Raises Drift where the repository's pins are stale."""
    return {
        channel: assess(session, PromotionRequest(digest, channel)).verdict
        for channel in session.config.channels
    }
