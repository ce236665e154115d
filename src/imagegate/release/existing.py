"""Verifying an image that was built elsewhere: a registry's, which gets the evidence, or a local one."""

from collections.abc import Collection, Mapping

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.errors import BadInput
from imagegate.image.build import announce
from imagegate.image.controls import build_controls
from imagegate.image.inputs import inputs_as_pushed, is_built_from
from imagegate.image.labels import BuildLabels
from imagegate.image.target import Target
from imagegate.reference import Reference
from imagegate.registry.credentials import engine_auth
from imagegate.release import gate, terms, unsigned
from imagegate.release.candidate import attach_evidence, find_candidate
from imagegate.release.records import Records, now
from imagegate.release.stage_status import ids_by_stage, is_worth_reusing
from imagegate.verify import runner


def verify_existing(
    target: Target, engine: Engine, text: str, stages: Collection[str], force: bool
) -> tuple[Target, str, list[runner.StageRun]]:
    """Returns the target as the image's own labels complete it, the image's exact name, and the results."""
    local = engine.inspect(text)
    # An image that never was in a registry is no reason to ask a stranger's.
    published = find_candidate(
        target.repository, target.name, text, anywhere=not local or _is_pulled(local, text)
    )
    if published:
        image, name = _fetch(engine, published.reference), str(published.reference)
    elif local:
        image, name = local, local.id
    else:
        raise BadInput(
            f"{text} is neither an image in the engine nor one in a registry",
            remedy=f"Check the name. `invoke status --variant={target.name}` lists what was pushed.",
        )
    labels = BuildLabels.read(image.labels)
    switched = [overlay for overlay in labels.enabled if overlay in target.variant.overlays]
    target = Target.load(target.repository, target.name, [*target.enabled, *switched])
    announce(target)
    records = published.pushed.records if published and published.pushed else Records()
    build = records.build
    inputs = inputs_as_pushed(target, labels, build.ignored_inputs if build else {})
    if not is_built_from(labels, inputs):
        console.warn(
            f"{text} was built from other pins or inputs than this repository's. It is judged by these, "
            "so a failure says nothing against it, and is neither recorded nor attached."
        )

    def controls(keys: Collection[str]) -> Mapping[str, Image]:
        pushed = published.controls if published else {}
        fetched = {key: _fetch(engine, pushed[key]) for key in keys if key in pushed}
        return {**fetched, **build_controls(target, engine, [key for key in keys if key not in pushed])}

    earlier = unsigned.local_results(target.name, [image.id])
    asked = terms.terms_for(target, labels, earlier, build.ignored_inputs if build else {})
    rules = gate.stage_rules(asked, [labels], {}, records)
    channels = target.repository.policy().channels.values()
    rules += [gate.in_channel(rule, channel) for channel in channels for rule in rules]
    candidate = runner.Candidate(
        image, name, controls, lambda: build.base if build else None, inputs, ids_by_stage(records)
    )
    runs = runner.verify(
        target, engine, candidate, stages, force, lambda e: is_worth_reusing(e, rules, records, now())
    )
    if published:
        # With the failures of earlier runs here, which a pass now does not undo.
        failures = [e for e in unsigned.unlapsed(earlier, asked.live, target) if e.result == "failed"]
        attach_evidence(target.repository, published, [*failures, *(r.evidence for r in runs if r.recorded)])
    return target, name, runs


def _is_pulled(image: Image, text: str) -> bool:
    if "/" not in text:
        return False
    named = Reference.parse(text)
    return named.host != "localhost" and any(
        Reference.parse(known).repository == named.repository for known in image.repo_digests
    )


def _fetch(engine: Engine, reference: Reference) -> Image:
    return engine.inspect(str(reference)) or engine.pull(reference, engine_auth(reference.host))
