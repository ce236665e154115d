"""Giving a diff's patches new hunks, while its headers, messages and other parts stay as they are."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from imagegate.config.reading.text import decode
from imagegate.host.blobs import Data, read_all
from imagegate.overlay.diffs import reader
from imagegate.overlay.diffs.series import Series, whole_file
from imagegate.overlay.diffs.unified import NO_FILE, FileDiff, hunks_text
from imagegate.overlay.document import Unfit
from imagegate.overlay.refresh.merging import merge

# For each patch, the file before and after it. Where the two are equal, the patch goes.
Rebased = Mapping[FileDiff, tuple[Data | None, Data | None]]


def rebased(series: Series, path: str, old: Data | None, new: Data | None, result: Data) -> Rebased:
    """Returns how a file's patches, which fit `old`, lead from `new` to `result`."""
    patches = [patch for patch in series.patches if patch.hunks]
    try:
        steps = list(_one_by_one(series, patches, path, old, new))
    except Unfit:
        steps = []
    if not steps or steps[-1][1] != result:
        # The patches conflict one by one, and not as a whole. The first takes all of the change.
        steps = [(new, result), *[(result, result)] * (len(patches) - 1)]
    return dict(zip(patches, steps, strict=True))


def _one_by_one(
    series: Series, patches: Sequence[FileDiff], path: str, old: Data | None, new: Data | None
) -> Iterator[tuple[Data | None, Data | None]]:
    for patch in patches:
        ours = whole_file(Series((replace(patch, verb=None),), anchoring=series.anchoring), path, old, None)
        merged = merge(old, ours, new)
        if merged.conflict:
            raise Unfit(merged.conflict)
        if merged.data == new and len(patches) == 1 and not (undone := merge(ours, old, new)).conflict:
            # Upstream has all of it. With today's context it stays in the diff, and is reported as merged.
            yield undone.data, new
        else:
            yield new, merged.data
        old, new = ours, merged.data


def rewritten(diff: bytes, patches: Rebased) -> bytes:
    """Returns a diff's file in which these patches of it have their new hunks."""
    written = decode(diff, "surrogateescape")
    text = reader.with_plain_line_ends(written)
    lines = re.findall(r".*\n|.+", text)
    for patch, sides in sorted(patches.items(), key=lambda item: -item[0].line):
        before, after = (read_all(side or b"").decode(errors="surrogateescape") for side in sides)
        hunks = hunks_text(before, after)
        part = lines[patch.line - 1 : patch.end]
        names = next(n for n, line in enumerate(part) if line.startswith("@@ ")) - 2
        # The object IDs are those of the old base's file.
        header = [line for line in part[:names] if not line.startswith("index ")]
        old_name, new_name = part[names : names + 2]
        if patch.old == NO_FILE and sides[0] is not None:
            header = [line for line in header if not line.startswith("new file mode ")]
            old_name = re.sub(
                r'^\+\+\+ ("?)(b/)?', lambda name: f"--- {name[1]}{'a/' if name[2] else ''}", new_name
            )
        says_more = patch.verb or (patch.executable is not None and patch.old != NO_FILE)
        lines[patch.line - 1 : patch.end] = (
            [*header, old_name, new_name, hunks] if hunks else header * bool(says_more)
        )
    result = "".join(lines)
    return (result.replace("\n", "\r\n") if "\r\n" in written and text != written else result).encode(
        errors="surrogateescape"
    )
