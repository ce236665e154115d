"""What a release repository asks of an image: today, or as it stood at one commit."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import msgspec

from imagegate.config.channels import EVERY_STAGE, Channel
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Drift, suggest
from imagegate.host import git
from imagegate.image.inputs import inputs_as_pushed
from imagegate.image.labels import BuildLabels
from imagegate.image.target import Target
from imagegate.release import unsigned
from imagegate.release.gate import Terms
from imagegate.release.keys import LOCAL_NAME, Keyring
from imagegate.release.pushed_image import PushedImage
from imagegate.release.records import Records
from imagegate.release.uncommitted import uncommitted_files
from imagegate.verify.definition import definitions
from imagegate.verify.evidence import Evidence

Definitions = Mapping[str, tuple[str, ...]]


def target_with(repository: Repository, variant: str, enabled: Collection[str]) -> Target:
    """`enabled` comes from an image's labels, and may name an overlay that is gone."""
    known = repository.variant(variant).overlays if enabled else ()
    return Target.load(repository, variant, [name for name in enabled if name in known])


def terms_of(target: Target, image: PushedImage) -> Terms:
    """Returns what the working tree asks of a pushed image, in no channel in particular."""
    results = [*(e.value for e in image.records.evidence if e.heeded), *image.local_failures]
    build = image.records.build
    return terms_for(target, image.own_labels, results, build.ignored_inputs if build else {})


def terms_for(
    target: Target, labels: BuildLabels, results: Iterable[Evidence], ignored_inputs: Mapping[str, str]
) -> Terms:
    """Returns what the working tree asks of an image that has these labels and results."""
    current = _definitions(target, labels)
    failures = [e for e in results if e.result == "failed" and e.definition not in current.get(e.stage, ())]
    return Terms(
        variant=target.name,
        definitions=current,
        pins=target.pins.build_hash(target.enabled),
        inputs=inputs_as_pushed(target, labels, ignored_inputs).hash,
        stand_in=target.pins.base.stand_in,
        diagnostic=target.pins.diagnostic_overlays(target.enabled),
        platforms=target.variant.platforms,
        upheld=_committed(target, labels, failures) if failures and uncommitted_files(target) else {},
    )


def for_channel(terms: Terms, target: Target, name: str, channel: Channel) -> Terms:
    _check_stage_names(target, name, channel)
    return replace(terms, channel_name=name, channel=channel)


def terms_at(
    repository: Repository, revision: str, variant: str, image: PushedImage, name: str
) -> tuple[Terms, str]:
    """Returns the terms of a commit, and its id.

    No commit makes a rehearsal channel of one that is none today, or hides a failure of today's stages.
    """
    labels, today = image.own_labels, repository.policy().channel(name)
    with git.checked_out(repository.root, revision) as (commit, folder):
        then = Repository(folder)
        channel = then.policy().channel(name)
        channel = msgspec.structs.replace(channel, rehearsal=channel.rehearsal and today.rehearsal)
        target = target_with(then, variant, labels.enabled)
        terms = for_channel(terms_of(target, image), target, name, channel)
    with contextlib.suppress(Drift, BadInput):
        terms = replace(terms, upheld=terms_of(target_with(repository, variant, labels.enabled), image).live)
    return terms, commit


def with_local_failures(image: PushedImage, terms: Terms, target: Target | None) -> Records:
    """Returns the image's records, with this machine's failures that have not lapsed."""
    return unsigned.with_unsigned(image.records, unsigned.unlapsed(image.local_failures, terms.live, target))


def _definitions(target: Target, labels: BuildLabels) -> Definitions:
    """The first release labelled no inputs. Its images are promoted on the checks as they were then, too."""
    versions = [definitions(target), *([definitions(target, 1)] if labels.pins and not labels.inputs else [])]
    return {stage: tuple(dict.fromkeys(each[stage] for each in versions)) for stage in versions[0]}


def _committed(target: Target, labels: BuildLabels, failures: Iterable[Evidence]) -> Definitions:
    """The stages as the commit has them: an edit that is not committed sets no failure aside."""
    root = target.repository.root
    if not git.is_committed(root, f"images/{target.name}/image.yaml"):
        return {}
    try:
        with git.checked_out(root, "HEAD") as (_, folder):
            then = Repository(folder)
            # Today's pins: a new `pin` alone changes no stage, and the commit's may be stale.
            return _definitions(replace(target, repository=then, variant=then.variant(target.name)), labels)
    except (Drift, BadInput):
        upheld: dict[str, tuple[str, ...]] = {}
        for failure in failures:
            upheld[failure.stage] = (*upheld.get(failure.stage, ()), failure.definition)
        return upheld


def check_key_names(terms: Terms, keyring: Keyring) -> None:
    """Where none of a stage's keys exists, no run of it could ever count."""
    known = {LOCAL_NAME, *(key.name for key in keyring.values())}
    for stage in terms.required:
        if (names := terms.channel.keys_for(stage)) and known.isdisjoint(names):
            raise BadInput(
                f"imagegate.yaml: the channel {terms.channel_name} takes '{stage}' from the key '{names[0]}', "
                f"and pins/keys/{names[0]}.pub does not exist",
                remedy=suggest(names[0], known),
            )


def _check_stage_names(target: Target, name: str, channel: Channel) -> None:
    """A misspelt stage under `keys` would leave the real one open to any key."""
    named = set(channel.keys) if isinstance(channel.keys, dict) else set()
    if foreign := named - {EVERY_STAGE, *target.variant.stage_names}:
        repository = target.repository
        known = {
            stage for other in repository.variant_names() for stage in repository.variant(other).stage_names
        }
        if unknown := sorted(foreign - known):
            raise BadInput(
                f"imagegate.yaml: the channel {name} has keys for '{unknown[0]}', a stage that no variant has",
                remedy=suggest(unknown[0], known),
            )
