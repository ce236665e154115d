"""Promotion: read what the gate needs, ask it, and do as it says."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from imagegate import console
from imagegate.attest import reading
from imagegate.attest.keys import Keyring
from imagegate.attest.records import AcceptedRecord, ChannelMove, Commit, now, short
from imagegate.channels import bans, moves, moving, uncommitted
from imagegate.channels import policy as terms
from imagegate.channels.images import attaching
from imagegate.channels.images.pushed import read_image
from imagegate.channels.session import RegistrySession
from imagegate.errors import Refused
from imagegate.gate import judge
from imagegate.gate.channel_log import ChannelLog
from imagegate.gate.reasons import ReasonWriter
from imagegate.host import git
from imagegate.image.variant import Variant
from imagegate.reference import Reference
from imagegate.registry.images import platform_images
from imagegate.registry.manifests import Manifest


@dataclass(frozen=True)
class PromotionRequest:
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
    terms: judge.Policy
    case: judge.GateInput
    verdict: judge.Verdict
    policy_commit: str | None
    # None where a commit gave the terms.
    variant: Variant | None


@dataclass(frozen=True)
class Promotion:
    channel: str
    reference: Reference
    digest: str
    previous: str | None
    changed: bool
    grounds: tuple[AcceptedRecord, ...]
    dismissals: tuple[AcceptedRecord, ...]


def assess(session: RegistrySession, request: PromotionRequest, variant: Variant | None = None) -> Assessment:
    """What the gate says. Writes nothing. `target` spares loading it again."""
    name, channel = request.channel, session.config.channel(request.channel)
    manifest, keyring = session.require(request.image), session.keyring(name)
    image = read_image(
        session, manifest, [session.home, session.store(name), session.store(channel.after)], keyring
    )
    if request.policy_commit:
        asked, commit = terms.policy_at(
            session.repository, request.policy_commit, session.variant, image, name
        )
    else:
        variant = variant or terms.variant_with(session.repository, session.variant, image.own_labels.enabled)
        asked, commit = terms.for_channel(terms.policy_of(variant, image), variant, name, channel), None
    terms.check_key_names(asked, keyring)

    def log_of(channel: str | None) -> ChannelLog:
        return (
            moves.read_log(session.store(channel), channel, keyring, image.digest)
            if channel
            else ChannelLog()
        )

    tag = None if ":" in request.image else request.image
    version = bans.version_of(image, None if tag in session.config.channels else tag)
    if request.is_present:
        version = bans.at_commit(version, request.as_of, image.own_labels.enabled, now())
    log, earlier_log = log_of(name), log_of(asked.channel.after)
    related = reading.rejections_of_inputs(session.home, image.own_labels.inputs, keyring)
    others = tuple(rejection for rejection in related.rejections if rejection.value.digest != image.digest)
    has_bans = others or any(move.value.bans for move in (*log.moves, *earlier_log.moves))
    records = terms.with_local_failures(image, asked, variant)
    case = judge.GateInput(
        reference=str(session.home.repository.with_digest(image.digest)),
        digest=image.digest,
        version=version,
        labels=image.labels,
        records=replace(records, damaged=tuple(dict.fromkeys([*records.damaged, *related.damaged]))),
        log=log,
        earlier_log=earlier_log,
        platforms=image.platforms,
        held_platforms=_held_platforms(session, name, log, image.digest),
        related_rejections=others,
        promotions=reading.promotions_of(session.stores_in_reach(), image.digest, keyring)
        if has_bans
        else (),
        tag=tag,
        tag_recorded_for=_recorded_for(session, tag, image.digest, keyring) if tag else (),
        reinstate=request.reinstate,
        allow_older=request.allow_older,
    )
    return Assessment(manifest, asked, case, judge.judge(asked, case, now()), commit, variant)


def promote(
    session: RegistrySession, request: PromotionRequest, *, dry: bool = False, variant: Variant | None = None
) -> Promotion:
    name, root = request.channel, session.repository.root
    assessed = assess(session, request, variant)
    if not dry:
        _attach_local_failures(session, assessed)
    dirty = (
        uncommitted.uncommitted_files(assessed.variant)
        if assessed.variant
        else uncommitted.uncommitted_policy(root)
    )
    _require_approval(
        session, request, assessed, () if request.allow_dirty or not session.registry(name) else dirty
    )
    store, digest = session.store(name), assessed.manifest.digest
    # The gate has counted what lies with the channel before this one, too.
    earlier = session.store(assessed.terms.channel.after)
    sources = [source for source in dict.fromkeys([session.home, earlier]) if source is not store]
    if sources and not dry:
        session.trusted_signer(name)  # fails now, and not after the copy
        for source in sources:
            store.receive(source, assessed.manifest)
            source.refresh()
        # A copy can take minutes, in which the image may have been rejected or the channel moved.
        assessed = assess(session, request, assessed.variant)
        _require_approval(session, request, assessed, digest=digest)
        if store is not session.home:
            _give_version_tag(session, assessed, name)

    case, verdict = assessed.case, assessed.verdict
    changed = not _is_in_place(case, session.keyring(name))
    if changed and not dry:
        signer = session.trusted_signer(name)
        move = ChannelMove(
            variant=session.variant,
            digest=digest,
            at=now(),
            by=git.actor(root),
            action="promotion",
            channel=name,
            version=case.version,
            sequence=moving.next_sequence(session, name),
            previous=case.log.tag,
            grounds=verdict.grounds,
            dismissals=verdict.dismissals,
            definitions=assessed.terms.live,
            known_failures=judge.failure_ids(case.records),
            uncommitted=dirty,
            allowed_dirty=request.allow_dirty and bool(dirty),
            outside_git=not git.is_in_git(root),
            reinstated=verdict.reinstates,
            allowed_older=request.allow_older,
            policy_commit=assessed.policy_commit,
        )
        moving.carry_out(session, move, assessed.manifest, case.log, signer)
    reference = store.repository.with_tag(name)
    return Promotion(name, reference, digest, case.log.tag, changed, verdict.grounds, verdict.dismissals)


def _attach_local_failures(session: RegistrySession, assessed: Assessment) -> None:
    """Whether or not the gate agrees, so that no other machine can promote past them."""
    failures = [e.value for e in assessed.case.records.evidence if not e.record]
    if failures and session.can_sign(None):
        signer = session.signer(None)
        drafts = attaching.new_drafts(session.home, assessed.manifest.digest, failures, signer)
        attaching.publish(session, assessed.manifest, drafts, signer)


def _require_approval(
    session: RegistrySession,
    request: PromotionRequest,
    assessed: Assessment,
    dirty: Sequence[str] = (),
    digest: str | None = None,
) -> None:
    """`digest` is what the request must still stand for."""
    case = assessed.case
    reasons = [*([uncommitted.dirty_reason(dirty)] if dirty else []), *assessed.verdict.reasons]
    if digest not in (None, case.digest):
        say = ReasonWriter(session.variant, request.channel, case.reference, case.digest)
        reasons = [say.tag_moved(request.image, str(digest))]
    if reasons:
        raise Refused(
            f"{session.variant} {case.version.tag or short(case.digest)} may not enter {request.channel}",
            reasons,
            fields={"digest": case.digest, "channel": request.channel},
        )


def _is_in_place(case: judge.GateInput, keyring: Keyring) -> bool:
    """A record that rests on a revoked key is made anew, or no rollback could return to it."""
    head = case.log.head
    if head is None or not head.trusted or not head.value.digest == case.log.tag == case.digest:
        return False
    grounds = (*head.value.grounds, *head.value.dismissals)
    return all(g.key_id in keyring and keyring[g.key_id].worth == "trusted" for g in grounds)


def _held_platforms(session: RegistrySession, channel: str, log: ChannelLog, digest: str) -> tuple[str, ...]:
    client = session.store(channel).client
    held = client.manifest(log.tag) if log.tag and log.tag != digest else None
    return tuple(image.platform for image in platform_images(client, held)) if held else ()


def _recorded_for(session: RegistrySession, tag: str, digest: str, keyring: Keyring) -> tuple[str, ...]:
    if tag in session.config.channels:
        head = moves.read_log(session.store(tag), tag, keyring, digest).head
        return (head.value.digest,) if head else ()
    return tuple(build.digest for build in reading.builds_tagged(session.home, tag, keyring))


def _give_version_tag(session: RegistrySession, assessed: Assessment, channel: str) -> None:
    """It also keeps the image from garbage collection once the channel has moved on."""
    client, digest = session.store(channel).client, assessed.manifest.digest
    tag = assessed.case.version.tag or f"build-{short(digest)}"
    holder = client.resolve(tag)
    if holder is None:
        client.put_manifest(assessed.manifest, tag)
    elif holder != digest:
        console.warn(f"{client.repository}:{tag} is another image, and stays so")
