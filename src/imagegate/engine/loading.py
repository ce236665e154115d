"""Giving an engine an image whose layers are tar files, in the format of `docker save`."""

import json
import platform
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from imagegate.engine.client import Engine
from imagegate.errors import Unavailable
from imagegate.hashing import sha256
from imagegate.reference import Reference

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_BLOCK = 1 << 20


def load_layers(engine: Engine, name: Reference, layers: Mapping[Path, str], env: Sequence[str]) -> None:
    """Makes an image that starts Python from `layers`, which maps each tar file to its digest, lowest first.

    The files must share a folder. Each is removed once it is sent, so the disk holds the image only once.
    """
    config = {
        "os": "linux",
        "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "config": {"Env": env, "Cmd": ["python3"]},
        "rootfs": {"type": "layers", "diff_ids": list(layers.values())},
        "history": [{"created_by": "imagegate offline-base"}] * len(layers),
    }
    encoded, manifest_file = json.dumps(config).encode(), next(iter(layers)).with_name("manifest.json")
    config_file = manifest_file.with_name(f"{sha256(encoded)}.json")
    config_file.write_bytes(encoded)
    manifest = {"Config": config_file.name, "RepoTags": [str(name)], "Layers": [path.name for path in layers]}
    manifest_file.write_text(json.dumps([manifest]))
    with engine.doing(f"load {name}"):
        events = list(engine.api.load_image(_tar_stream([config_file, manifest_file, *layers])))
    if errors := [event["error"] for event in events if "error" in event]:
        raise Unavailable(f"the engine could not load {name}", details=errors, remedy="Check its free space.")


def _tar_stream(paths: Iterable[Path]) -> Iterator[bytes]:
    """tarfile only writes to a file, and an HTTP request reads from an iterator."""
    for path in paths:
        member = tarfile.TarInfo(path.name)
        member.size = path.stat().st_size
        yield member.tobuf()
        with path.open("rb") as file:
            while block := file.read(_BLOCK):
                yield block + bytes(-len(block) % tarfile.BLOCKSIZE)
        path.unlink()
    yield bytes(2 * tarfile.BLOCKSIZE)
