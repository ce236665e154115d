"""`report`: gathering all that is known of one image, and writing it as HTML, JUnit XML and Markdown."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import UNSET, UnsetType

from imagegate import console
from imagegate.attest.patches import patches
from imagegate.attest.records import ChannelMove, now
from imagegate.channels import moves, status
from imagegate.channels.events import Event
from imagegate.channels.history import image_events, read_history
from imagegate.channels.images.local import known_here
from imagegate.channels.images.lookup import newest_push
from imagegate.channels.images.release_record import ReleaseRecord, read_release_record, verdicts
from imagegate.channels.session import RegistrySession
from imagegate.channels.uncommitted import current_commit, uncommitted_files
from imagegate.config.pins import Pins
from imagegate.config.reading.text import shown
from imagegate.errors import BadInput, Drift
from imagegate.host import storage
from imagegate.image.build.image import BuiltVariant
from imagegate.image.labels import BuildLabels
from imagegate.image.variant import Variant
from imagegate.report.formats.junit import render_junit
from imagegate.report.formats.markdown import render_markdown
from imagegate.report.formats.page import render_page
from imagegate.report.overview import Overview
from imagegate.report.recorded import recorded_pins
from imagegate.report.stage_results import stage_results
from imagegate.report.trends import trends
from imagegate.report.verdict import channel_view, local_verdict, pushed_verdict
from imagegate.workflows.building import build_with_facts
from imagegate.workflows.opening import image_name, open_session
from imagegate.workflows.results import Result, terminal_only

_PLOTTED_RELEASES = 10
_FILES = {"html": "report.html", "junit": "junit.xml", "markdown": "report.md"}
_RENDERERS = {"html": render_page, "junit": render_junit, "markdown": render_markdown}


@dataclass(frozen=True)
class StageState:
    """Where one stage stands, as the JSON has it."""

    name: str
    result: str


@dataclass(frozen=True)
class ReportVerdict:
    """The report's first line, as the JSON has it."""

    code: str
    headline: str
    detail: str


class Reported(Result):
    """The result of `report`. With `--local --dry` nothing is built, and only the files are known."""

    variant: str
    files: dict[str, Path]
    shown_files: Sequence[str] = terminal_only()
    digest: str | UnsetType | None = UNSET
    tags: Sequence[str] | UnsetType = UNSET
    verdict: ReportVerdict | UnsetType = UNSET
    cautions: Sequence[str] | UnsetType = UNSET
    stages: Sequence[StageState] | UnsetType = UNSET
    title: str = terminal_only(default="")
    tone: str = terminal_only(default="")


def report(
    name: str, tag: str, digest: str, local: bool, enabled: Collection[str], out: str, dry: bool
) -> Reported:
    """Writes the report of a pushed image, by default the newest, or with `local` of the working tree's."""
    if sum(map(bool, (tag, digest, local))) > 1:
        raise BadInput("--tag, --digest and --local each name the image", remedy="Give one of them.")
    if enabled and not local:
        raise BadInput(
            "a pushed image says itself which overlays are on", remedy="Drop --enable, or add --local."
        )
    session = open_session(name)
    folder = Path(out).absolute() if out else session.repository.root / "build" / "report" / session.variant
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{shown(folder)} is a file", remedy="Give --out a folder: a report is three files.")
    files = {kind: folder / file for kind, file in _FILES.items()}
    result = Reported(session.variant, files, [*map(shown, files.values())])
    if local and dry:
        return result
    if local:
        variant = Variant.load(session.repository, session.variant, enabled)
        overview = local_overview(build_with_facts(variant))
    else:
        with console.step("Reading the registry"):
            overview = pushed_overview(session, image_name("", digest) if digest else tag or _newest(session))
    for kind, path in () if dry else files.items():
        storage.write_atomically(path, _RENDERERS[kind](overview).encode())
    verdict = overview.verdict
    return replace(
        result,
        digest=overview.digest if overview.is_pushed else None,
        tags=overview.tags,
        verdict=ReportVerdict(verdict.code, verdict.headline, verdict.detail),
        tone=verdict.tone,
        cautions=overview.cautions,
        stages=[StageState(stage.name, stage.state) for stage in overview.stages],
        title=overview.title,
    )


