"""`diff`: what would change if one release took another's place."""

from dataclasses import dataclass

from imagegate import console
from imagegate.attest.records import now
from imagegate.channels.images.lookup import newest_push
from imagegate.channels.images.release_record import read_release_record
from imagegate.channels.session import RegistrySession
from imagegate.errors import BadInput
from imagegate.report.comparison import Comparison, Release, compare
from imagegate.report.stage_results import stage_results
from imagegate.workflows.opening import open_session
from imagegate.workflows.results import Result, terminal_only


@dataclass(frozen=True)
class ComparedRelease:
    """One side of a comparison. `caution` says why no commit tells what it was released from, if none does."""

    digest: str
    tag: str | None
    caution: str


class Compared(Comparison, Result):
    """The result of `diff`."""

    variant: str
    from_: ComparedRelease
    to: ComparedRelease
    changed: bool
    releases: tuple[Release, Release] = terminal_only()


def diff(variant: str, before: str, after: str) -> Compared:
    """Compares two releases. The defaults are the furthest channel's image, and the newest push."""
    session = open_session(variant)
    with console.step("Reading the registry"):
        old = _read_release(session, before or _furthest_channel(session))
        new = _read_release(session, after or newest_push(session))
    one, other = (
        ComparedRelease(r.digest, r.build.tag if r.build else None, r.source_caution) for r in (old, new)
    )
    found = vars(compare(old, new))
    return Compared(
        **found,
        variant=session.variant,
        from_=one,
        to=other,
        changed=old.digest != new.digest,
        releases=(old, new),
    )


def _read_release(session: RegistrySession, name: str) -> Release:
    release = read_release_record(session, name)
    image, records = release.image, release.rules.records
    if not image.images:
        raise BadInput(
            f"{release.reference.repository} has no image under {name}",
            remedy="Name a version tag or a channel.",
        )
    # Each release is shown by the checks that it ran, whatever has become of them.
    ran = [
        rule for rule in release.rules.stages if any(e.value.stage == rule.stage for e in records.evidence)
    ]
    shown_as_run = release.accepted | {e.record for e in records.evidence if e.value.result == "passed"}
    stages = stage_results(ran, records, session.config.channels.values(), shown_as_run, now())
    return Release(
        name, image.digest, image.images, records.build, stages, release.source_caution, release.changes
    )


def _furthest_channel(session: RegistrySession) -> str:
    config = session.config
    for channel in sorted(config.channels, key=lambda name: len(config.promotion_path(name)))[::-1]:
        if session.find(channel):
            return channel
    raise BadInput(
        f"no channel of {session.variant} holds an image", remedy="Name what to compare with: --from=TAG"
    )
