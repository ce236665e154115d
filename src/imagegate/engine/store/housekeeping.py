"""What takes room in an engine."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

import docker
import msgspec

from imagegate.engine.client import Engine
from imagegate.engine.store import content

_EPOCH = datetime.fromtimestamp(0, timezone.utc)


@dataclass(frozen=True)
class TaggedImage:
    """One name of an image, with its age and the room that it takes."""

    name: str
    labels: dict[str, str]
    # When it was built or last named. A reproducible build's own time is always 1970.
    time: datetime
    # Of the layers that no other image has. None is freed while another name or a container holds the image.
    own_bytes: int
    in_use: bool


def tagged_images(engine: Engine, prefix: str) -> list[TaggedImage]:
    """Returns each image name that starts with `prefix`, newest first."""
    found, parts = [], _parts(engine)
    holders = Counter(part for held in parts.values() for part in held)
    with engine.doing("list its images"):
        used = {container["ImageID"] for container in engine.api.containers(all=True)}
        for image in engine.api.df().get("Images") or ():
            tags = image.get("RepoTags") or ()
            if not (names := [name for name in tags if name.startswith(prefix)]):
                continue
            try:
                details = engine.api.inspect_image(image["Id"])
            except docker.errors.NotFound:
                continue
            times = filter(None, [details.get("Created"), details.get("Metadata", {}).get("LastTagTime")])
            # Python 3.10's own parser reads neither a Z nor Go's nanoseconds.
            time = max([_EPOCH, *msgspec.convert(list(times), list[datetime])])
            if held := parts.get(image["Id"]):
                own = sum(size for part, size in held.items() if holders[part] == 1)
            else:
                own = image["Size"] - max(image.get("SharedSize", 0), 0)
            labels, in_use = image.get("Labels") or {}, image["Id"] in used
            found += [TaggedImage(name, labels, time, own if len(tags) == 1 else 0, in_use) for name in names]
    return sorted(found, key=lambda tagged: tagged.time, reverse=True)


def used_bytes(engine: Engine) -> int:
    """Returns the size of all images and the build cache, with a layer that both hold counted once."""
    with engine.doing("measure its disk use"):
        usage = engine.api.df()
    cached = sum(record["Size"] for record in usage.get("BuildCache") or () if not record.get("Shared"))
    distinct = {part: size for held in _parts(engine).values() for part, size in held.items()}
    return int((sum(distinct.values()) or usage.get("LayersSize") or 0) + cached)


def _parts(engine: Engine) -> dict[str, dict[object, int]]:
    """By image ID, the size of each of its layers in the containerd store, which keeps them packed and unpacked.

    That store's own figures count a packed layer once for each image that has it, and so a base many times.
    """
    found = {}
    for name, manifests in content.all_manifests(engine).items():
        parts: dict[object, int] = {blob.digest: blob.size for each in manifests for blob in each.layers}
        # One that is for another platform, or gone meanwhile, has no history to give.
        with engine.doing("measure its disk use"), suppress(docker.errors.APIError):
            layers = tuple(engine.api.inspect_image(name)["RootFS"].get("Layers") or ())
            sizes = [step["Size"] for step in engine.api.history(name) if step["Size"] > 0]
            # An unpacked layer is shared only along with all that lie below it.
            parts |= {
                layers[:count]: size for count, size in zip(range(len(layers), 0, -1), sizes, strict=False)
            }
        found[name] = parts
    return found


def prune_build_cache(engine: Engine, unused_for: timedelta) -> None:
    """Removes old entries of the private engine's build cache.

    An entry does not say who made it, so no shared engine is pruned.
    """
    assert engine.private
    seconds = int(unused_for.total_seconds())
    with engine.doing("prune its build cache"):
        engine.api.prune_builds(filters={"until": f"{seconds}s"} if seconds else None, all=True)
