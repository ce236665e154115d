"""Results kept between runs, so that an edit to one overlay does not parse the files of all the others."""

import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import ast_grep_py

from imagegate.config import overlay as schema
from imagegate.hashing import fingerprint, sha256
from imagegate.host import storage
from imagegate.host.blobs import Data, read_all
from imagegate.overlay.document import LARGEST_EDITED_FILE
from imagegate.overlay.patching import FileOutcome, patch_file
from imagegate.overlay.source import FileEdit


def remembered(
    overlay: str,
    steps: Sequence[FileEdit],
    keeps: Sequence[str],
    base: Data | None,
    origin: Data | None = None,
) -> FileOutcome:
    """Returns what `patch_file` returns, from the cache where it can."""
    if base is None or len(base) > LARGEST_EDITED_FILE or any(step.is_whole for step in steps):
        return patch_file(overlay, steps, keeps, base, origin)
    base = read_all(base)
    # JSON cannot hold the bytes of a diff that are not UTF-8.
    key = fingerprint(_code_version(), overlay, repr(steps), keeps, sha256(base))
    entry = storage.cache_dir() / "overlays" / key
    if stored := storage.read_checked(entry, FileOutcome):
        return stored
    outcome = patch_file(overlay, steps, keeps, base)
    if not outcome.problems and not any(report.failed for report in outcome.reports):
        storage.write_checked(entry, outcome)
    return outcome


@cache
def _code_version() -> str:
    """Everything but its arguments that `patch_file` depends on."""
    code = [*sorted(Path(__file__).parent.rglob("*.py")), Path(schema.__file__)]
    parser = [path.name for path in Path(ast_grep_py.__file__).parents[1].glob("ast_grep_py-*")]
    return fingerprint(sys.version, parser, [sha256(path.read_bytes()) for path in code])
