"""Results kept between runs, so that an edit to one overlay does not parse the files of all the others."""

import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import ast_grep_py

from imagegate.config import overlay as schema
from imagegate.hashing import fingerprint, sha256
from imagegate.host import storage
from imagegate.host.blobs import Data, hash_of, read_all
from imagegate.overlay.document import LARGEST_EDITED_FILE
from imagegate.overlay.patching import FileOutcome, Problem, patch_file, review
from imagegate.overlay.python.names import Import
from imagegate.overlay.source import FileEdit

Reviews = dict[str, tuple[tuple[Import, ...], tuple[Problem, ...]]]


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


def reviews(steps: Sequence[FileEdit], files: Mapping[str, Data | None]) -> Reviews:
    """Returns the `review` of each of a script's steps, from one entry of the cache, since there may be thousands."""
    hashes = [(s.path, s.content.made_from, hash_of(s.content.data)) for s in steps if s.content]
    entry = storage.cache_dir() / "overlays" / fingerprint(_code_version(), hashes)
    if (found := storage.read_checked(entry, Reviews)) is None:
        found = {step.path: review(step, files[step.path]) for step in steps}
        storage.write_checked(entry, found)
    return found


@cache
def _code_version() -> str:
    """Everything but its arguments that `patch_file` depends on."""
    code = [*sorted(Path(__file__).parent.rglob("*.py")), Path(schema.__file__)]
    parser = [path.name for path in Path(ast_grep_py.__file__).parents[1].glob("ast_grep_py-*")]
    return fingerprint(sys.version, parser, [sha256(path.read_bytes()) for path in code])
