"""`check: imports`."""

from imagegate.image.variant import Variant
from imagegate.verify.checks.imports.settings import ImportsStage
from imagegate.verify.evidence import Finding
from imagegate.verify.subject import Subject


def request(stage: ImportsStage, _variant: Variant) -> dict[str, object]:
    return {"modules": stage.modules}


def run(stage: ImportsStage, subject: Subject) -> Finding:
    return subject.probe(stage, "imports", request(stage, subject.variant))
