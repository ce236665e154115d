"""Lists of records' tags, under names that a reader computes.

A registry may serve its own lists from a cache that is minutes old, and a reader who relied on those would
miss a fresh rejection. There is one index for each key, and one for what is recent in the repository. They
only add to the registry's lists, so a line that two writers lose is still found once those catch up.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping

import msgspec

from imagegate.attest.entries import DECISIONS, EMPTY_BLOB, MOVES, Location, RecordEntry, artifact
from imagegate.errors import BadInput, Unavailable
from imagegate.registry.client import Client

Lines = Mapping[RecordEntry, Location | None]

RECENT = "recent"
# Of each channel's moves, of the pushes, and of the decisions.
MOST_RECENT = 20
_ROUNDS = 20


def index_tag(key: str) -> str:
    """Returns the tag of a key's index. Tags of this form are the ones that a registry must let be overwritten."""
    return f"sha256-{key}.gate"


def read_index(client: Client, key: str) -> Lines:
    """Returns the lines of a key's index, oldest first. What cannot be read is left to the registry's own lists."""
    manifest = client.manifest(index_tag(key))
    lines: dict[RecordEntry, Location | None] = {}
    for tag, text in (manifest.content.annotations or {}).items() if manifest else ():
        if entry := RecordEntry.parse(tag):
            lines[entry] = None
            with contextlib.suppress(ValueError, BadInput):
                lines[entry] = msgspec.json.decode(text, type=Location)
    return lines


def update_index(client: Client, key: str, change: Callable[[Lines], Lines]) -> Lines:
    """Applies `change` until the stored index shows it, and returns its lines. Another writer may come between."""
    for _ in range(_ROUNDS):
        lines = read_index(client, key)
        if (wanted := _trimmed(change(lines)) if key == RECENT else change(lines)) == lines:
            return lines
        annotations = {
            entry.name: msgspec.json.encode(at).decode() if at else "" for entry, at in wanted.items()
        }
        client.put_manifest(
            artifact("application/vnd.imagegate.index.v1", EMPTY_BLOB, annotations), index_tag(key)
        )
    raise overwritten_in_vain(client, index_tag(key))


def is_recent_kind(entry: RecordEntry) -> bool:
    """Returns whether the index of recent records lists such an entry."""
    return not entry.is_copy and entry.kind in (*MOVES, *DECISIONS, "build")


def overwritten_in_vain(client: Client, tag: str) -> Unavailable:
    """Returns the error for an index that does not keep what is written to it."""
    return Unavailable(
        f"{client.repository}:{tag} does not keep what is written to it",
        remedy="Let the tags `sha256-*` be overwritten, and run the command again.",
    )


def _trimmed(lines: Lines) -> Lines:
    groups: dict[object, list[RecordEntry]] = defaultdict(list)
    for entry in lines:
        groups[entry.note.partition(".")[2] if entry.kind in MOVES else entry.kind == "build"].append(entry)
    kept = {entry for group in groups.values() for entry in group[-MOST_RECENT:]}
    return {entry: location for entry, location in lines.items() if entry in kept}
