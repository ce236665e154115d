"""`check: flags`."""

from imagegate.image.variant import Variant
from imagegate.verify.checks.flags.settings import FlagsStage
from imagegate.verify.checks.modules.check import declaration, loading
from imagegate.verify.evidence import Finding
from imagegate.verify.subject import Subject


def request(stage: FlagsStage, _variant: Variant) -> dict[str, object]:
    switched = [module for module in stage.native_modules if module.flag]
    return {
        "loading": loading(stage),
        "parser": stage.parser,
        "flags": {**{str(module.flag): module.default for module in switched}, **stage.flags},
        "modules": [declaration(module, smoke=False) for module in switched],
    }


def run(stage: FlagsStage, subject: Subject) -> Finding:
    return subject.probe(stage, "flags", request(stage, subject.variant))
