"""Deleting old builds from a registry, and keeping all that a channel needs and all that is bad news or history."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from imagegate import console
from imagegate.attest import reading, tag_index
from imagegate.attest.attestation import RECORD_TYPES
from imagegate.attest.entries import FAILED, MOVES, TAG_PREFIX, Location, RecordEntry
from imagegate.attest.keys import Keyring
from imagegate.attest.records import Attestation, Build, ChannelMove, short
from imagegate.attest.referrers import fallback_tag
from imagegate.attest.store import AttestationStore
from imagegate.channels import moves
from imagegate.channels.rollback import plan
from imagegate.channels.session import RegistrySession
from imagegate.errors import Unavailable
from imagegate.registry.client import in_parallel
from imagegate.registry.manifests import Manifest
from imagegate.verify.evidence import Evidence


@dataclass(frozen=True)
class OldBuild:
    """A pushed image that may go. `manifest` is None where an interrupted `prune` has deleted that already."""

    digest: str
    tags: tuple[str, ...]
    manifest: Manifest | None
    # The manifests that go with it, since nothing that stays shares them: its platforms', its controls' and the like.
    parts: tuple[Manifest, ...]
    # The marks of the promotions that the plan knew.
    promotions: frozenset[str]


@dataclass(frozen=True)
class Pruning:
    """What may go from one registry, and the bytes of the layers that only those images hold."""

    store: AttestationStore
    builds: Sequence[OldBuild]
    size: int


def plan_pruning(session: RegistrySession, keep: int, pushed_before: datetime | None) -> list[Pruning]:
    """Returns what may go from each registry. It reads every record of a push, and writes nothing.

    What stays: each channel's image and the `keep` releases that it can roll back to, the newest `keep` pushes,
    those since `pushed_before`, and any image that has a tag of another tool's.
    """
    stores, keyring = [session.store(place) for place in session.places], session.keyring(None)
    recorded = {store: _builds(store, keyring) for store in stores}
    pushed = {
        b.digest: b.at for b in sorted((b for each in recorded.values() for b in each), key=lambda b: b.at)
    }
    kept = {*sorted(pushed, key=pushed.__getitem__, reverse=True)[:keep], *_in_use(session, keep)}
    kept |= {digest for digest, at in pushed.items() if pushed_before and at >= pushed_before}
    return [_plan(store, builds, kept) for store, builds in recorded.items()]


def prune(session: RegistrySession, pruning: Pruning) -> list[str]:
    """Deletes what was planned, and returns the digests that went. One that is promoted meanwhile stays."""
    store, removed = pruning.store, list[str]()
    with console.step(f"Pruning {store.repository}") as step:
        for build in pruning.builds:
            step.detail = f"{len(removed)} of {len(pruning.builds)} builds"
            removed += [build.digest] if _delete(session, store, build) else []
    return removed


def _builds(store: AttestationStore, keyring: Keyring) -> list[Build]:
    """Only a known key's word makes an image ours to delete."""
    found = reading.read_entries(store, store.tagged(["build"]), keyring).of(Build)
    return [build.value for build in found if build.from_known_key and build.trust != "altered"]


def _in_use(session: RegistrySession, keep: int) -> set[str]:
    digests: set[str] = set()
    for channel in session.config.channels:
        store, keyring = session.store(channel), session.keyring(channel)
        count, is_whole, earlier = keep + 1, False, list[str]()
        while len(earlier) < keep + 1 and not is_whole:
            count *= 2
            log, is_whole = moves.read_newest(store, channel, keyring, count)
            earlier = list(dict.fromkeys(move.value.digest for move in reversed(plan(log, None)[0])))
            if log.damaged:
                raise Unavailable(
                    f"{log.damaged[0].reference} cannot be read, so what {channel} can roll back to is not known",
                    remedy="Restore that record, or remove it, and run the command again.",
                )
        # A rollback passes over a release that has been rejected since, so that one does not use up a place.
        usable = [d for d in earlier if not any(entry.kind == "rejection" for entry in store.filed_under(d))]
        digests |= {*usable[:keep], *filter(None, [log.tag, log.head.value.digest if log.head else None])}
    return digests


