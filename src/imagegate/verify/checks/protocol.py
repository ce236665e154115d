"""What a kind of check must provide, and how its class is found."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec import structs

from imagegate.config.stages import CHECKS, BaseStage, kind_class
from imagegate.image.variant import Variant
from imagegate.verify.evidence import Finding
from imagegate.verify.executors.protocol import Probe
from imagegate.verify.judging.findings import judge
from imagegate.verify.subject import Subject

S = TypeVar("S", bound=BaseStage)


@dataclass(frozen=True)
class Check(ABC, Generic[S]):
    """One stage of one variant, ready to judge any image. A kind's `check.py` subclasses it as `KindCheck`."""

    stage: S
    variant: Variant

    @property
    def reusable(self) -> bool:
        """Returns whether an earlier pass on the same image, device and mounted files stands for a new run."""
        return True

    @abstractmethod
    def run(self, subject: Subject) -> Finding:
        """Returns the verdict on the image. Raises `Unavailable` where the machine failed, and not the image."""

    def request(self) -> dict[str, object]:
        """Returns what the check's probe is asked: by default the kind's own keys, `needs` and `timeout`."""
        left_out = set(BaseStage.__struct_fields__) - {"needs", "timeout"}
        return {key: value for key, value in structs.asdict(self.stage).items() if key not in left_out}

    def inputs(self) -> Mapping[str, bytes]:
        """Returns the files that the probe needs, by their paths below `containers.WORK`."""
        return {}

    def probe(self, **more: object) -> Probe:
        """Returns the call of the kind's `probe.py`, with `more` added to the request."""
        return Probe(f"{CHECKS}.{self.stage.check}.probe", self.request() | more, self.inputs())

    def definition(self) -> Mapping[str, object]:
        """Returns what decides the verdict besides the stage's keys and files. Evidence is stale once it changes."""
        return {}

    def standalone(self) -> Probe | None:
        """Returns the probe that does this check in a container with no engine, or None if there is none."""
        return None


class ProbeCheck(Check[S]):
    """A check whose own `probe.py` judges, and answers as `probes.report.answer` does."""

    def standalone(self) -> Probe:
        """Returns the probe, which needs nothing from the host."""
        return self.probe()

    def run(self, subject: Subject) -> Finding:
        """Returns the probe's verdict."""
        return judge(self.stage, subject.executor.probe(self.stage, subject.image, self.probe()))


def check_of(stage: BaseStage, variant: Variant) -> Check[Any]:
    """Returns the stage's check. Only the code of that kind is imported."""
    stage = stage.with_modules(name for pin in variant.pins.kernels if (name := pin.extension_module))
    check: Check[Any] = kind_class(stage.check, "check", "Check")(stage, variant)
    return check
