"""`resolve`: the reference to deploy, by digest."""

from collections.abc import Sequence
from pathlib import Path

from imagegate.channels.handoff import resolving
from imagegate.errors import BadInput
from imagegate.reference import checked_tag
from imagegate.workflows.handoff import deployment_file, yaml_text
from imagegate.workflows.opening import open_session
from imagegate.workflows.results import Result


class Resolution(Result):
    """The result of `resolve`."""

    variant: str
    reference: str
    digest: str
    tag: str | None
    # The file that `--write` named, and whether it had anything else there.
    file: str | None
    changed: bool


def resolve(variant: str, channel: str, tag: str, write: str, keys: Sequence[str], dry: bool) -> Resolution:
    """Returns the image of a channel or a version tag if it may be deployed, and writes its digest into `write`."""
    if bool(channel) == bool(tag):
        raise BadInput("name the release by either --channel or --tag", remedy="Give one of the two.")
    if keys and not write:
        raise BadInput("--key names a place in a file, and no file is named", remedy="Add --write=FILE.")
    session = open_session(variant)
    if channel or tag in session.config.channels:
        found = resolving.resolve_channel(session, channel or tag)
    else:
        found = resolving.resolve_tag(session, checked_tag(tag))
    reference, changed = found.reference, False
    if write:
        path = Path(write).expanduser()
        data = deployment_file.with_digest(path, keys, reference, checked_tag(found.tag or channel or tag))
        if (changed := data != path.read_bytes()) and not dry:
            yaml_text.overwrite(path, data)
    return Resolution(
        session.variant, str(reference), str(reference.digest), found.tag, write or None, changed
    )