def _plan(store: AttestationStore, builds: Sequence[Build], kept: Collection[str]) -> Pruning:
    known = defaultdict(set)
    for entry in store.tagged(MOVES):
        known[entry.key].add(entry.mark)
    client, versions = store.client, {build.tag for build in builds}
    others = [
        tag for tag in store.tags if tag not in versions and not tag.startswith((TAG_PREFIX, "sha256-"))
    ]
    staying = {*kept, *filter(None, in_parallel(client.resolve, others))}
    going = {build.digest for build in builds} - staying

    def parts(digests: Collection[str]) -> list[str]:
        chosen = (build for build in builds if build.digest in digests)
        return [part for build in chosen for part in (*build.controls.values(), *build.base_facts)]

    shared = {manifest.digest: manifest for manifest in _with_children(store, [*staying, *parts(staying)])}
    old = []
    for digest in dict.fromkeys(b.digest for b in sorted(builds, key=lambda build: build.at)):
        if digest in going and digest not in shared:
            found = {each.digest: each for each in _with_children(store, [digest, *parts([digest])])}
            tags = tuple(dict.fromkeys(build.tag for build in builds if build.digest == digest))
            manifest = found.pop(digest, None)
            own = tuple(part for part in found.values() if part.digest not in shared)
            old.append(OldBuild(digest, tags, manifest, own, frozenset(known[short(digest)])))
    leaving = (manifest for build in old for manifest in (build.manifest, *build.parts) if manifest)
    needed = {blob.digest for manifest in shared.values() for blob in manifest.blobs}
    sizes = {
        blob.digest: blob.size for manifest in leaving for blob in manifest.blobs if blob.digest not in needed
    }
    return Pruning(store, old, sum(sizes.values()))


def _with_children(store: AttestationStore, digests: Iterable[str]) -> list[Manifest]:
    found = [manifest for manifest in in_parallel(store.client.manifest, dict.fromkeys(digests)) if manifest]
    children = [child.digest for manifest in found for child in manifest.children]
    return [*found, *(_with_children(store, children) if children else ())]


def _delete(session: RegistrySession, store: AttestationStore, build: OldBuild) -> bool:
    """The image goes first and its build record last, so that a `prune` that is killed is finished by the next.

    A promoter writes its record and then looks for the image, and this deletes the image and then looks for
    such a record. So one of the two sees the other, and puts the image back.
    """
    client, keyring, key = store.client, session.keyring(None), short(build.digest)

    def is_wanted() -> bool:
        return any(
            e.kind in MOVES and not e.is_copy and e.mark not in build.promotions
            for e in tag_index.read_index(client, key)
        )

    entries = [entry for entry in store.about(build.digest) if entry.kind != "other"]
    # Provenance and the bill of materials are for other tools to read, and go with the image.
    own = [entry for entry in entries if entry.kind in RECORD_TYPES]
    read = dict(zip(own, reading.read_entries(store, own, keyring).records, strict=True))
    lasting = _keep_bad_news(store, build.digest, read)
    if is_wanted():
        return False
    tags = [tag for tag in build.tags if client.resolve(tag) == build.digest]
    passing = sorted(
        (entry for entry in entries if entry not in lasting), key=lambda entry: entry.kind == "build"
    )
    # A registry may refuse to delete what an index names.
    index = client.resolve(fallback_tag(build.digest))
    others = [entry.digest for entry in store.about(build.digest) if entry.kind == "other"]
    for digest in filter(None, [index, build.digest, *(part.digest for part in build.parts), *others]):
        client.delete_manifest(digest)
    for digest in filter(None, (client.resolve(entry.name) for entry in passing)):
        client.delete_manifest(digest)
    if build.manifest and is_wanted():
        for part in reversed(build.parts):
            client.put_manifest(part)
        store.restore(build.manifest, [*tags, *_channels_left_empty(session, store, build.digest)])
        return False
    gone = {entry.mark for entry in passing}
    for each in (key, tag_index.RECENT):
        tag_index.update_index(
            client, each, lambda lines: {e: at for e, at in lines.items() if e.mark not in gone}
        )
    return True


def _channels_left_empty(session: RegistrySession, store: AttestationStore, digest: str) -> list[str]:
    """A manifest takes all its tags with it, and so that of a channel which it has just entered."""
    store.refresh()
    here = (channel for channel in session.config.channels if session.store(channel) is store)
    logs = {channel: moves.read_log(store, channel, session.keyring(channel), digest) for channel in here}
    return [c for c, log in logs.items() if not log.tag and log.head and log.head.value.digest == digest]


def _keep_bad_news(
    store: AttestationStore, digest: str, read: Mapping[RecordEntry, object]
) -> list[RecordEntry]:
    """Returns the entries that stay, each of which has a kept copy by then. The first release wrote none."""
    copied = {entry.mark for entry in store.filed_under(digest, with_copies=True) if entry.is_copy}
    lasting: list[RecordEntry] = []
    new: dict[RecordEntry, Location | None] = {}
    for entry, record in read.items():
        value = record.value if isinstance(record, Attestation) else None
        is_failure = isinstance(value, Evidence) and value.result == "failed"
        # What cannot be read may be bad news.
        if is_failure or entry.outlives_its_image or (record and value is None):
            lasting.append(entry)
            if value and entry.mark not in copied and (location := store.locate(entry)):
                named = RecordEntry(entry.kind, entry.key, entry.mark, FAILED if is_failure else entry.note)
                keys = moves.concerned_keys(value) if isinstance(value, ChannelMove) else ()
                new |= store.keep(named, location, keys)
    if new:
        store.file(digest, new)
    return lasting
