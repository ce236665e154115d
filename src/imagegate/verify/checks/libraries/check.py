"""`check: libraries`. A probe says where Python looks; all else is read from the image's files."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import msgspec

from imagegate.binary.elf.audit import LibraryFile, audit
from imagegate.binary.elf.extension import is_library_name
from imagegate.binary.elf.layout import ElfError
from imagegate.binary.elf.search import Loaded
from imagegate.binary.elf.tree import FileTree
from imagegate.config.reading import checksums
from imagegate.image.inspect.baseline import Baseline
from imagegate.verify.baseline import UNKNOWN_BASE, baseline_of
from imagegate.verify.checks.libraries.settings import Checksums, LibrariesStage
from imagegate.verify.drivers import DriverCopy, introduced_drivers, refusals
from imagegate.verify.evidence import Finding
from imagegate.verify.findings import judge
from imagegate.verify.image_tree import ImageTree
from imagegate.verify.inventory import Inventory, take_inventory
from imagegate.verify.server_process import start_server
from imagegate.verify.subject import Subject


@dataclass(frozen=True)
class Named:
    """A file to judge, with what messages call it."""

    title: str
    candidate: LibraryFile
    optional: bool = False


def run(stage: LibrariesStage, subject: Subject) -> Finding:
    probe = take_inventory(stage, subject.engine, subject.job(stage), subject.variant.config.python)
    if not probe.answered:
        return judge(stage, probe)
    inventory = msgspec.convert(probe.answer, Inventory)
    tree = ImageTree(subject.engine, subject.image, subject.files, {})
    files = declared_files(stage, inventory)
    resolved = resolve(stage, tree, inventory, files)
    drivers, unjudged = _drivers(stage, subject, tree, inventory, resolved.libraries)
    versions = stage.versions | (stage.stand_in_versions if subject.variant.pins.base.stand_in else {})
    titles = {tree.real_file(file.candidate.path): file.title for file in files}
    problems = [
        *(f"{m} {problem}" for m in stage.native_modules if (problem := inventory.modules[m.name].problem)),
        *(f"the package {name} is missing" for name, found in inventory.packages.items() if found is None),
        *resolved.problems,
        *drivers,
        *(line for manifest in stage.checksums for line in _differences(manifest, tree, inventory, titles)),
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
    stage: LibrariesStage, subject: Subject, tree: ImageTree, inventory: Inventory, loaded: Sequence[Loaded]
) -> tuple[list[str], list[str]]:
    """The problems, and a word on the copies that cannot be told from the base's."""
    added = {path for paths in subject.variant.pins.locations.values() for path in paths}

    def beyond(base: Baseline) -> list[DriverCopy]:
        return list(introduced_drivers(stage, tree, base, inventory.drivers, loaded, added))

    if not (copies := beyond(Baseline())):
        return [], []
    if base := baseline_of(subject):
        return refusals(stage, beyond(base)), []
    # With no base to compare with, the variant still answers for what it declares.
    folders = subject.variant.config.environment({}).get("LD_LIBRARY_PATH", "").split(":")
    first = {tree.real_file(f"{folder}/{copy.name}") for folder in folders if folder for copy in copies}
    own = [copy for copy in copies if copy.path in added | first]
    others = ", ".join(sorted({copy.path for copy in copies if copy not in own}))
    return refusals(stage, own), [
        f"{others} may win over the host's driver: {UNKNOWN_BASE}"
    ] if others else []


def _headed(problems: Sequence[str], titles: Sequence[str]) -> str:
    """A table shows the first line alone, and a long summary is cut, so that line names every file at fault."""
    named = [title for title in dict.fromkeys(titles) if any(p.startswith(f"{title} ") for p in problems)]
    heading = [f"{len(named)} libraries have problems: {', '.join(named)}"] if len(named) > 1 else []
    return "\n".join([*heading, *problems])


def declared_files(stage: LibrariesStage, inventory: Inventory) -> list[Named]:
    files = [
        Named(str(module), LibraryFile(found.winner, module.name))
        for module in stage.native_modules
        if (found := inventory.modules[module.name]).is_extension and found.winner
    ]
    files += [
        Named(
            library.path, LibraryFile(inventory.paths[library.path], opened_directly=True), library.optional
        )
        for library in stage.native_libraries
    ]
    declared = {file.candidate.path for file in files}
    others = (path for paths in inventory.packages.values() for path in paths or () if path not in declared)
    return files + [
        Named(path, LibraryFile(path, third_party=True)) for path in filter(is_library_name, others)
    ]


@dataclass(frozen=True)
class Resolved:
    problems: list[str]
    # The titles of the files that would load.
    loading: list[str]
    # The problems of optional libraries.
    notes: list[str]
    # Every library that the loader found on the way.
    libraries: Sequence[Loaded] = ()


def resolve(stage: LibrariesStage, tree: FileTree, inventory: Inventory, files: list[Named]) -> Resolved:
    try:
        server = start_server(stage, tree, inventory, inventory.loader_env)
    except ElfError as error:
        return Resolved([f"the image's Python, {inventory.python}, {error}"], [], [])
    machine = server.process.search.machine
    verdicts = audit(tree, machine, [file.candidate for file in files], server.process, server.torch_abi)
    resolved = Resolved(server.problems, [], [], list(server.process.ever_loaded.values()))
    for file, verdict in zip(files, verdicts, strict=True):
        lines = [f"{file.title} {problem}" for problem in verdict.problems]
        (resolved.notes if file.optional else resolved.problems).extend(lines)
        if not lines:
            resolved.loading.append(file.title)
    return resolved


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
