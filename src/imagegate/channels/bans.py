"""What a release is known by beyond its digest, so that a ban can follow it to another build."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from imagegate.attest.records import Ban, Commit, Version, now
from imagegate.channels import moves
from imagegate.channels.images.pushed import PushedImage
from imagegate.channels.session import RegistrySession
from imagegate.gate.versions import version_numbers
from imagegate.hashing import fingerprint


def version_of(image: PushedImage, tag: str | None = None) -> Version:
    """Returns the image's version under `tag`, or else under the tag that says most."""
    records, inputs = image.records, image.own_labels.inputs or None
    builds = [build.value for build in records.builds if build.trusted]
    if not builds:
        verified = (evidence.value.finished for evidence in records.evidence if evidence.trusted)
        return Version(tag=tag, pushed=min(verified, default=now()), inputs=inputs)
    chosen = max(builds, key=lambda build: (build.tag == tag, bool(version_numbers(build.tag)), build.at))
    first = min((build for build in builds if build.tag == chosen.tag), key=lambda build: build.at)
    packages = fingerprint(first.base.packages) if first.base else None
    version = Version(tag=first.tag, pushed=first.at, inputs=inputs, packages=packages)
    return at_commit(version, first.commit, first.enabled, first.at)


def at_commit(version: Version, commit: Commit | None, enabled: Sequence[str], pushed: datetime) -> Version:
    """Returns the version as that of a push from this commit at this time."""
    source = "+".join([commit.id, *enabled]) if commit and not commit.dirty else None
    return replace(version, committed=commit.time if commit else None, pushed=pushed, source=source)


def ban_of(session: RegistrySession, version: Version) -> Ban | None:
    """Returns a ban on new builds of this version's inputs, or None if its image does not name them."""
    if version.inputs is None:
        return None
    stores = session.stores_in_reach()
    sequences = {
        channel: max((n for store in stores for n in moves.move_entries(store, channel).values()), default=0)
        for channel in session.config.channels
    }
    return Ban(inputs=version.inputs, packages=version.packages, sequences=sequences)
