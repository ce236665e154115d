"""`modules_from`: a stage's modules, as the image's own SHA256SUMS lists them."""

from msgspec import structs

from imagegate.verify.checks.native import L
from imagegate.verify.evidence import Finding
from imagegate.verify.executors.protocol import Probe
from imagegate.verify.judging.findings import judge
from imagegate.verify.subject import Subject


def with_listed(stage: L, subject: Subject) -> L | Finding:
    """Returns the stage with all that its `modules_from` lists written out, or the failure to read that list."""
    request = {"modules_from": stage.modules_from, "libraries": stage.native_libraries}
    run = subject.executor.probe(stage, subject.image, Probe("imagegate.verify.probes.listed", request))
    if not run.answered:
        return judge(stage, run)
    if run.answer["problems"]:
        return Finding(result="failed", summary="\n".join(run.answer["problems"]))
    libraries = (*stage.libraries, *run.answer["libraries"])
    return structs.replace(stage.with_modules(run.answer["modules"]), libraries=libraries, modules_from=None)
