"""`verify`: running the stages on the working tree's image, or on one that was built elsewhere."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from msgspec import UNSET, UnsetType, structs

from imagegate import console
from imagegate.attest.records import now
from imagegate.channels.images import local as local_image
from imagegate.channels.images.lookup import attach_evidence, find_registry_image
from imagegate.channels.push import is_image
from imagegate.channels.session import NothingPushed, RegistrySession
from imagegate.config.channels import Channel
from imagegate.config.cluster import cluster_address
from imagegate.engine.client import Image
from imagegate.engine.connect import connect
from imagegate.errors import BadInput, ImagegateError, Reason, Refused, Unavailable, suggest
from imagegate.gate import judge
from imagegate.gate.reasons import failure_reason
from imagegate.gate.stage_status import ids_by_stage, is_worth_reusing
from imagegate.image.build.controls import build_controls
from imagegate.image.build.image import BuiltVariant, announce
from imagegate.image.inputs import inputs_as_pushed, is_built_from
from imagegate.image.labels import BuildLabels
from imagegate.image.proofs import UNPATCHED, compared_channel, pushed_key
from imagegate.image.variant import Variant
from imagegate.reference import Reference
from imagegate.registry.images import platform_images
from imagegate.verify import runner
from imagegate.verify.definition import definitions
from imagegate.verify.evidence import Against, Evidence, Measurement, PodRecord
from imagegate.verify.subject import Compared
from imagegate.workflows.building import build_with_facts
from imagegate.workflows.results import Result, terminal_only
from imagegate.workflows.stage_images import StageImages

V = TypeVar("V", bound="Verified")


@dataclass(frozen=True)
class StageSummary:
    """One stage's result, as the JSON has it."""

    name: str
    result: str
    cached: bool
    summary: str
    measurements: tuple[Measurement, ...]
    device: str
    seconds: float
    pods: tuple[PodRecord, ...] | UnsetType
    # These two are set for a variant that lists its platforms.
    platform: str | UnsetType
    emulated: bool | UnsetType


class Verified(Result):
    """The result of `verify`."""

    variant: str
    image: str | UnsetType = UNSET
    stages: Sequence[StageSummary] | UnsetType = UNSET
    would_run: Sequence[str] | UnsetType = UNSET
    # Each stage's evidence, and whether it was cached.
    runs: Sequence[tuple[Evidence, bool]] = terminal_only(default=())

    @classmethod
    def of(
        cls: type[V], variant: Variant, runs: Sequence[runner.StageRun], image: str | UnsetType = UNSET
    ) -> V:
        """Returns the result that lists these runs."""
        pairs, is_listed = [(run.evidence, run.cached) for run in runs], bool(variant.config.platforms)
        stages = [
            StageSummary(
                *(e.stage, e.result, cached, e.summary, e.measurements, e.device, e.seconds, e.pods),
                platform=e.platform if is_listed else UNSET,
                emulated=bool(e.emulated) if is_listed else UNSET,
            )
            for e, cached in pairs
        ]
        return cls(variant.name, image, stages, runs=pairs)


def verify(
    name: str,
    stages: Collection[str],
    image: str,
    enabled: Collection[str],
    force: bool,
    runs_on: str,
    platform: str,
    dry: bool,
) -> Verified:
    """Runs the named stages, or all. The result has an error if one failed or could not run."""
    variant = _moved(Variant.find(name, enabled), runs_on)
    definitions(variant)
    variant.per_platform(platform)
    # An image that was built elsewhere may switch on the overlay that a stage goes with.
    chosen = runner.select_stages(variant, stages) if dry or not image else ()
    if dry:
        return Verified(variant.name, would_run=[stage.name for stage in chosen])
    if image:
        flags = f"--variant={variant.name} --image={image}"
        exact_name, runs = verify_existing(variant, image, stages, force, platform)
    else:
        built, flags = build_with_facts(variant, platform), variant.flags
        exact_name, known = str(built.images[0].reference), local_image.known_here(built)
        runs = verify_built(built, stages, force, known, ())
        passed = {run.evidence.stage for run in runs if run.evidence.result == "passed"}
        for status in (status for status in known.stages if status.is_standing and status.stage in passed):
            console.warn(f"no pass undoes an earlier failure of this image.\n{failure_reason(status, flags)}")
    return replace(
        Verified.of(variant, runs, exact_name), error=_error([run.evidence for run in runs], flags)
    )


