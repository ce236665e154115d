"""`check: libraries`. A probe says where Python looks; all else is read from the image's files."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial

import msgspec

from imagegate.binary.elf.extension import is_library_name
from imagegate.binary.elf.search import Loaded
from imagegate.config.reading import checksums
from imagegate.image.inspect.baseline import Baseline
from imagegate.verify.checks.image_tree import ImageTree
from imagegate.verify.checks.libraries.drivers import DriverCopy, introduced_drivers, refusals
from imagegate.verify.checks.libraries.inventory import Inventory, inventory_probe
from imagegate.verify.checks.libraries.resolution import declared_files, resolve
from imagegate.verify.checks.libraries.settings import Checksums, LibrariesStage
from imagegate.verify.checks.listed import with_listed
from imagegate.verify.checks.protocol import Check
from imagegate.verify.evidence import Finding
from imagegate.verify.judging.findings import judge
from imagegate.verify.subject import UNKNOWN_BASE, Subject


class LibrariesCheck(Check[LibrariesStage]):
    """Resolves the image's native code as its loader would, and loads none of it."""

    def run(self, subject: Subject) -> Finding:
        """Returns the verdict on the libraries, the driver's copies, the checksums and the versions."""
        if self.stage.modules_from:
            listed = with_listed(self.stage, subject)
            return (
                listed if isinstance(listed, Finding) else LibrariesCheck(listed, self.variant).run(subject)
            )
        stage, executor, image = self.stage, subject.executor, subject.image
        run = executor.probe(stage, image, inventory_probe(stage, image, executor.environment(stage, image)))
        if not run.answered:
            return judge(stage, run)
        with executor.files(image) as files:
            tree = ImageTree(files, executor.layer_sizes(image), {}, partial(executor.probe, stage, image))
            return self._verdict(subject, tree, msgspec.convert(run.answer, Inventory))

    def _verdict(self, subject: Subject, tree: ImageTree, inventory: Inventory) -> Finding:
        stage = self.stage
        files = declared_files(stage, inventory)
        resolved = resolve(stage, tree, inventory, files)
        drivers, unjudged = self._drivers(subject, tree, inventory, resolved.libraries)
        versions = stage.versions | (stage.stand_in_versions if self.variant.pins.base.stand_in else {})
        titles = {tree.real_file(file.candidate.path): file.title for file in files}
        problems = [
            *(
                f"{m} {problem}"
                for m in stage.native_modules
                if (problem := inventory.modules[m.name].problem)
            ),
            *(
                f"the package {name} is missing"
                for name, found in inventory.packages.items()
                if found is None
            ),
            *resolved.problems,
            *drivers,
            *(
                line
                for manifest in stage.checksums
                for line in _differences(manifest, tree, inventory, titles)
            ),
            *inventory.wrong_versions(versions),
        ]
        notes = [f"optional: {note}" for note in resolved.notes]
        if problems:
            known = [*map(str, stage.native_modules), *(file.title for file in files)]
            return Finding(result="failed", summary=_headed(problems, known), log="\n".join(notes))
        declared = {"checksums": stage.manifests, "versions": versions}
        summary = (
            f"{len(resolved.loading)} of {len(files)} libraries would load" if files else "Python would start"
        )
        if held := [name for name, given in declared.items() if given]:
            summary += f"; {' and '.join(held)} hold"
        summary = "; ".join([summary, *unjudged])
        log = [*(f"would load: {title}" for title in resolved.loading), *notes]
        return Finding(result="passed", summary=summary, log="\n".join(log))

    def _drivers(
        self, subject: Subject, tree: ImageTree, inventory: Inventory, loaded: Sequence[Loaded]
    ) -> tuple[list[str], list[str]]:
        """Returns the problems, and a word on the copies that cannot be told from the base's."""
        added = {path for paths in self.variant.pins.locations.values() for path in paths}

        def beyond(base: Baseline) -> list[DriverCopy]:
            return list(introduced_drivers(self.stage, tree, base, inventory.drivers, loaded, added))

        if not (copies := beyond(Baseline())):
            return [], []
        if base := subject.baseline(self.variant.name):
            return refusals(self.stage, beyond(base)), []
        # With no base to compare with, the variant still answers for what it declares.
        folders = self.variant.config.environment({}).get("LD_LIBRARY_PATH", "").split(":")
        first = {tree.real_file(f"{folder}/{copy.name}") for folder in folders if folder for copy in copies}
        own = [copy for copy in copies if copy.path in added | first]
        others = ", ".join(sorted({copy.path for copy in copies if copy not in own}))
        return refusals(self.stage, own), [
            f"{others} may win over the host's driver: {UNKNOWN_BASE}"
        ] if others else []


def _headed(problems: Sequence[str], titles: Sequence[str]) -> str:
    """A table shows the first line alone, and a long summary is cut, so that line names every file at fault."""
    named = [title for title in dict.fromkeys(titles) if any(p.startswith(f"{title} ") for p in problems)]
    heading = [f"{len(named)} libraries have problems: {', '.join(named)}"] if len(named) > 1 else []
    return "\n".join([*heading, *problems])


def _differences(
    manifest: Checksums, tree: ImageTree, inventory: Inventory, titles: Mapping[str | None, str]
) -> Iterator[str]:
    path = inventory.paths[manifest.path]
    if (real := tree.real_file(path)) is None:
        yield f"{manifest.path} is missing"
        return
    listed, folder = checksums.parse(tree.read(real), manifest.path), posixpath.dirname(path)
    covered = (
        n for n in inventory.beside[manifest.path] if is_library_name(n) and fnmatchcase(n, manifest.covers)
    )
    files = {
        name: file for name in [*covered, *listed.hashes] if (file := tree.real_file(f"{folder}/{name}"))
    }
    for difference in listed.compare({name: tree.sha256(file) for name, file in files.items()}):
        if difference.file is None:
            yield difference.message
        else:
            title = titles.get(files.get(difference.file, ""), f"{folder}/{difference.file}")
            yield f"{title} {difference.message}"
