"""What overlays did to each file, as diffs of bounded size, so that a report needs no layer."""

from collections.abc import Collection, Mapping, Sequence

from imagegate.attest.records import Patch
from imagegate.config.overlay_pins import OverlayPin
from imagegate.host.blobs import Data, hash_of, read_all, unread
from imagegate.overlay.diffs.unified import unified_diff

LARGEST_FILE = 1 << 20
LONGEST_DIFF = 64_000
LONGEST_TOGETHER = 1_000_000

Files = Mapping[str, Data | None]


def patches(
    before: Files, after: Files, pins: Sequence[OverlayPin], on: Collection[str]
) -> tuple[Patch, ...]:
    """Returns a diff of bounded size for each file that the overlays changed.

    Edited files get their share of the limit before added ones, of which a wheel can bring thousands.
    """
    before, after = unread(before), unread(after)
    overlays: dict[str, dict[str, None]] = {}
    for pin in (pin for pin in pins if pin.name in on):
        for file in (file for file in pin.files if file.before != file.after):
            overlays.setdefault(file.path, {})[pin.name] = None
    found, room = [], LONGEST_TOGETHER
    for path in sorted(after, key=lambda path: (before.get(path) is None, path)):
        old, new = before.get(path), after[path]
        diff, omitted = _diff(path, old, new, min(room, LONGEST_DIFF))
        room -= len(diff)
        found.append(
            Patch(
                path=path,
                overlays=tuple(overlays.get(path, ())),
                before=hash_of(old),
                after=hash_of(new),
                diff=diff,
                omitted=omitted,
            )
        )
    return tuple(found)


def _diff(path: str, old: Data | None, new: Data | None, room: int) -> tuple[str, str]:
    if max(len(old or b""), len(new or b"")) > LARGEST_FILE:
        return "", "too large"
    if any(b"\0" in read_all(data) for data in (old, new) if data):
        return "", "binary"
    if room <= 0:
        return "", "cut short"
    whole = unified_diff({path: old}, {path: new})
    return (whole, "") if len(whole) <= room else (whole[: whole.rfind("\n", 0, room) + 1], "cut short")
