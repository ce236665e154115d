"""Edited files, written as the diffs, copies and deletions of an overlay."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import count

from imagegate.config.reading import yaml_file
from imagegate.config.reading.text import LARGEST_FILE
from imagegate.errors import BadInput
from imagegate.image.build.context import File
from imagegate.overlay.contents import with_execute_bits
from imagegate.overlay.diffs import reader
from imagegate.overlay.diffs.series import Series, whole_file
from imagegate.overlay.diffs.unified import hunks_text, unified_diff
from imagegate.overlay.document import Unfit
from imagegate.overlay.file_types import Link
from imagegate.overlay.source import DEFINITION
from imagegate.workflows.capture.edits import Edit
from imagegate.workflows.init import schemas

_LINK = "120000"


def overlay_files(edits: Mapping[str, Edit], overrides: tuple[str, ...]) -> dict[str, File]:
    """Returns overlay.yaml and the files beside it, by path in the overlay's folder."""
    files: dict[str, File] = {}
    listed: dict[str, dict[str, object]] = {}
    # A diff and a copy say only whether a file is executable. Any other mode takes a script.
    modes: dict[int, list[str]] = defaultdict(list)

    def add(stem: str, how: Mapping[str, object]) -> None:
        stem = re.sub(r"[^A-Za-z0-9]+", "-", stem).strip("-")[:50] or "file"
        id_ = next(id_ for n in count(1) if (id_ := stem if n == 1 else f"{stem}-{n}") not in listed)
        listed[id_] = {"id": id_, **how}

    for path, edit in sorted(edits.items()):
        stored, stem = f"files/{path.lstrip('/')}", posixpath.basename(path).removesuffix(".py")
        executable = None if edit.mode is None else bool(edit.mode & 0o100)
        if edit.after is None and not isinstance(edit.before, Link):
            add(stem, {"file": path, "delete": True})
        elif (diff := _git_diff(path, edit, executable)) is not None:
            add(stem, {"file": path, "diff": f"{stored}.diff"})
            files[f"{stored}.diff"] = File(diff)
        else:
            add(stem, {"file": path, "copy": stored})
            files[stored] = File(edit.after or b"", 0o755 if executable else 0o644)
            executable = executable or None
        if edit.mode not in (None, with_execute_bits(edit.old_mode, executable)):
            modes[edit.mode or 0].append(edit.real_path)
    for mode, paths in sorted(modes.items()):
        add(f"mode-{mode:o}", {"run": ["chmod", f"{mode:o}", *paths]})
    settings = {**({"overrides": overrides} if overrides else {}), "edits": list(listed.values())}
    head = (
        f"# yaml-language-server: $schema=../../{schemas.FOLDER}/overlay.json\n"
        "# Add a `description`, and `proved_by: STAGE` for a stage that fails without this overlay.\n"
    )
    return {DEFINITION: File((head + yaml_file.dump(settings)).encode()), **files}


def _git_diff(path: str, edit: Edit, executable: bool | None) -> bytes | None:
    """The edit as git would write it, or None if the whole file has to be copied."""
    old, new = (
        json.dumps(f"{side}/{path.lstrip('/')}", ensure_ascii=False)
        if '"' in path
        else f"{side}/{path.lstrip('/')}"
        for side in "ab"
    )
    header, before, after = f"diff --git {old} {new}\n", edit.before, edit.after
    if isinstance(after, Link) or (isinstance(before, Link) and after is None):
        text = ""
        if before is not None:
            if not isinstance(before, Link) and before and not suits_a_diff(Edit(before, b"-")):
                raise BadInput(
                    f"a link takes the place of {path}, which is no plain text, so no diff can say that",
                    remedy="Make that link in a `run` edit, and capture the rest with --only.",
                )
            mode, was = (_LINK, before.target) if isinstance(before, Link) else ("100644", before.decode())
            names = f"--- {old}\n+++ /dev/null\n{hunks_text(was, '')}" if was else ""
            text += f"{header}deleted file mode {mode}\n{names}"
        if isinstance(after, Link):
            text += f"{header}new file mode {_LINK}\n--- /dev/null\n+++ {new}\n{hunks_text('', after.target)}"
        return text.encode(errors="surrogateescape")
    if before != after and not (suits_a_diff(edit) and _round_trips(path, edit)):
        return None
    hunks = unified_diff({path: before}, {path: after})
    if executable is None:
        return hunks.encode()
    modes = ("100644", "100755") if executable else ("100755", "100644")
    return f"{header}old mode {modes[0]}\nnew mode {modes[1]}\n{hunks}".encode()


def _round_trips(path: str, edit: Edit) -> bool:
    """Whether the diff gives back the very file. Where lines repeat, it may not."""
    try:
        patches = tuple(reader.parse(unified_diff({path: edit.before}, {path: edit.after})))
        return whole_file(Series(patches), path, edit.before, None) == edit.after
    except (Unfit, reader.Malformed):
        return False


def suits_a_diff(edit: Edit) -> bool:
    """Returns whether both sides are UTF-8 text with LF line ends, which a diff gives back exactly."""
    if isinstance(edit.before, Link) or isinstance(edit.after, Link):
        return False
    if not (edit.before and edit.after) or len(edit.before) + len(edit.after) > LARGEST_FILE // 2:
        return False
    try:
        return not re.search("[\0\r\ufeff]", (edit.before + b"\n" + edit.after).decode())
    except UnicodeDecodeError:
        return False