def _moved(variant: Variant, runs_on: str) -> Variant:
    """Returns the variant with every stage at `runs_on`, if that is given. Its build stays where it is."""
    if not runs_on:
        return variant
    try:
        cluster_address(runs_on)
    except ValueError as error:
        problem, _, remedy = str(error).partition("\n")
        raise BadInput(f"--runs-on: {problem}", remedy=remedy) from error
    stages = tuple(structs.replace(stage, runs_on=runs_on) for stage in variant.config.stages)
    return replace(variant, config=structs.replace(variant.config, stages=stages))


def verify_built(
    built: BuiltVariant,
    names: Collection[str],
    force: bool,
    known: local_image.LocalImage,
    channels: Collection[Channel],
) -> list[runner.StageRun]:
    """Runs the named stages, or all, on one platform's image after another."""
    runs = []
    for each in built.images:
        images = StageImages.of(each, runner.select_stages(each.variant, names))
        subject = runner.ImageToVerify.of(each, images.ready)
        runs += _run_stages(each.variant, images, subject, names, force, known, channels)
    return runs


def _run_stages(
    variant: Variant,
    images: StageImages,
    image: runner.ImageToVerify,
    names: Collection[str],
    force: bool,
    known: local_image.LocalImage,
    channels: Collection[Channel],
) -> list[runner.StageRun]:
    """Runs the stages, and reuses no earlier pass that one of these channels would no longer count."""
    rules = [*known.rules, *(judge.in_channel(rule, channel) for channel in channels for rule in known.rules)]
    compared = {compared_channel(stage) for stage in runner.select_stages(variant, names)}
    releases = {name: _release_in(name, variant, images, image.image) for name in compared if name}
    image = replace(
        image, name=images.name(image.image), follows=ids_by_stage(known.records), releases=releases
    )
    return runner.verify(
        variant,
        images,
        image,
        names,
        force,
        lambda earlier: is_worth_reusing(earlier, rules, known.records, now()),
    )


def _release_in(channel: str, variant: Variant, images: StageImages, image: Image) -> Compared:
    """Its image is pulled only if a stage comes to run it."""
    session = RegistrySession(variant.repository, variant.name)
    if channel not in session.config.channels:
        raise BadInput(
            f"{variant.described_in}: a stage has `against: {channel}`, and imagegate.yaml has no such channel",
            remedy=suggest(channel, [*session.config.channels, UNPATCHED]),
        )
    try:
        manifest = session.find(channel)
    except NothingPushed:
        manifest = None
    against = Against(channel=channel, digest=manifest.digest if manifest else None)
    if manifest and variant.platform:
        # A platform that the release lacks has nothing to be compared with.
        held = platform_images(session.store(channel).client, manifest)
        manifest = next((each.manifest for each in held if each.platform == variant.platform), None)
    if manifest is None or is_image(manifest, image):
        return Compared(channel, None, against)
    reference = session.store(channel).repository.with_digest(manifest.digest)
    comparing = [stage for stage in images.stages if compared_channel(stage) == channel]
    return Compared(channel, lambda: images.fetch(reference, comparing), against)


def _remedy(evidence: Evidence, flags: str) -> str:
    mend = f"mend it, then: invoke verify {flags} --stage={evidence.stage}"
    if not (evidence.against and evidence.against.differs):
        return mend
    accept = f"--to={evidence.against.channel} --accept-change={evidence.stage} --reason=TEXT"
    return f"if the difference is meant, push the image and promote it with {accept}; or {mend}"


def _error(results: Sequence[Evidence], flags: str) -> ImagegateError | None:
    """A verdict goes before a lack. `flags` name the image to `verify`."""
    has_several = len({evidence.platform for evidence in results if evidence.platform}) > 1
    reasons = [
        Reason(
            "failed", e.stage, f"{e.stage}{f' on {e.platform}' * has_several}: {e.summary}", _remedy(e, flags)
        )
        for e in results
        if e.result == "failed"
    ]
    if reasons:
        return Refused(f"{len(reasons)} of {len(results)} stages failed", reasons)
    remedy = "Mend the cause, or push the image and run `invoke verify --image=REF` where they have what they need."
    return not_run_error(
        [evidence for evidence in results if evidence.result == "not-run"], len(results), remedy
    )


