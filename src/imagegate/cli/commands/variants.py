"""`variants`."""

from imagegate.cli.command import Fields, command


@command(
    example="invoke variants --changed-since=origin/main --json",
    help={"changed_since": "Only those that a file which differs from this git commit goes into."},
)
def variants(changed_since: str = "") -> Fields:
    """List the variants. The JSON field `matrix` is a CI job matrix of the pinned ones."""
    from imagegate import console
    from imagegate.config.repository import Repository
    from imagegate.host import git
    from imagegate.image.variant import base_text
    from imagegate.workflows import variants as affected

    repository = Repository.find()
    changed = git.changed_files(repository.root, changed_since) if changed_since else None
    found, rows, jobs = [], [], []
    for name in repository.variant_names():
        causes = None if changed is None else affected.affecting(repository, name, changed)
        if causes == []:
            continue
        variant, pins = repository.variant(name), repository.pins_if_any(name)
        gpu, stand_in = any(stage.needs for stage in variant.stages), bool(pins and pins.base.stand_in)
        base, description = base_text(variant.base), " ".join(variant.description.split())
        found.append(
            {
                "name": name,
                "description": description,
                "base": base,
                "pinned": bool(pins),
                "stand_in": stand_in,
            }
            | {"gpu": gpu, "stages": variant.stage_names, "changed": causes}
        )
        more = f" and {len(causes) - 1} more" if causes and len(causes) > 1 else ""
        state = "to its stand-in" if stand_in else "yes" if pins else "no"
        rows.append(
            (name, state, "yes" if gpu else "no", f"{causes[0]}{more}" if causes else description or base)
        )
        if pins:
            jobs.append({"variant": name, "gpu": gpu})
    if rows:
        console.table(["variant", "pinned", "gpu", "changed" if changed_since else "description"], rows)
    else:
        console.say(
            f"No variant has changed since {changed_since}." if changed_since else "There are no variants."
        )
    return {"variants": found, "matrix": {"include": jobs}}