def _newest(session: RegistrySession) -> str:
    try:
        return newest_push(session)
    except BadInput as error:
        error.remedy += (
            f"\nFor an image that is not pushed: invoke report --variant={session.variant} --local"
        )
        raise


def pushed_overview(session: RegistrySession, name: str) -> Overview:
    """Returns the overview of the image that a version tag, a channel or a digest names. It needs no engine."""
    release = read_release_record(session, name)
    image, rules, policy = release.image, release.rules, session.config.channels
    build, digest = image.records.build, image.digest
    pins = recorded_pins(build)
    cautions = [*_rehearsal_cautions(image.own_labels), *_record_cautions(release, pins)]
    try:
        reasons = {channel: verdict.reasons for channel, verdict in verdicts(session, digest).items()}
    except (Drift, BadInput) as error:
        # What has happened to a release can be told from a checkout that is in the middle of a change.
        reasons = {}
        cautions.append(f"The gate was not asked, and no stage was compared with its check: {error.problem}.")

    # With its own events, however long ago those were.
    newest, own = read_history(session, list(policy)), image_events(session, digest)
    history = [*newest, *(event for event in own if event not in newest)]
    channels = tuple(
        channel_view(status.channel_status(session, name), digest, history, reasons.get(name))
        for name in policy
    )
    # A stage that was added after this image's time is not missing from it, unless a channel is still ahead.
    is_settled = all(channel.place in ("here", "superseded") for channel in channels)
    known = {*(pins.stages if pins else ()), *(e.value.stage for e in rules.records.evidence)}
    listed = [rule for rule in rules.stages if not (pins and is_settled) or rule.stage in known]
    stages = stage_results(listed, rules.records, policy.values(), release.accepted, now())
    held = (channel.name for channel in channels if channel.status.digest)
    furthest = max(held, key=lambda name: len(session.config.promotion_path(name)), default="")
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
        tags=release.tags,
        reference=str(release.reference) if session.registry(None) else None,
        size=image.images[0].size if image.images else None,
        pushed=build.at if build else None,
        pushed_by=build.by if build else "",
        channels=channels,
        history=tuple(history),
        trends=trends(_promotions(session, furthest), digest, policy[furthest].no_worse) if furthest else (),
        trend_channel=furthest,
    )


def _promotions(session: RegistrySession, channel: str) -> list[ChannelMove]:
    log, _ = moves.read_newest(session.store(channel), channel, session.keyring(channel), _PLOTTED_RELEASES)
    return [move.value for move in log.moves if move.trusted and move.value.action == "promotion"]


def local_overview(built: BuiltVariant) -> Overview:
    """Returns the overview from this machine's results, which is all there is of an image that is not pushed."""
    image = known_here(built)
    variant, first = built.variant, built.images[0]
    rules = [rule for rule in image.rules if rule.definitions or rule.upheld]
    stages = stage_results(rules, image.records, (), (), now())
    return Overview(
        variant=variant.name,
        digest=built.id,
        verdict=local_verdict(stages),
        stages=stages,
        cautions=tuple(_rehearsal_cautions(BuildLabels.read(first.image.labels))),
        commit=current_commit(variant.repository.root, uncommitted_files(variant)),
        pins=variant.pins,
        patches=patches(
            first.originals, first.patched.files, first.variant.pins.overlays, variant.overlays_on
        ),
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


def _record_cautions(release: ReleaseRecord, pins: Pins | None) -> Iterator[str]:
    if release.image.records.build is None:
        yield "No trusted record says what it is made of, so its base, patches and kernels are not shown."
    elif pins is None:
        yield "This release of imagegate cannot read its pins, so its base and kernels are not shown."
    if release.source_caution:
        yield release.source_caution
    for damaged in release.image.records.damaged:
        yield f"A {damaged.kind} record cannot be read: {damaged.problem}"
