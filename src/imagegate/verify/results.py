"""This machine's results: the newest for each image and stage, and every conclusive failure."""

from pathlib import Path
from typing import TypeVar

import msgspec

from imagegate.errors import BadInput
from imagegate.hashing import fingerprint
from imagegate.host import storage
from imagegate.verify.evidence import Evidence, Finding

T = TypeVar("T")


def stored(image_id: str) -> list[Evidence]:
    """Returns the newest result of each stage, and the conclusive failures before it."""
    newest = (_read(path, Evidence) for path in sorted(_folder(image_id).glob("*/*.json")))
    found = [_read_failure(path) for path in sorted(_folder(image_id).glob("*/failures/*.json"))]
    found += [evidence for evidence in newest if evidence and evidence not in found]
    return [evidence for evidence in found if evidence.image == image_id]


def newest(image_id: str, variant: str, stage: str) -> Evidence | None:
    """Returns the stage's last result on the image, if there is one."""
    return _read(_folder(image_id) / variant / f"{stage}.json", Evidence)


def record(evidence: Evidence) -> None:
    """Stores the result. A stage that could not run does not erase the verdict that it got earlier."""
    if evidence.result == "failed" and evidence.conclusive:
        # First, and under a name of its own: no later pass replaces it.
        name = f"{evidence.stage}-{fingerprint(evidence)[:16]}.json"
        path = _folder(evidence.image) / evidence.variant / "failures" / name
        storage.write_atomically(path, msgspec.json.encode(evidence))
    earlier = newest(evidence.image, evidence.variant, evidence.stage)
    same_check = earlier and (earlier.definition, earlier.pins) == (evidence.definition, evidence.pins)
    if evidence.result != "not-run" or not same_check:
        path = _folder(evidence.image) / evidence.variant / f"{evidence.stage}.json"
        storage.write_atomically(path, msgspec.json.encode(evidence))
        storage.write_atomically(
            _duration_path(evidence.variant, evidence.stage), str(evidence.seconds).encode()
        )


def usual_seconds(variant: str, stage: str) -> float:
    """Returns how long the stage took last time, on any image."""
    return _read(_duration_path(variant, stage), float) or 0.0


def control_finding(image_id: str, definition: str, device: str) -> Finding | None:
    """Returns what this check found on the control before, if that was stored."""
    return _read(_control_path(image_id, definition, device), Finding)


def record_control(image_id: str, definition: str, device: str, finding: Finding) -> None:
    """Stores what a check found on a control."""
    storage.write_atomically(_control_path(image_id, definition, device), msgspec.json.encode(finding))


def _folder(image_id: str) -> Path:
    return storage.state_dir() / "results" / image_id.removeprefix("sha256:")


def _duration_path(variant: str, stage: str) -> Path:
    return storage.state_dir() / "durations" / variant / stage


def _control_path(image_id: str, definition: str, device: str) -> Path:
    return _folder(image_id) / f"control-{fingerprint(definition, device)}.json"


def _read_failure(path: Path) -> Evidence:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Evidence)
    except msgspec.DecodeError as error:
        raise BadInput(
            f"{path} records a failure, and cannot be read: {error}",
            remedy="Restore the file. Or remove it, and run that stage again with --force.",
        ) from error


def _read(path: Path, schema: type[T]) -> T | None:
    """A damaged result is no result: the stage runs again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=schema)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
