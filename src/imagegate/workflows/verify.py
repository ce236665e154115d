"""`verify`: running the stages on the working tree's image, or on one that was built elsewhere."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from msgspec import UNSET, UnsetType

from imagegate import console
from imagegate.attest.records import now
from imagegate.channels.images import local as local_image
from imagegate.channels.images.lookup import attach_evidence, find_registry_image
from imagegate.channels.push import is_image
from imagegate.channels.session import NothingPushed, RegistrySession
from imagegate.config.channels import Channel
from imagegate.engine.client import Engine, Image
from imagegate.engine.connect import connect
from imagegate.errors import BadInput, ImagegateError, Reason, Refused, Unavailable, suggest
from imagegate.gate import judge
from imagegate.gate.reasons import failure_reason
from imagegate.gate.stage_status import ids_by_stage, is_worth_reusing
from imagegate.image.build.controls import build_controls
from imagegate.image.build.image import announce, build_image
from imagegate.image.inputs import inputs_as_pushed, is_built_from
from imagegate.image.labels import BuildLabels
from imagegate.image.proofs import UNPATCHED, compared_channel
from imagegate.image.variant import Variant
from imagegate.reference import Reference
from imagegate.registry.credentials import engine_auth
from imagegate.verify import runner
from imagegate.verify.definition import definitions
from imagegate.verify.evidence import Against, Evidence, Measurement
from imagegate.verify.subject import Compared
from imagegate.workflows.results import Result, terminal_only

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


class Verified(Result):
    """The result of `verify`."""

    variant: str
    image: str | UnsetType = UNSET
    stages: Sequence[StageSummary] | UnsetType = UNSET
    would_run: Sequence[str] | UnsetType = UNSET
    # Each stage's evidence, and whether it was cached.
    runs: Sequence[tuple[Evidence, bool]] = terminal_only(default=())

    @classmethod
    def of(cls: type[V], variant: str, runs: Sequence[runner.StageRun], image: str | UnsetType = UNSET) -> V:
        """Returns the result that lists these runs."""
        pairs = [(run.evidence, run.cached) for run in runs]
        stages = [
            StageSummary(e.stage, e.result, cached, e.summary, e.measurements, e.device, e.seconds)
            for e, cached in pairs
        ]
        return cls(variant, image, stages, runs=pairs)


def verify(
    name: str, stages: Collection[str], image: str, enabled: Collection[str], force: bool, dry: bool
) -> Verified:
    """Runs the named stages, or all. The result has an error if one failed or could not run."""
    variant = Variant.find(name, enabled)
    definitions(variant)
    # An image that was built elsewhere may switch on the overlay that a stage goes with.
    chosen = runner.select_stages(variant, stages) if dry or not image else ()
    if dry:
        return Verified(variant.name, would_run=[stage.name for stage in chosen])
    engine = connect(variant.config.runs_on)
    if image:
        flags = f"--variant={variant.name} --image={image}"
        exact_name, runs = _verify_existing(variant, engine, image, stages, force)
    else:
        built, flags = build_image(variant, engine), variant.flags
        exact_name, known = str(built.reference), local_image.known_here(built)
        runs = run_stages(variant, engine, runner.ImageToVerify.of(built), stages, force, known, ())
        passed = {run.evidence.stage for run in runs if run.evidence.result == "passed"}
        for status in (status for status in known.stages if status.is_standing and status.stage in passed):
            console.warn(f"no pass undoes an earlier failure of this image.\n{failure_reason(status, flags)}")
    return replace(
        Verified.of(variant.name, runs, exact_name), error=_error([run.evidence for run in runs], flags)
    )


def run_stages(
    variant: Variant,
    engine: Engine,
    image: runner.ImageToVerify,
    names: Collection[str],
    force: bool,
    known: local_image.LocalImage,
    channels: Collection[Channel],
) -> list[runner.StageRun]:
    """Runs the stages, and reuses no earlier pass that one of these channels would no longer count."""
    rules = [*known.rules, *(judge.in_channel(rule, channel) for channel in channels for rule in known.rules)]
    compared = {compared_channel(stage) for stage in runner.select_stages(variant, names)}
    releases = {name: _release_in(name, variant, engine, image.image) for name in compared if name}
    image = replace(image, follows=ids_by_stage(known.records), releases=releases)
    return runner.verify(
        variant,
        engine,
        image,
        names,
        force,
        lambda earlier: is_worth_reusing(earlier, rules, known.records, now()),
    )


def _release_in(channel: str, variant: Variant, engine: Engine, image: Image) -> Compared:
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
    if manifest is None or is_image(manifest, image):
        return Compared(channel, None, against)
    reference = session.store(channel).repository.with_digest(manifest.digest)
    return Compared(channel, lambda: _fetch(engine, reference), against)


def _remedy(evidence: Evidence, flags: str) -> str:
    mend = f"mend it, then: invoke verify {flags} --stage={evidence.stage}"
    if not (evidence.against and evidence.against.differs):
        return mend
    accept = f"--to={evidence.against.channel} --accept-change={evidence.stage} --reason=TEXT"
    return f"if the difference is meant, push the image and promote it with {accept}; or {mend}"


def _error(results: Sequence[Evidence], flags: str) -> ImagegateError | None:
    """A verdict goes before a lack. `flags` name the image to `verify`."""
    reasons = [
        Reason("failed", e.stage, f"{e.stage}: {e.summary}", _remedy(e, flags))
        for e in results
        if e.result == "failed"
    ]
    if reasons:
        return Refused(f"{len(reasons)} of {len(results)} stages failed", reasons)
    by_cause: dict[str, list[str]] = {}
    for evidence in (evidence for evidence in results if evidence.result == "not-run"):
        by_cause.setdefault(evidence.summary, []).append(evidence.stage)
    if not by_cause:
        return None
    return Unavailable(
        f"{sum(map(len, by_cause.values()))} of {len(results)} stages were not run",
        details=[f"{', '.join(names)}: {cause}" for cause, names in by_cause.items()],
        remedy="Push the image, and run `invoke verify --image=REF` on a machine that has what they need.",
    )


def _verify_existing(
    variant: Variant, engine: Engine, text: str, stages: Collection[str], force: bool
) -> tuple[str, list[runner.StageRun]]:
    """Returns the image's exact name, and the results. An image in the variant's registry gets them attached."""
    local = engine.inspect(text)
    # An image that never was in a registry is no reason to ask a stranger's.
    published = find_registry_image(
        variant.repository, variant.name, text, anywhere=not local or _is_pulled(local, text)
    )
    if published:
        image, name = _fetch(engine, published.reference), str(published.reference)
    elif local:
        image, name = local, local.id
    else:
        raise BadInput(
            f"{text} is neither an image in the engine nor one in a registry",
            remedy=f"Check the name. `invoke status --variant={variant.name}` lists what was pushed.",
        )
    labels = BuildLabels.read(image.labels)
    switched = [overlay for overlay in labels.enabled if overlay in variant.config.overlays]
    variant = Variant.load(variant.repository, variant.name, [*variant.enabled, *switched])
    announce(variant)
    known = local_image.known_of(variant, image, published.pushed if published else None)
    build = known.records.build
    inputs = inputs_as_pushed(variant, labels, build.ignored_inputs if build else {})
    if not is_built_from(labels, inputs):
        console.warn(
            f"{text} was built from other pins or inputs than this repository's. It is judged by these, "
            "so a failure says nothing against it, and is neither recorded nor attached."
        )

    def controls(keys: Collection[str]) -> Mapping[str, Image]:
        pushed = published.controls if published else {}
        fetched = {key: _fetch(engine, pushed[key]) for key in keys if key in pushed}
        return {**fetched, **build_controls(variant, engine, [key for key in keys if key not in pushed])}

    subject = runner.ImageToVerify(image, name, controls, lambda: build.base if build else None, inputs)
    runs = run_stages(
        variant, engine, subject, stages, force, known, variant.repository.config().channels.values()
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


def _fetch(engine: Engine, reference: Reference) -> Image:
    return engine.inspect(str(reference)) or engine.pull(reference, engine_auth(reference.host))
