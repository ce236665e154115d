"""`check: files`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import msgspec
from packaging.utils import canonicalize_name

from imagegate.config.overlay_pins import (
    base_hashes,
    final_hashes,
    final_imports,
    final_links,
    final_modes,
    final_permissions,
)
from imagegate.image.inspect.baseline import Baseline
from imagegate.image.inspect.package_set import Environment, introduced_flaws
from imagegate.verify.checks.files.settings import FilesStage
from imagegate.verify.checks.protocol import ProbeCheck
from imagegate.verify.evidence import Finding
from imagegate.verify.judging.findings import judge
from imagegate.verify.subject import UNKNOWN_BASE, Subject


class FilesCheck(ProbeCheck[FilesStage]):
    """Judges the patched files, the entry point's view of them, and the set of packages."""

    def definition(self) -> Mapping[str, object]:
        """Returns what the pins expect of each file."""
        pins, enabled = self.variant.pins, self.variant.enabled
        expects = (
            final_hashes(pins.overlays, enabled),
            final_imports(pins.overlays, enabled),
            pins.locations,
        )
        # Left out where there are none, so that evidence for pins without modes keeps its hash.
        newer: dict[str, object] = {
            "modes": final_modes(pins.overlays, enabled),
            "permissions": final_permissions(pins.overlays, enabled),
        }
        newer |= {"template": pins.template}
        return {"expects": expects, **{name: value for name, value in newer.items() if value}}

    def request(self) -> dict[str, object]:
        """Returns the probe's request as far as the repository knows it, which is all that `standalone` has."""
        stage, pins, enabled = self.stage, self.variant.pins, self.variant.enabled
        before, modes = base_hashes(pins.overlays), final_modes(pins.overlays, enabled)
        links, permissions = final_links(pins.overlays, enabled), final_permissions(pins.overlays, enabled)
        # What was deleted with a folder may be found again through the link that took its place.
        replaced = tuple(f"{place}/" for path in links for place in pins.locations.get(path, ()))
        files = [
            {
                "path": path,
                "sha256": after,
                "before": before[path],
                "locations": pins.locations.get(path, ()),
                "executable": modes.get(path),
                "link": links.get(path),
                "permissions": permissions.get(path),
            }
            for path, after in final_hashes(pins.overlays, enabled).items()
            if after or not any(place.startswith(replaced) for place in pins.locations.get(path, ()))
        ]
        files += [
            {"path": file.path, "sha256": file.after, "before": file.before, "locations": ()}
            for file in pins.template or ()
            if file.path not in before
        ]
        needs = [
            (path, need)
            for path, listed in final_imports(pins.overlays, enabled).items()
            for need in listed
            if not _is_optional(need, stage.optional_imports)
        ]
        return {
            "files": files,
            "needs": needs,
            "entry_point": self.variant.config.entrypoint or (),
            "accepted_paths": stage.accepted_paths,
            "mounts": [mount.target for mount in stage.mounts],
            "base_packages": None,
        }

    def run(self, subject: Subject) -> Finding:
        """Returns the probe's verdict, with the problems that the variant brought into the set of packages."""
        base, image = subject.baseline(self.variant.name), subject.image
        probe = self.probe(
            entry_point=[*image.entrypoint, *image.command], base_packages=base and base.packages
        )
        run = subject.executor.probe(self.stage, image, probe)
        if not run.answered:
            return judge(self.stage, run)
        answer = dict(run.answer)
        environments = msgspec.convert(answer.pop("environments"), list[Environment])
        if base:
            answer["problems"] += dict.fromkeys(_package_problems(self.stage, environments, base))
        else:
            answer["summary"] += f"; its packages were not compared with the base's, since {UNKNOWN_BASE}"
        return judge(self.stage, replace(run, answer=answer))


def _is_optional(need: str, optional: tuple[str, ...]) -> bool:
    """A module stands for everything in it."""
    return any(fnmatchcase(f"{need.replace(':', '.')}.", f"{name}.*") for name in optional)


def _package_problems(
    stage: FilesStage, environments: Sequence[Environment], base: Baseline
) -> Iterator[str]:
    accepted = {canonicalize_name(name) for name in stage.accepts}
    for environment in environments:
        for flaw in introduced_flaws(environment, base.packages, base.flaws):
            if accepted.isdisjoint(flaw.names):
                yield f"{flaw.message}. Mend that, or if it is meant, give this stage `accepts: [{flaw.names[0]}]`"
