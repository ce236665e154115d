"""Promotion: read what the gate needs, ask it, and do as it says."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from imagegate import console
from imagegate.errors import Refused
from imagegate.host import git
from imagegate.image.target import Target
from imagegate.reference import Reference
from imagegate.registry.images import platform_images
from imagegate.registry.manifests import Manifest
from imagegate.release import attaching, bans, gate, moving, reading, terms, uncommitted
from imagegate.release.channel_log import ChannelLog
from imagegate.release.keys import Keyring
from imagegate.release.pushed_image import read_image
from imagegate.release.reasons import Wording
from imagegate.release.records import Commit, Ground, Move, now, short
from imagegate.release.site import Site


@dataclass(frozen=True)
class Request:
    # A version tag, a channel or a digest.
    image: str
    channel: str
    reinstate: bool = False
    allow_older: bool = False
    policy_commit: str | None = None
    allow_dirty: bool = False
    # The working tree's commit, where the tree as it is now is meant, even if its image was pushed long ago.
    as_of: Commit | None = None
    is_present: bool = False


@dataclass(frozen=True)
class Assessment:
    manifest: Manifest
    terms: gate.Terms
    case: gate.Case
    verdict: gate.Verdict
    policy_commit: str | None
    # None where a commit gave the terms.
    target: Target | None


@dataclass(frozen=True)
class Promotion:
    channel: str
    reference: Reference
    digest: str
    previous: str | None
    changed: bool
    grounds: tuple[Ground, ...]
    dismissals: tuple[Ground, ...]


def assess(site: Site, request: Request, target: Target | None = None) -> Assessment:
    """What the gate says. Writes nothing. `target` spares loading it again."""
    name, channel = request.channel, site.policy.channel(request.channel)
    manifest, keyring = site.require(request.image), site.keyring(name)
    image = read_image(site, manifest, [site.home, site.store(name), site.store(channel.after)], keyring)
    if request.policy_commit:
        asked, commit = terms.terms_at(site.repository, request.policy_commit, site.variant, image, name)
    else:
        target = target or terms.target_with(site.repository, site.variant, image.own_labels.enabled)
        asked, commit = terms.for_channel(terms.terms_of(target, image), target, name, channel), None
    terms.check_key_names(asked, keyring)

    def log_of(channel: str | None) -> ChannelLog:
        return (
            reading.read_log(site.store(channel), channel, keyring, image.digest) if channel else ChannelLog()
        )

    tag = None if ":" in request.image else request.image
    version = bans.version_of(image, None if tag in site.policy.channels else tag)
    if request.is_present:
        version = bans.at_commit(version, request.as_of, image.own_labels.enabled, now())
    log, earlier_log = log_of(name), log_of(asked.channel.after)
    related = reading.rejections_of_inputs(site.home, image.own_labels.inputs, keyring)
    others = tuple(rejection for rejection in related.rejections if rejection.value.digest != image.digest)
    has_bans = others or any(move.value.bans for move in (*log.moves, *earlier_log.moves))
    records = terms.with_local_failures(image, asked, target)
    case = gate.Case(
        reference=str(site.home.repository.with_digest(image.digest)),
        digest=image.digest,
        version=version,
        labels=image.labels,
        records=replace(records, damaged=tuple(dict.fromkeys([*records.damaged, *related.damaged]))),
        log=log,
        earlier_log=earlier_log,
        platforms=image.platforms,
        held_platforms=_held_platforms(site, name, log, image.digest),
        related_rejections=others,
        promotions=reading.promotions_of(site.stores_in_reach(), image.digest, keyring) if has_bans else (),
        tag=tag,
        tag_recorded_for=_recorded_for(site, tag, image.digest, keyring) if tag else (),
        reinstate=request.reinstate,
        allow_older=request.allow_older,
    )
    return Assessment(manifest, asked, case, gate.judge(asked, case, now()), commit, target)


def promote(site: Site, request: Request, *, dry: bool = False, target: Target | None = None) -> Promotion:
    name, root = request.channel, site.repository.root
    assessed = assess(site, request, target)
    if not dry:
        _attach_local_failures(site, assessed)
    dirty = (
        uncommitted.uncommitted_files(assessed.target)
        if assessed.target
        else uncommitted.uncommitted_policy(root)
    )
    _require_approval(
        site, request, assessed, () if request.allow_dirty or not site.registry(name) else dirty
    )
    store, digest = site.store(name), assessed.manifest.digest
    # The gate has counted what lies with the channel before this one, too.
    earlier = site.store(assessed.terms.channel.after)
    sources = [source for source in dict.fromkeys([site.home, earlier]) if source is not store]
    if sources and not dry:
        site.trusted_signer(name)  # fails now, and not after the copy
        for source in sources:
            store.receive(source, assessed.manifest)
            source.refresh()
        # A copy can take minutes, in which the image may have been rejected or the channel moved.
        assessed = assess(site, request, assessed.target)
        _require_approval(site, request, assessed, digest=digest)
        if store is not site.home:
            _give_version_tag(site, assessed, name)

    case, verdict = assessed.case, assessed.verdict
    changed = not _is_in_place(case, site.keyring(name))
    if changed and not dry:
        signer = site.trusted_signer(name)
        move = Move(
            variant=site.variant,
            digest=digest,
            at=now(),
            by=git.actor(root),
            action="promotion",
            channel=name,
            version=case.version,
            sequence=moving.next_sequence(site, name),
            previous=case.log.tag,
            grounds=verdict.grounds,
            dismissals=verdict.dismissals,
            definitions=assessed.terms.live,
            known_failures=gate.failure_ids(case.records),
            uncommitted=dirty,
            allowed_dirty=request.allow_dirty and bool(dirty),
            outside_git=not git.is_in_git(root),
            reinstated=verdict.reinstates,
            allowed_older=request.allow_older,
            policy_commit=assessed.policy_commit,
        )
        moving.carry_out(site, move, assessed.manifest, case.log, signer)
    reference = store.repository.with_tag(name)
    return Promotion(name, reference, digest, case.log.tag, changed, verdict.grounds, verdict.dismissals)


def _attach_local_failures(site: Site, assessed: Assessment) -> None:
    """Whether or not the gate agrees, so that no other machine can promote past them."""
    failures = [e.value for e in assessed.case.records.evidence if not e.record]
    if failures and site.can_sign(None):
        signer = site.signer(None)
        drafts = attaching.new_drafts(site.home, assessed.manifest.digest, failures, signer)
        attaching.publish(site, assessed.manifest, drafts, signer)


def _require_approval(
    site: Site, request: Request, assessed: Assessment, dirty: Sequence[str] = (), digest: str | None = None
) -> None:
    """`digest` is what the request must still stand for."""
    case = assessed.case
    reasons = [*([uncommitted.dirty_reason(dirty)] if dirty else []), *assessed.verdict.reasons]
    if digest not in (None, case.digest):
        say = Wording(site.variant, request.channel, case.reference, case.digest)
        reasons = [say.tag_moved(request.image, str(digest))]
    if reasons:
        raise Refused(
            f"{site.variant} {case.version.tag or short(case.digest)} may not enter {request.channel}",
            reasons,
            fields={"digest": case.digest, "channel": request.channel},
        )


def _is_in_place(case: gate.Case, keyring: Keyring) -> bool:
    """A record that rests on a revoked key is made anew, or no rollback could return to it."""
    head = case.log.head
    if head is None or not head.trusted or not head.value.digest == case.log.tag == case.digest:
        return False
    grounds = (*head.value.grounds, *head.value.dismissals)
    return all(g.key_id in keyring and keyring[g.key_id].worth == "trusted" for g in grounds)


def _held_platforms(site: Site, channel: str, log: ChannelLog, digest: str) -> tuple[str, ...]:
    client = site.store(channel).client
    held = client.manifest(log.tag) if log.tag and log.tag != digest else None
    return tuple(image.platform for image in platform_images(client, held)) if held else ()


def _recorded_for(site: Site, tag: str, digest: str, keyring: Keyring) -> tuple[str, ...]:
    if tag in site.policy.channels:
        head = reading.read_log(site.store(tag), tag, keyring, digest).head
        return (head.value.digest,) if head else ()
    return tuple(build.digest for build in reading.builds_tagged(site.home, tag, keyring))


def _give_version_tag(site: Site, assessed: Assessment, channel: str) -> None:
    """It also keeps the image from garbage collection once the channel has moved on."""
    client, digest = site.store(channel).client, assessed.manifest.digest
    tag = assessed.case.version.tag or f"build-{short(digest)}"
    holder = client.resolve(tag)
    if holder is None:
        client.put_manifest(assessed.manifest, tag)
    elif holder != digest:
        console.warn(f"{client.repository}:{tag} is another image, and stays so")
