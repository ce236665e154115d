"""Promotion: read what the gate needs, ask it, and do as it says."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from imagegate import console
from imagegate.attest import reading
from imagegate.attest.keys import Keyring
from imagegate.attest.records import ChannelMove, now, short
from imagegate.channels import bans, moves, moving, policy, uncommitted
from imagegate.channels.events import MoveOutcome
from imagegate.channels.images import attaching
from imagegate.channels.images.pushed import read_image
from imagegate.channels.session import RegistrySession
from imagegate.errors import Refused, suggest
from imagegate.gate import judge
from imagegate.gate.channel_log import ChannelLog
from imagegate.gate.reasons import ReasonWriter
from imagegate.gate.regression import Measurements, measurements_of
from imagegate.gate.stage_status import is_difference
from imagegate.host import git
from imagegate.image.variant import Variant
from imagegate.registry.images import PlatformImage, platform_images
from imagegate.registry.manifests import Manifest


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """What a promoter asks for beyond the usual. History shows each that was needed."""

    reinstate: bool = False
    allow_older: bool = False
    allow_dirty: bool = False
    policy_commit: str = ""
    accepted_changes: tuple[str, ...] = ()
    reason: str = ""


@dataclass(frozen=True)
class PromotionRequest:
    """An image, named by a version tag, a channel or a digest, and the channel that it is to enter."""

    image: str
    channel: str
    overrides: Overrides = field(default_factory=Overrides)
    # Whether the working tree as it is now is meant, even if its image was pushed long ago.
    is_present: bool = False


@dataclass(frozen=True)
class Assessment:
    """What the gate was asked, and what it said."""

    manifest: Manifest
    policy: judge.Policy
    given: judge.GateInput
    verdict: judge.Verdict
    policy_commit: str | None
    # None where a commit gave the policy.
    variant: Variant | None


def assess(session: RegistrySession, request: PromotionRequest, variant: Variant | None = None) -> Assessment:
    """Returns what the gate says of the request, and writes nothing. A given `variant` is not loaded again."""
    name, channel = request.channel, session.config.channel(request.channel)
    manifest, keyring = session.require(request.image), session.keyring(name)
    image = read_image(
        session, manifest, [session.home, session.store(name), session.store(channel.after)], keyring
    )
    if request.overrides.policy_commit:
        asked, commit = policy.policy_at(
            session.repository, request.overrides.policy_commit, session.variant, image, name
        )
    else:
        variant = variant or policy.variant_with(
            session.repository, session.variant, image.own_labels.enabled
        )
        asked, commit = policy.for_channel(policy.policy_of(variant, image), variant, name, channel), None
    policy.check_key_names(asked, keyring)

    def log_of(channel: str | None) -> ChannelLog:
        return (
            moves.read_log(session.store(channel), channel, keyring, image.digest, keys)
            if channel
            else ChannelLog()
        )

    tag = None if ":" in request.image else request.image
    version = bans.version_of(image, None if tag in session.config.channels else tag)
    if request.is_present and variant:
        head = uncommitted.current_commit(variant.repository.root, uncommitted.uncommitted_files(variant))
        version = bans.at_commit(version, head, image.own_labels.enabled, now())
    keys = [*filter(None, [version.inputs, version.source and moves.source_key(version.source)])]
    log, earlier_log = log_of(name), log_of(asked.channel.after)
    related = reading.rejections_of_inputs(session.home, image.own_labels.inputs, keyring)
    others = tuple(rejection for rejection in related.rejections if rejection.value.digest != image.digest)
    has_bans = others or any(move.value.bans for move in (*log.moves, *earlier_log.moves))
    records = policy.with_local_failures(image, asked, variant)
    held = _held_images(session, name, log, image.digest)
    given = judge.GateInput(
        reference=str(session.home.repository.with_digest(image.digest)),
        digest=image.digest,
        version=version,
        labels=image.labels,
        records=replace(records, damaged=tuple(dict.fromkeys([*records.damaged, *related.damaged]))),
        log=log,
        earlier_log=earlier_log,
        platforms=image.platforms,
        held_platforms=tuple(each.platform for each in held),
        size=_size(image.images),
        held_measurements=_held_measurements(session, log, held, name) if asked.channel.no_worse else {},
        accepted_changes=request.overrides.accepted_changes,
        related_rejections=others,
        promotions=reading.promotions_of(session.stores_in_reach(), image.digest, keyring)
        if has_bans
        else (),
        tag=tag,
        tag_recorded_for=_recorded_for(session, tag, image.digest, keyring) if tag else (),
        reinstate=request.overrides.reinstate,
        allow_older=request.overrides.allow_older,
    )
    return Assessment(manifest, asked, given, judge.judge(asked, given, now()), commit, variant)


def promote(
    session: RegistrySession, request: PromotionRequest, *, dry: bool = False, variant: Variant | None = None
) -> MoveOutcome:
    """Moves the channel to the image if the gate agrees, and otherwise raises Refused with every reason."""
    name, root = request.channel, session.repository.root
    if not dry and session.store(name) is not session.home:
        session.store(name).client.prepare_push()
    assessed = assess(session, request, variant)
    if not dry and _attach_local_failures(session, assessed):
        assessed = assess(session, request, assessed.variant)
    dirty = (
        uncommitted.uncommitted_files(assessed.variant)
        if assessed.variant
        else uncommitted.uncommitted_policy(root)
    )
    _require_approval(
        session,
        request,
        assessed,
        () if request.overrides.allow_dirty or not session.registry(name) else dirty,
    )
    store, digest = session.store(name), assessed.manifest.digest
    # The gate has counted what lies with the channel before this one, too.
    earlier = session.store(assessed.policy.channel.after)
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

    given, verdict = assessed.given, assessed.verdict
    _warn_of_unmeasured(assessed)
    move = ChannelMove(
        **session.authorship(digest),
        action="promotion",
        channel=name,
        version=given.version,
        sequence=moving.next_sequence(session, name),
        previous=given.log.tag,
        accepted=verdict.accepted,
        dismissals=verdict.dismissals,
        definitions=assessed.policy.live,
        known_failures=judge.failure_ids(given.records),
        uncommitted=dirty,
        allowed_dirty=request.overrides.allow_dirty and bool(dirty),
        outside_git=not git.is_in_git(root),
        measurements=dict(verdict.measurements),
        accepted_changes=request.overrides.accepted_changes if verdict.changes else (),
        changes=verdict.changes,
        reason=request.overrides.reason,
        reinstated=verdict.reinstates,
        allowed_older=request.overrides.allow_older,
        policy_commit=assessed.policy_commit,
    )
    if _is_in_place(given, session.keyring(name)):
        return moving.outcome_of(session, move, "in place")
    return moving.carry_out(session, move, assessed.manifest, given.log, dry)


def _attach_local_failures(session: RegistrySession, assessed: Assessment) -> bool:
    """Whether or not the gate agrees, so that no other machine can promote past them."""
    failures = [e.value for e in assessed.given.records.evidence if not e.record]
    if attaches := bool(failures) and session.can_sign(None):
        attaching.attach(session, assessed.manifest, failures, session.signer(None))
    return attaches


def _require_approval(
    session: RegistrySession,
    request: PromotionRequest,
    assessed: Assessment,
    dirty: Sequence[str] = (),
    digest: str | None = None,
) -> None:
    """`digest` is what the request must still stand for."""
    given = assessed.given
    reasons = [*([uncommitted.dirty_reason(dirty)] if dirty else []), *assessed.verdict.reasons]
    if digest not in (None, given.digest):
        say = ReasonWriter(session.variant, request.channel, given.reference, given.digest)
        reasons = [say.tag_moved(request.image, str(digest))]
    if reasons:
        raise Refused(
            f"{session.variant} {given.version.tag or short(given.digest)} may not enter {request.channel}",
            reasons,
            digest=given.digest,
            channel=request.channel,
        )


def _is_in_place(given: judge.GateInput, keyring: Keyring) -> bool:
    """A record that rests on a revoked key is made anew, or no rollback could return to it."""
    head = given.log.head
    if head is None or not head.trusted or not head.value.digest == given.log.tag == given.digest:
        return False
    accepted = (*head.value.accepted, *head.value.dismissals)
    return all(g.key_id in keyring and keyring[g.key_id].trust == "trusted" for g in accepted)


def _held_images(
    session: RegistrySession, channel: str, log: ChannelLog, digest: str
) -> Sequence[PlatformImage]:
    """The platforms of the channel's release, unless that is this very image."""
    client = session.store(channel).client
    held = client.manifest(log.tag) if log.tag and log.tag != digest else None
    return platform_images(client, held) if held else ()


