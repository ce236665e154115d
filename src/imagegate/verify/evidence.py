"""What a stage found, and the record of it that is stored, signed and judged by the gate."""

from datetime import datetime
from typing import Any, Literal

import msgspec

Result = Literal["passed", "failed", "not-run"]

# The end of a log is kept, since that is where a failure shows.
LONGEST_LOG = 16_000


class Measurement(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    # JSON has no NaN or infinity, so those stand as text. Text is never within a limit.
    value: float | str
    max: float | None = None
    min: float | None = None
    unit: str = ""

    @property
    def within_limits(self) -> bool:
        if isinstance(self.value, str):
            return self.max is None and self.min is None
        return (self.max is None or self.value <= self.max) and (self.min is None or self.value >= self.min)

    def __str__(self) -> str:
        value = self.value if isinstance(self.value, str) else f"{self.value:.3g}"
        bounds = {"at least": self.min, "at most": self.max}
        limits = ", ".join(f"{words} {bound:.3g}" for words, bound in bounds.items() if bound is not None)
        return f"{self.name} = {value}{self.unit and ' '}{self.unit}" + (f" ({limits})" if limits else "")


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """A check's answer."""

    result: Result
    # What a refusal quotes: every problem on a line of its own, or one line on what passed.
    summary: str
    measurements: tuple[Measurement, ...] = ()
    log: str = ""
    # What `same_as_base` compares.
    outputs: Any = None
    # False if the check never got as far as judging, so that its failure on a control proves nothing.
    conclusive: bool = True


class BaseRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The base that a pin resulted in. Debian moves on, so one recipe can give several."""

    pinned: str
    id: str
    # "deb/libc6" or "pypi/torch", to its version.
    packages: dict[str, str] = {}


class Evidence(msgspec.Struct, frozen=True, kw_only=True):
    """One run of one check on one image. Unknown fields are ignored, so later releases may add some."""

    format: int = 1
    variant: str
    stage: str
    # The hash of the stage's whole definition: see `verify.definition`.
    definition: str
    # The engine's ID: the digest of the config or, in the containerd store, of the manifest or index.
    image: str
    # `Pins.build_hash` of the pins that the image was judged by, with `enabled` switched on.
    pins: str
    # `Inputs.hash` of the tree that the image was judged by. Format 1 did not record it.
    inputs: str = ""
    # A hash of the names, sizes and times of the files that the stage mounts.
    mounted: str = ""
    enabled: tuple[str, ...] = ()
    stand_in: bool = False
    diagnostic: tuple[str, ...] = ()
    base: BaseRecord | None = None
    result: Result
    # Whether the check ran and gave its answer. None in the first release's records, which did not say.
    conclusive: bool | None = None
    summary: str
    measurements: tuple[Measurement, ...] = ()
    device: str = "cpu"
    finished: datetime
    seconds: float
    log: str = ""
