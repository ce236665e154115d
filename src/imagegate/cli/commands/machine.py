"""`doctor`, `down` and `clean`: this machine, and what imagegate runs and keeps on it."""

from __future__ import annotations

from imagegate import console
from imagegate.cli.command import command
from imagegate.workflows.machine import cleaning, diagnosis, services

_COLOURS = {"note": "yellow", "problem": "red"}


@command(
    "invoke doctor --fix", fix="Install the missing system packages: as root, or through sudo once you agree."
)
def doctor(fix: bool = False, dry: bool = False) -> diagnosis.MachineReport:
    """Check the engine, builder, disk, variants, compiler, GPU, registry and key, and give the fix for each."""
    report = diagnosis.examine(install_missing=fix and not dry)
    width = max(len(check.name) for check in report.checks)
    for check in report.checks:
        console.say(f"{check.result:<7}  {check.name:<{width}}  {check.detail}", _COLOURS.get(check.result))
        if check.fix:
            console.say(f"{'':<7}  {'':<{width}}  fix: {check.fix}", "dim")
    return report


@command("invoke down")
def down(dry: bool = False) -> services.StoppedServices:
    """Stop the embedded registry and the private engine, if imagegate started them. Their data stays."""
    done = services.stop(dry)
    if done.stopped:
        console.say(f"{'Would stop' if dry else 'Stopped'} the {' and the '.join(done.stopped)}.")
    else:
        console.say("Nothing that imagegate started is running.")
    return done


@command(
    "invoke clean --older-than=3d --dry",
    older_than="Only what is older than this, such as 12h or 30d. Default: 7d, and with --all any age.",
    all="Also the newest image of each name.",
)
def clean(older_than: str = "", all: bool = False, dry: bool = False) -> cleaning.Cleaned:
    """Remove imagegate's own old images and cached files, and say how much that freed.

    What this repository's pins name, what a container uses, keys, results and the embedded registry all stay.
    """
    done = cleaning.clean(older_than, all, dry)
    for name in done.images:
        console.say(name, "dim")
    console.say(
        f"{'Would free about' if dry else 'Freed'} {console.size(done.bytes)}: "
        f"{console.size(done.bytes - done.cache_bytes)} in the engine (images: {len(done.images)}), "
        f"and {console.size(done.cache_bytes)} in the cache (entries: {len(done.cache)})."
    )
    return done
