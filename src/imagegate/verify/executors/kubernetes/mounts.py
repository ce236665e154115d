"""What a stage's mounts become in a pod: a volume claim, a folder of the node, or a copy of the repository's files."""

import os
import re
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from imagegate.config.stages import BaseStage, Mount
from imagegate.errors import BadInput
from imagegate.image.variant import Variant
from imagegate.verify.mounts import host_path

_CLAIM = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


@dataclass(frozen=True)
class PodMount:
    """One read-only mount, of a volume or else of files that are sent into the pod."""

    target: str
    volume: dict[str, Any] = field(default_factory=dict)
    shipped: Path | None = None


def pod_mounts(variant: Variant, stage: BaseStage) -> list[PodMount]:
    """Returns the stage's mounts. A missing source never becomes an empty one."""
    return [_pod_mount(variant, stage, mount) for mount in stage.mounts]


def pack(mounts: Sequence[PodMount], file: IO[bytes]) -> None:
    """Writes an archive that holds each shipped source under its place in the list."""
    with tarfile.open(fileobj=file, mode="w") as archive:
        for index, mount in enumerate(mounts):
            if mount.shipped:
                archive.add(mount.shipped, str(index), filter=lambda entry: None if entry.isdev() else entry)


def _pod_mount(variant: Variant, stage: BaseStage, mount: Mount) -> PodMount:
    named = f"{variant.described_in}: the stage '{stage.name}' mounts {mount.source}"
    if os.path.isabs(mount.source):
        # With no type, the runtime would make a folder that the node lacks.
        return PodMount(mount.target, {"hostPath": {"path": mount.source, "type": "Directory"}})
    if path := host_path(variant, mount):
        source, key = path.resolve(), os.environ.get("IMAGEGATE_KEY")
        if key and Path(os.path.realpath(os.path.expanduser(key))).is_relative_to(source) and "\n" not in key:
            raise BadInput(
                f"{named}, which holds the signing key, and would be copied to the cluster",
                remedy="Keep the key outside the repository, or mount less.",
            )
        return PodMount(mount.target, shipped=source)
    if not _CLAIM.fullmatch(mount.source):
        raise BadInput(
            f"{named}, which is neither in the repository nor the name of a volume claim",
            remedy="Correct `source`, or add that folder to the repository.",
        )
    return PodMount(mount.target, {"persistentVolumeClaim": {"claimName": mount.source, "readOnly": True}})
