"""All that a report says of one image, gathered once for the page, JUnit and Markdown."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from imagegate.attest.patches import patches
from imagegate.attest.records import Commit, Patch, now, short
from imagegate.channels import status
from imagegate.channels.images.local import known_here
from imagegate.channels.images.release_record import ReleaseRecord, read_release_record, verdicts
from imagegate.channels.session import RegistrySession
from imagegate.channels.status import Event
from imagegate.channels.uncommitted import current_commit, uncommitted_files
from imagegate.config.pins import Pins
from imagegate.errors import BadInput, Drift
from imagegate.image.build.image import BuiltImage
from imagegate.image.labels import BuildLabels
from imagegate.report.recorded import recorded_pins
from imagegate.report.stage_results import StageResult, stage_results
from imagegate.report.verdict import ChannelView, Headline, channel_view, local_verdict, pushed_verdict


@dataclass(frozen=True, kw_only=True)
class Overview:
    variant: str
    # The manifest's digest, or the engine's ID for an image that is not pushed.
    digest: str
    verdict: Headline
    stages: tuple[StageResult, ...]
    # What a reader must know before relying on the rest.
    cautions: tuple[str, ...]
    commit: Commit | None
    # Both are None if no trusted record says what the image is made of.
    pins: Pins | None
    patches: tuple[Patch, ...] | None
    written: datetime
    is_pushed: bool
    tags: tuple[str, ...] = ()
    # None in the embedded registry, whose address means nothing on another machine.
    reference: str | None = None
    size: int | None = None
    pushed: datetime | None = None
    pushed_by: str = ""
    channels: tuple[ChannelView, ...] = ()
    history: tuple[Event, ...] = ()

    @property
    def version(self) -> str:
        return ", ".join(self.tags) or short(self.digest)

    @property
    def title(self) -> str:
        return f"{self.variant} {self.version}"


def pushed_overview(session: RegistrySession, name: str) -> Overview:
    """`name` is a version tag, a channel or a digest. Needs no engine."""
    dossier = read_release_record(session, name)
    image, rules, policy = dossier.image, dossier.rules, session.config.channels
    build, digest = image.records.build, image.digest
    pins = recorded_pins(build)
    cautions = [*_rehearsal_cautions(image.own_labels), *_record_cautions(dossier, pins)]
    try:
        reasons = {channel: verdict.reasons for channel, verdict in verdicts(session, digest).items()}
    except (Drift, BadInput) as error:
        # What has happened to a release can be told from a checkout that is in the middle of a change.
        reasons = {}
        cautions.append(f"The gate was not asked, and no stage was compared with its check: {error.problem}.")

    history = status.history(session, list(policy))
    channels = tuple(
        channel_view(status.channel_status(session, name), digest, history, reasons.get(name))
        for name in policy
    )
    # A stage that was added after this image's time is not missing from it, unless a channel is still ahead.
    is_settled = all(channel.place in ("here", "superseded") for channel in channels)
    known = {*(pins.stages if pins else ()), *(e.value.stage for e in rules.records.evidence)}
    shown = [rule for rule in rules.stages if not (pins and is_settled) or rule.stage in known]
    stages = stage_results(shown, rules.records, policy.values(), dossier.accepted, now())
    rejections = [Event.of(rejection) for rejection in image.records.rejections if rejection.from_known_key]
    return Overview(
        variant=session.variant,
        digest=digest,
        verdict=pushed_verdict(stages, channels, rejections),
        stages=stages,
        cautions=tuple(cautions),
        commit=build.commit if build else None,
        pins=pins,
        patches=build.patches if build else None,
        written=now(),
        is_pushed=True,
        tags=dossier.tags,
        reference=str(dossier.reference) if session.registry(None) else None,
        size=image.images[0].size if image.images else None,
        pushed=build.at if build else None,
        pushed_by=build.by if build else "",
        channels=channels,
        history=tuple(history),
    )


def local_overview(built: BuiltImage) -> Overview:
    """From this machine's results, which is all there is of an image that failed before its push."""
    image = known_here(built)
    variant = built.variant
    rules = [rule for rule in image.rules if rule.definitions or rule.upheld]
    stages = stage_results(rules, image.records, (), (), now())
    return Overview(
        variant=variant.name,
        digest=built.image.id,
        verdict=local_verdict(stages),
        stages=stages,
        cautions=tuple(_rehearsal_cautions(BuildLabels.read(built.image.labels))),
        commit=current_commit(variant.repository.root, uncommitted_files(variant)),
        pins=variant.pins,
        patches=patches(built.originals, built.patched.files, variant.pins.overlays, variant.overlays_on),
        written=now(),
        is_pushed=False,
    )


def _rehearsal_cautions(labels: BuildLabels) -> Iterator[str]:
    if labels.stand_in:
        yield "It is built on a stand-in base. Only a rehearsal channel takes it."
    if labels.diagnostic:
        yield f"The diagnostic {', '.join(labels.diagnostic)} is on. Only a rehearsal channel takes it."
    if labels.without:
        yield f"It is a control, built without {', '.join(labels.without)}. No channel takes it."


def _record_cautions(dossier: ReleaseRecord, pins: Pins | None) -> Iterator[str]:
    if dossier.image.records.build is None:
        yield "No trusted record says what it is made of, so its base, patches and kernels are not shown."
    elif pins is None:
        yield "This release of imagegate cannot read its pins, so its base and kernels are not shown."
    if dossier.source_caution:
        yield dossier.source_caution
    for damaged in dossier.image.records.damaged:
        yield f"A {damaged.kind} record cannot be read: {damaged.problem}"
