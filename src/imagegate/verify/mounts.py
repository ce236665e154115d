"""What a stage mounts, as part of the key under which its result is reused."""

from imagegate.config.stages import BaseStage
from imagegate.hashing import fingerprint
from imagegate.image.target import Target


def mounted_files(target: Target, stage: BaseStage) -> str:
    """Returns a hash of the names, sizes and times of the mounted files, or "" where this machine sees none."""
    sources = [target.repository.root / mount.source for mount in stage.mounts]
    paths = [path for source in sources for path in (source, *sorted(source.rglob("*"))) if path.is_file()]
    return fingerprint([(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in paths]) if paths else ""
