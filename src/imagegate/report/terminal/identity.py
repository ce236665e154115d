"""The releases that `identify` found, for a terminal."""

from collections.abc import Iterator, Sequence

from imagegate import console
from imagegate.attest.records import Trust, shown_time
from imagegate.channels.handoff.identity import IdentifiedRelease, SignedResult


def print_releases(releases: Sequence[IdentifiedRelease]) -> None:
    """Prints each push with its commit, its evidence and what has been decided about it."""
    for number, release in enumerate(releases):
        commit = release.commit
        source = f"{commit.id}{', with uncommitted changes' if commit.dirty else ''}" if commit else "none"
        lines = [
            ("commit", source),
            (
                "pushed",
                f"{shown_time(release.at)} by {release.by} ({_signer(release.key, release.standing)})",
            ),
            ("inputs", release.inputs or "not recorded"),
            ("patches", ", ".join(release.patches) or "none"),
            ("channels", ", ".join(release.channels) or "none"),
            *(("evidence", line) for line in _results(release.evidence)),
            *(
                (e.action, ", ".join(filter(None, [e.channel, f"{shown_time(e.at)} by {e.by}", e.notes])))
                for e in release.history
            ),
        ]
        if number:
            console.say()
        console.say(f"{release.variant} {release.tag}: {release.reference}", "bold")
        for name, text in lines:
            console.say(f"  {name:<10} {text}", "red" if name == "rejection" else None)


def _results(evidence: Sequence[SignedResult]) -> Iterator[str]:
    has_several = len({each.platform for each in evidence if each.platform}) > 1
    for each in evidence:
        stage = f"{each.stage} for {each.platform}" if has_several and each.platform else each.stage
        yield f"{stage} {each.result} on {shown_time(each.at)} ({_signer(each.key, each.standing)})"


def _signer(key: str, standing: Trust) -> str:
    return f"key {key}" if standing == "trusted" else f"key {key}, NOT TRUSTED: {standing}"
