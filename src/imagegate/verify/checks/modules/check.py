"""`check: modules`."""

import math

from msgspec import structs

from imagegate.image.variant import Variant
from imagegate.verify.checks.flags.settings import FlagsStage
from imagegate.verify.checks.modules.settings import ModulesStage
from imagegate.verify.checks.native import NativeModule
from imagegate.verify.checks.package.settings import PackageStage
from imagegate.verify.evidence import Finding
from imagegate.verify.subject import Subject


def loading(stage: ModulesStage | FlagsStage | PackageStage) -> dict[str, object]:
    """How `probes.modules.Loader` works. One module that hangs leaves time to report it, and the others."""
    device = "cuda" if stage.needs else "cpu"
    return {"torch_first": stage.torch_first, "device": device, "seconds": math.ceil(stage.timeout / 3)}


def declaration(module: NativeModule, smoke: bool) -> dict[str, object]:
    return {**structs.asdict(module), "title": str(module), "smoke": module.smoke if smoke else None}


def request(stage: ModulesStage, _variant: Variant) -> dict[str, object]:
    return {
        "loading": loading(stage),
        "modules": [declaration(module, stage.smoke) for module in stage.native_modules],
        "libraries": [structs.asdict(library) for library in stage.native_libraries],
    }


def run(stage: ModulesStage, subject: Subject) -> Finding:
    return subject.probe(stage, "modules", request(stage, subject.variant))
