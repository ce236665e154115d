"""What a script changes, from the cache if it has run with the same files on the same image."""

import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from imagegate import console
from imagegate.config.overlay import Run
from imagegate.errors import Drift
from imagegate.hashing import fingerprint, sha256
from imagegate.host import blobs, storage
from imagegate.image.inspect.cached_files import cached_files
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.scripts.container import Entry, PathChange, run_script, working_files
from imagegate.overlay.file_types import FOLDER, Link, Permissions
from imagegate.overlay.source import OverlaySource

_MOST_SHOWN = 10


class _Stored(msgspec.Struct, array_like=True):
    """A `PathChange`. With permissions and neither hash nor link, it is a folder."""

    name: str
    before: str | None
    permissions: Permissions | None = None
    sha256: str | None = None
    link: bytes | None = None


class _Record(msgspec.Struct):
    changes: dict[str, _Stored]
    # Whether a second run gave the same.
    is_repeated: bool


def changes_of(source: OverlaySource, script: Run, surveyor: Surveyor, repeat: bool) -> dict[str, PathChange]:
    """Returns what the script changes in the surveyor's image, by real path. It runs only if that is not known.

    With `repeat`, two runs have given this result. Raises Drift if they differ, or if the script fails.
    """
    files = working_files(source)
    code = [sha256(path.read_bytes()) for path in sorted(Path(__file__).parent.rglob("*.py"))]
    image = (surveyor.subject.summary.id, surveyor.python, surveyor.env)
    key = fingerprint(code, image, script.argv, {name: (f.hash, f.mode) for name, f in files.items()})
    path, title = storage.cache_dir() / "scripts" / key, f"the script {script.id} of {source.name}"
    record = storage.read_checked(path, _Record)
    found = _loaded(record.changes) if record else None
    if record and found is not None and (record.is_repeated or not repeat):
        return found
    if found is None:
        with console.step(f"Running {title}"):
            found, notes = run_script(surveyor, script, files)
        for note in notes:
            console.note(console.printable(f"The script {script.id} {note}"), "yellow")
    if repeat:
        # A script that writes the time must not find the same second twice.
        time.sleep(1 - time.time() % 1)
        with console.step(f"Running {title} again, to compare"):
            again, _ = run_script(surveyor, script, files)
        if differing := sorted(p for p in {*found, *again} if found.get(p) != again.get(p)):
            raise Drift(
                "gave other files when it ran again, so they cannot be pinned",
                details=[
                    *differing[:_MOST_SHOWN],
                    "keep times and random values out of them, or write them to /tmp",
                ],
            )
    storage.write_checked(path, _Record({p: _stored(change) for p, change in found.items()}, repeat))
    return found


def _stored(change: PathChange) -> _Stored:
    if change.after is None:
        return _Stored(change.name, change.before)
    data = change.after.data
    digest = data.sha256 if isinstance(data, blobs.Blob) else None
    link = bytes(data) if isinstance(data, Link) else None
    return _Stored(change.name, change.before, change.after.permissions, digest, link)


def _loaded(stored: Mapping[str, _Stored]) -> dict[str, PathChange] | None:
    """None if the cache has lost one of the files, or holds it damaged."""
    found, cached = {}, cached_files(each.sha256 for each in stored.values())
    for path, each in stored.items():
        data = cached.get(each.sha256) if each.sha256 else Link(each.link) if each.link else FOLDER
        if data is None:
            return None
        found[path] = PathChange(each.name, each.before, each.permissions and Entry(data, each.permissions))
    return found