def not_run_error(unrun: Sequence[Evidence], total: int, remedy: str) -> Unavailable | None:
    """Returns the error that lists these stages by their causes, or None if there are none."""
    by_cause: dict[str, list[str]] = {}
    for evidence in unrun:
        by_cause.setdefault(evidence.summary, []).append(evidence.stage)
    details = [f"{', '.join(names)}: {cause}" for cause, names in by_cause.items()]
    problem = f"{len(unrun)} of {total} stages were not run"
    return Unavailable(problem, details=details, remedy=remedy) if unrun else None


def verify_existing(
    variant: Variant, text: str, stages: Collection[str], force: bool, platform: str = ""
) -> tuple[str, list[runner.StageRun]]:
    """Returns the image's exact name, and the results. An image in the variant's registry gets them attached."""
    views = variant.per_platform(platform)
    if views[1:] and not find_registry_image(variant.repository, variant.name, text):
        # An engine's own image has one platform.
        local = connect(variant.config.runs_on).inspect(text)
        views = tuple(each for each in views if local and each.architecture == local.architecture) or views
    found = [_verify_platform(each, text, stages, force) for each in views]
    return found[0][0], [run for _, runs in found for run in runs]


def _verify_platform(
    variant: Variant, text: str, stages: Collection[str], force: bool
) -> tuple[str, list[runner.StageRun]]:
    # Which stages exist depends on the overlays that the image has on, so each that may is counted here.
    images = StageImages(variant, [s for s in variant.config.stages if not stages or s.name in stages])
    local = images.engine().inspect(text) if images.needs_engine else None
    # An image that never was in a registry is no reason to ask a stranger's.
    published = find_registry_image(
        variant.repository, variant.name, text, anywhere=not local or _is_pulled(local, text)
    )
    if published:
        image, name = images.fetch(published.reference), str(published.reference)
    elif local:
        image, name = local, local.id
    else:
        raise BadInput(
            f"{text} is neither an image in the engine nor one in a registry"
            if images.needs_engine
            else f"{text} is in no registry, and a cluster must pull it from one",
            remedy=f"Check the name. `invoke status --variant={variant.name}` lists what was pushed.",
        )
    labels = BuildLabels.read(image.labels)
    switched = [overlay for overlay in labels.enabled if overlay in variant.config.overlays]
    loaded = Variant.load(variant.repository, variant.name, [*variant.enabled, *switched])
    variant = replace(variant, enabled=loaded.enabled)
    announce(variant)
    known = local_image.known_of(variant, [image], published.pushed if published else None)
    build = known.records.build
    inputs = inputs_as_pushed(variant, labels, build.ignored_inputs if build else {})
    if not is_built_from(labels, inputs):
        console.warn(
            f"{text} was built from other pins or inputs than this repository's. It is judged by these, "
            "so a failure says nothing against it, and is neither recorded nor attached."
        )

    def controls(keys: Collection[str]) -> Mapping[str, Image]:
        pushed = {key: published and published.controls.get(pushed_key(variant, key)) for key in keys}
        fetched = {key: images.fetch(reference) for key, reference in pushed.items() if reference}
        unpushed = build_controls(variant, [key for key in keys if key not in fetched])
        return {**fetched, **{key: images.ready(control) for key, control in unpushed.items()}}

    base = build.other_bases.get(f"linux/{image.architecture}", build.base) if build else None
    subject = runner.ImageToVerify(image, name, controls, lambda: base, inputs)
    runs = _run_stages(
        variant, images, subject, stages, force, known, variant.repository.config().channels.values()
    )
    if published:
        # With the failures of earlier runs here, which a pass now does not undo.
        failures = [e for e in known.attachments if isinstance(e, Evidence) and e.result == "failed"]
        attach_evidence(variant.repository, published, [*failures, *(r.evidence for r in runs if r.recorded)])
    return name, runs


def _is_pulled(image: Image, text: str) -> bool:
    if "/" not in text:
        return False
    named = Reference.parse(text)
    return named.host != "localhost" and any(
        Reference.parse(known).repository == named.repository for known in image.repo_digests
    )