def _held_measurements(
    session: RegistrySession, log: ChannelLog, held: Sequence[PlatformImage], channel: str
) -> dict[str, Measurements]:
    """By platform. Of each stage: what the release's promotion rested on, or else its newest pass."""
    if not (held and log.tag):
        return {}
    stores = [session.store(channel), session.home]
    records = reading.read_records(stores, log.tag, session.keyring(channel), ["evidence"])
    promoted = log.head.value if log.head and log.head.value.digest == log.tag else None
    passes = [
        e.value
        for e in records.evidence
        if e.from_known_key and (e.value.result == "passed" or is_difference(e.value))
    ]
    passes.sort(key=lambda evidence: evidence.finished)
    if len(held) == 1:
        newest = {e.stage: e.measurements for e in passes} | (promoted.measurements if promoted else {})
        return {held[0].platform: measurements_of(newest, _size(held))}
    # A promotion lists only its first platform's.
    return {
        image.platform: measurements_of(
            {e.stage: e.measurements for e in passes if e.platform == image.platform}, _size(held)
        )
        for image in held
    }


def _warn_of_unmeasured(assessed: Assessment) -> None:
    """A misspelt name is in no release, so it would be skipped for ever."""
    measured = measurements_of(assessed.verdict.measurements, assessed.given.size)
    for key in assessed.policy.channel.no_worse:
        if key not in measured and key.partition(".")[0] in assessed.policy.definitions:
            console.warn(
                f"`no_worse` names {key}, which this release does not measure. {suggest(key, measured)}"
            )


def _size(images: Sequence[PlatformImage]) -> int | None:
    """A host pulls one platform, so the largest counts."""
    return max((image.size for image in images), default=None)


def _recorded_for(session: RegistrySession, tag: str, digest: str, keyring: Keyring) -> tuple[str, ...]:
    if tag in session.config.channels:
        head = moves.read_log(session.store(tag), tag, keyring, digest).head
        return (head.value.digest,) if head else ()
    return tuple(build.digest for build in reading.builds_tagged(session.home, tag, keyring))


def _give_version_tag(session: RegistrySession, assessed: Assessment, channel: str) -> None:
    """It also keeps the image from garbage collection once the channel has moved on."""
    client, digest = session.store(channel).client, assessed.manifest.digest
    tag = assessed.given.version.tag or f"build-{short(digest)}"
    holder = client.resolve(tag)
    if holder is None:
        client.put_manifest(assessed.manifest, tag)
    elif holder != digest:
        console.warn(f"{client.repository}:{tag} is another image, and stays so")
