"""`prune`: deleting old builds from the registry."""

from collections.abc import Sequence

from imagegate import console
from imagegate.attest.records import now, short
from imagegate.channels import pruning
from imagegate.config.channels import parse_duration
from imagegate.errors import BadInput
from imagegate.workflows.opening import open_session
from imagegate.workflows.results import Result, terminal_only


class Pruned(Result):
    """The result of `prune`. `bytes` are those of the layers that the registry's garbage collection can then free."""

    variant: str
    removed: Sequence[str]
    bytes: int
    # Each image's repository, digest and version tags.
    rows: Sequence[tuple[str, str, str]] = terminal_only()


def prune(variant: str, keep: str, older_than: str, dry: bool) -> Pruned:
    """Deletes the builds that no channel holds or can roll back to within `keep` releases."""
    age = parse_duration(older_than)
    if not (keep.isascii() and keep.isdigit() and len(keep) < 7):
        raise BadInput(
            f"--keep={keep} is not a number of releases", remedy="Give a whole number, such as --keep=5."
        )
    if older_than and age is None:
        raise BadInput(f"--older-than={older_than} is not an age", remedy="Give one such as 12h, 30d or 8w.")
    session = open_session(variant)
    with console.step("Reading the registry"):
        plans = pruning.plan_pruning(session, int(keep), None if age is None else now() - age)
    rows: list[tuple[str, str, str]] = []
    removed: list[str] = []
    for plan in plans:
        gone = [build.digest for build in plan.builds] if dry else pruning.prune(session, plan)
        builds = (build for build in plan.builds if build.digest in gone)
        rows += [(str(plan.store.repository), short(build.digest), ", ".join(build.tags)) for build in builds]
        removed += gone
    return Pruned(session.variant, list(dict.fromkeys(removed)), sum(plan.size for plan in plans), rows)
