"""Verifying an image that was built elsewhere: a registry's, which gets the evidence, or a local one."""

from collections.abc import Collection, Mapping

from imagegate import console
from imagegate.attest.records import Attestations, now
from imagegate.channels import policy
from imagegate.channels.images import unsigned
from imagegate.channels.images.lookup import attach_evidence, find_registry_image
from imagegate.engine.client import Engine, Image
from imagegate.errors import BadInput
from imagegate.gate import judge
from imagegate.gate.stage_status import ids_by_stage, is_worth_reusing
from imagegate.image.build.controls import build_controls
from imagegate.image.build.image import announce
from imagegate.image.inputs import inputs_as_pushed, is_built_from
from imagegate.image.labels import BuildLabels
from imagegate.image.variant import Variant
from imagegate.reference import Reference
from imagegate.registry.credentials import engine_auth
from imagegate.verify import runner


def verify_existing(
    variant: Variant, engine: Engine, text: str, stages: Collection[str], force: bool
) -> tuple[Variant, str, list[runner.StageRun]]:
    """Returns the target as the image's own labels complete it, the image's exact name, and the results."""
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
    records = published.pushed.records if published and published.pushed else Attestations()
    build = records.build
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

    earlier = unsigned.local_results(variant.name, [image.id])
    asked = policy.policy_for(variant, labels, earlier, build.ignored_inputs if build else {})
    rules = judge.stage_rules(asked, [labels], {}, records)
    channels = variant.repository.config().channels.values()
    rules += [judge.in_channel(rule, channel) for channel in channels for rule in rules]
    candidate = runner.ImageToVerify(
        image, name, controls, lambda: build.base if build else None, inputs, ids_by_stage(records)
    )
    runs = runner.verify(
        variant, engine, candidate, stages, force, lambda e: is_worth_reusing(e, rules, records, now())
    )
    if published:
        # With the failures of earlier runs here, which a pass now does not undo.
        failures = [e for e in unsigned.unlapsed(earlier, asked.live, variant) if e.result == "failed"]
        attach_evidence(variant.repository, published, [*failures, *(r.evidence for r in runs if r.recorded)])
    return variant, name, runs


def _is_pulled(image: Image, text: str) -> bool:
    if "/" not in text:
        return False
    named = Reference.parse(text)
    return named.host != "localhost" and any(
        Reference.parse(known).repository == named.repository for known in image.repo_digests
    )


def _fetch(engine: Engine, reference: Reference) -> Image:
    return engine.inspect(str(reference)) or engine.pull(reference, engine_auth(reference.host))
