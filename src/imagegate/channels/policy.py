"""What a release repository asks of an image: today, or as it stood at one commit."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import msgspec

from imagegate.attest.keys import LOCAL_NAME, Keyring
from imagegate.attest.records import Attestations
from imagegate.channels.images import unsigned
from imagegate.channels.images.pushed import PushedImage
from imagegate.channels.uncommitted import uncommitted_files
from imagegate.config.channels import EVERY_STAGE, SIZE, Channel
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Drift, suggest
from imagegate.gate.judge import Policy
from imagegate.host import git
from imagegate.image.inputs import inputs_as_pushed
from imagegate.image.labels import BuildLabels
from imagegate.image.variant import Variant
from imagegate.verify.definition import definitions
from imagegate.verify.evidence import Evidence

Definitions = Mapping[str, tuple[str, ...]]


def variant_with(repository: Repository, variant: str, enabled: Collection[str]) -> Variant:
    """Returns the variant with these overlays on. They come from an image's labels, and may name one that is gone."""
    known = repository.variant(variant).overlays if enabled else ()
    return Variant.load(repository, variant, [name for name in enabled if name in known])


def policy_of(variant: Variant, image: PushedImage) -> Policy:
    """Returns what the working tree asks of a pushed image, in no channel in particular."""
    results = [*(e.value for e in image.records.evidence if e.from_known_key), *image.local_failures]
    build = image.records.build
    return policy_for(variant, image.own_labels, results, build.ignored_inputs if build else {})


def policy_for(
    variant: Variant, labels: BuildLabels, results: Iterable[Evidence], ignored_inputs: Mapping[str, str]
) -> Policy:
    """Returns what the working tree asks of an image that has these labels and results."""
    current = _definitions(variant, labels)
    failures = [e for e in results if e.result == "failed" and e.definition not in current.get(e.stage, ())]
    return Policy(
        variant=variant.name,
        definitions=current,
        pins=variant.pins.build_hash(variant.enabled),
        inputs=inputs_as_pushed(variant, labels, ignored_inputs).hash,
        stand_in=variant.pins.base.stand_in,
        diagnostic=variant.pins.diagnostic_overlays(variant.enabled),
        platforms=variant.config.platform_names,
        upheld=_committed(variant, labels, failures) if failures and uncommitted_files(variant) else {},
    )


def for_channel(policy: Policy, variant: Variant, name: str, channel: Channel) -> Policy:
    """Returns the policy as this channel applies it."""
    _check_stage_names(variant, name, channel)
    return replace(policy, channel_name=name, channel=channel)


def policy_at(
    repository: Repository, revision: str, variant_name: str, image: PushedImage, name: str
) -> tuple[Policy, str]:
    """Returns the terms of a commit, and its id.

    No commit makes a rehearsal channel of one that is none today, or hides a failure of today's stages.
    """
    labels, today = image.own_labels, repository.config().channel(name)
    with git.checked_out(repository.root, revision) as (commit, folder):
        then = Repository(folder)
        channel = then.config().channel(name)
        channel = msgspec.structs.replace(channel, rehearsal=channel.rehearsal and today.rehearsal)
        variant = variant_with(then, variant_name, labels.enabled)
        policy = for_channel(policy_of(variant, image), variant, name, channel)
    with contextlib.suppress(Drift, BadInput):
        policy = replace(
            policy, upheld=policy_of(variant_with(repository, variant_name, labels.enabled), image).live
        )
    return policy, commit


def with_local_failures(image: PushedImage, policy: Policy, variant: Variant | None) -> Attestations:
    """Returns the image's records, with this machine's failures that have not lapsed."""
    return unsigned.with_unsigned(
        image.records, unsigned.unlapsed(image.local_failures, policy.live, variant)
    )


def _definitions(variant: Variant, labels: BuildLabels) -> Definitions:
    """The first release labelled no inputs. Its images are promoted on the checks as they were then, too."""
    versions = [
        definitions(variant),
        *([definitions(variant, 1)] if labels.pins and not labels.inputs else []),
    ]
    return {stage: tuple(dict.fromkeys(each[stage] for each in versions)) for stage in versions[0]}


def _committed(variant: Variant, labels: BuildLabels, failures: Iterable[Evidence]) -> Definitions:
    """The stages as the commit has them: an edit that is not committed sets no failure aside."""
    root = variant.repository.root
    if not git.is_committed(root, f"images/{variant.name}/image.yaml"):
        return {}
    try:
        with git.checked_out(root, "HEAD") as (_, folder):
            then = Repository(folder)
            # Today's pins: a new `pin` alone changes no stage, and the commit's may be stale.
            return _definitions(replace(variant, repository=then, config=then.variant(variant.name)), labels)
    except (Drift, BadInput):
        upheld: dict[str, tuple[str, ...]] = {}
        for failure in failures:
            upheld[failure.stage] = (*upheld.get(failure.stage, ()), failure.definition)
        return upheld


def check_key_names(policy: Policy, keyring: Keyring) -> None:
    """Raises BadInput if none of the keys that a required stage accepts exists, since no run could ever count."""
    known = {LOCAL_NAME, *(key.name for key in keyring.values())}
    for stage in policy.required:
        if (names := policy.channel.keys_for(stage)) and known.isdisjoint(names):
            raise BadInput(
                f"imagegate.yaml: the channel {policy.channel_name} takes '{stage}' from the key '{names[0]}', "
                f"and pins/keys/{names[0]}.pub does not exist",
                remedy=suggest(names[0], known),
            )


def _check_stage_names(variant: Variant, name: str, channel: Channel) -> None:
    """A misspelt stage would leave the real one open to any key, or to any regression."""
    keyed = set(channel.keys) - {EVERY_STAGE} if isinstance(channel.keys, dict) else set()
    guarded = set(channel.no_worse) - {SIZE}

    def unknown(stages: Collection[str]) -> list[str]:
        unmeasured = (key for key in guarded if not key.startswith(tuple(f"{stage}." for stage in stages)))
        return sorted({*(keyed - {*stages}), *(key.partition(".")[0] for key in unmeasured)})

    if unknown(variant.config.stage_names):
        repository = variant.repository
        known = {
            stage for other in repository.variant_names() for stage in repository.variant(other).stage_names
        }
        if misspelt := unknown(known):
            raise BadInput(
                f"imagegate.yaml: the channel {name} names '{misspelt[0]}', a stage that no variant has",
                remedy=suggest(misspelt[0], known),
            )
