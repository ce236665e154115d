"""`check: package`."""

import posixpath

from msgspec import structs

from imagegate.binary.elf.exports import exports_of, matching
from imagegate.binary.elf.extension import is_library_name
from imagegate.binary.elf.layout import ElfError
from imagegate.verify.checks.image_tree import ImageTree
from imagegate.verify.checks.package.settings import PackageStage
from imagegate.verify.checks.protocol import ProbeCheck
from imagegate.verify.evidence import Finding, Measurement
from imagegate.verify.judging.findings import judge
from imagegate.verify.subject import Subject

_SYMBOLS_SHOWN = 5


class PackageCheck(ProbeCheck[PackageStage]):
    """Imports a vendor's package, and searches the exports of its libraries."""

    def run(self, subject: Subject) -> Finding:
        """Returns the probe's verdict, with a count of the symbols that match each pattern."""
        run = subject.executor.probe(self.stage, subject.image, self.probe())
        finding = judge(self.stage, run)
        if not self.stage.symbols or not run.answered:
            return finding
        libraries, lines = {}, []
        with subject.executor.files(subject.image) as files:
            tree = ImageTree(files, subject.executor.layer_sizes(subject.image), {})
            for path in filter(is_library_name, run.answer.get("libraries") or ()):
                try:
                    if real := tree.real_file(path):
                        libraries[posixpath.basename(real)] = tree.elf(real)
                except ElfError as error:
                    lines.append(f"not searched: {path} {error}")
        exports = exports_of(libraries)
        counts = []
        for pattern in self.stage.symbols:
            found = matching(exports, pattern)
            counts.append(Measurement(name=f"symbols that hold {pattern}", value=len(found)))
            lines.append(f"{pattern}: {len(found)} symbols in {len(libraries)} libraries")
            lines += [f"  {export.path}: {export.name[:200]}" for export in found[:_SYMBOLS_SHOWN]]
        log = finding.log + "".join(f"{line}\n" for line in lines)
        return structs.replace(finding, log=log, measurements=(*finding.measurements, *counts))
