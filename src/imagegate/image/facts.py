"""What has been learnt of an image, kept in the cache under the image's ID or a layer's, which never change."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from imagegate.host import storage
from imagegate.reference import checked_digest

T = TypeVar("T")


def recall(digest: str, name: str, kind: type[T]) -> T | None:
    """Returns the fact of this name about an image or a layer, or None if it is absent or damaged."""
    try:
        return msgspec.json.decode((_folder(digest) / f"{name}.json").read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def note(digest: str, name: str, value: object) -> None:
    """Keeps a fact for `recall`."""
    storage.write_atomically(
        _folder(digest) / f"{Path(name).name}.json", msgspec.json.encode(value, order="sorted")
    )


def all_about(digest: str) -> Mapping[str, msgspec.Raw]:
    """Returns every fact about an image, by its name."""
    found = {path.stem: recall(digest, path.stem, msgspec.Raw) for path in _folder(digest).glob("*.json")}
    return {name: value for name, value in found.items() if value is not None}


def _folder(digest: str) -> Path:
    return storage.cache_dir() / "surveys" / checked_digest(digest).removeprefix("sha256:")
