"""`check: files`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import msgspec
from packaging.utils import canonicalize_name

from imagegate.config.overlay_pins import base_hashes, final_hashes, final_imports
from imagegate.image.inspect.baseline import Baseline
from imagegate.image.inspect.package_set import Environment, introduced_flaws
from imagegate.image.variant import Variant
from imagegate.verify.baseline import UNKNOWN_BASE, baseline_of
from imagegate.verify.checks.files.settings import FilesStage
from imagegate.verify.evidence import Finding
from imagegate.verify.findings import judge
from imagegate.verify.subject import Subject


def request(stage: FilesStage, variant: Variant) -> dict[str, object]:
    """Returns the probe's request as far as the repository knows it, which is all that `standalone` has."""
    pins = variant.pins
    before = base_hashes(pins.overlays)
    files = [
        {"path": path, "sha256": after, "before": before[path], "locations": pins.locations.get(path, ())}
        for path, after in final_hashes(pins.overlays, variant.enabled).items()
    ]
    needs = [
        (path, need)
        for path, listed in final_imports(pins.overlays, variant.enabled).items()
        for need in listed
        if not _is_optional(need, stage.optional_imports)
    ]
    return {
        "files": files,
        "needs": needs,
        "entry_point": variant.config.entrypoint or (),
        "accepted_paths": stage.accepted_paths,
        "mounts": [mount.target for mount in stage.mounts],
        "base_packages": None,
    }


def _is_optional(need: str, optional: tuple[str, ...]) -> bool:
    """A module stands for everything in it."""
    return any(fnmatchcase(f"{need.replace(':', '.')}.", f"{name}.*") for name in optional)


def run(stage: FilesStage, subject: Subject) -> Finding:
    """Returns the verdict on the patched files, on the entry point's view of them, and on the set of packages."""
    base, image = baseline_of(subject), subject.image
    known = {"entry_point": [*image.entrypoint, *image.command], "base_packages": base and base.packages}
    probe = subject.ask(stage, "files", request(stage, subject.variant) | known)
    if not probe.answered:
        return judge(stage, probe)
    answer = dict(probe.answer)
    environments = msgspec.convert(answer.pop("environments"), list[Environment])
    if base:
        answer["problems"] += dict.fromkeys(_package_problems(stage, environments, base))
    else:
        answer["summary"] += f"; its packages were not compared with the base's, since {UNKNOWN_BASE}"
    return judge(stage, replace(probe, answer=answer))


def _package_problems(
    stage: FilesStage, environments: Sequence[Environment], base: Baseline
) -> Iterator[str]:
    accepted = {canonicalize_name(name) for name in stage.accepts}
    for environment in environments:
        for flaw in introduced_flaws(environment, base.packages, base.flaws):
            if accepted.isdisjoint(flaw.names):
                yield f"{flaw.message}. Mend that, or if it is meant, give this stage `accepts: [{flaw.names[0]}]`"
