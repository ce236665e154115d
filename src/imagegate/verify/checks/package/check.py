"""`check: package`."""

import posixpath

from msgspec import structs

from imagegate.binary.elf.exports import exports_of, matching
from imagegate.binary.elf.extension import is_library_name
from imagegate.binary.elf.layout import ElfError
from imagegate.image.variant import Variant
from imagegate.verify.checks.modules.check import loading
from imagegate.verify.checks.package.settings import PackageStage
from imagegate.verify.evidence import Finding, Measurement
from imagegate.verify.findings import judge
from imagegate.verify.image_tree import ImageTree
from imagegate.verify.subject import Subject

_SYMBOLS_SHOWN = 5


def request(stage: PackageStage, _variant: Variant) -> dict[str, object]:
    keys = ("package", "submodules", "optional_submodules", "functions", "groups")
    return {"loading": loading(stage), **{key: getattr(stage, key) for key in keys}}


def run(stage: PackageStage, subject: Subject) -> Finding:
    probe = subject.ask(stage, "package", request(stage, subject.variant))
    finding = judge(stage, probe)
    if not stage.symbols or not probe.answered:
        return finding
    tree = ImageTree(subject.engine, subject.image, subject.files, {})
    libraries, lines = {}, []
    for path in filter(is_library_name, probe.answer.get("libraries") or ()):
        try:
            if real := tree.real_file(path):
                libraries[posixpath.basename(real)] = tree.elf(real)
        except ElfError as error:
            lines.append(f"not searched: {path} {error}")
    exports = exports_of(libraries)
    counts = []
    for pattern in stage.symbols:
        found = matching(exports, pattern)
        counts.append(Measurement(name=f"symbols that hold {pattern}", value=len(found)))
        lines.append(f"{pattern}: {len(found)} symbols in {len(libraries)} libraries")
        lines += [f"  {export.path}: {export.name[:200]}" for export in found[:_SYMBOLS_SHOWN]]
    log = finding.log + "".join(f"{line}\n" for line in lines)
    return structs.replace(finding, log=log, measurements=(*finding.measurements, *counts))
