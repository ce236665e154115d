"""`clean`."""

from imagegate.cli.command import Fields, command


@command(
    example="invoke clean --older-than=3d --dry",
    help={
        "older_than": "Only what is older than this, such as 12h or 30d. Default: 7d, and with --all any age.",
        "all": "Also the newest image of each name.",
    },
)
def clean(older_than: str = "", all: bool = False, dry: bool = False) -> Fields:
    """Remove imagegate's own old images and cached files, and say how much that freed.

    What this repository's pins name, what a container uses, keys, results and the embedded registry all stay.
    """
    import contextlib

    from imagegate import console
    from imagegate.config.channels import parse_duration
    from imagegate.config.repository import Repository
    from imagegate.engine import housekeeping
    from imagegate.errors import BadInput
    from imagegate.workflows.machine import clean as cleaning

    age = parse_duration(older_than or ("0s" if all else "7d"))
    if age is None:
        raise BadInput(
            f"--older-than: {older_than!r} is no duration", remedy="Write one such as 30m, 12h or 7d."
        )
    repository = None
    with contextlib.suppress(BadInput):
        repository = Repository.find()
    engine = cleaning.engine_to_clean(dry)
    images = cleaning.old_images(engine, repository, age, all) if engine else []
    entries = list(cleaning.old_entries(age))
    names, in_engine = [image.name for image in images], sum(image.own_bytes for image in images)
    if not dry:
        cleaning.remove_entries(entries)
    if engine and not dry:
        before = housekeeping.used_bytes(engine)
        names = [name for name in names if engine.remove(name)]
        if engine.private:
            housekeeping.prune_build_cache(engine, age)
        in_engine = max(before - housekeeping.used_bytes(engine), 0)

    for name in names:
        console.say(name, "dim")
    in_cache = sum(entry.size for entry in entries)
    console.say(
        f"{'Would free about' if dry else 'Freed'} {console.size(in_engine + in_cache)}: "
        f"{console.size(in_engine)} in the engine (images: {len(names)}), "
        f"and {console.size(in_cache)} in the cache (entries: {len(entries)})."
    )
    if engine and not engine.private and names:
        console.note(
            "The engine's build cache is shared with others, and stays. `docker builder prune` empties it."
        )
    return {"images": names, "cache": [entry.path for entry in entries], "bytes": in_engine + in_cache}
