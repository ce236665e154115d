"""What a stage found, and the record of it that is stored, signed and judged by the gate."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

import msgspec

Result = Literal["passed", "failed", "not-run"]
Direction = Literal["higher", "lower"]

# The end of a log is kept, since that is where a failure shows.
LONGEST_LOG = 16_000
# The unit of a speed is a time, or so much in a time, or a time for each of something.
_TIME = r"(ns|us|µs|ms|s|sec|seconds?|min|minutes?)"
# The unit of one time as a multiple of another.
TIMES_AS_LONG = "times as long"
_SPEED_UNIT = re.compile(rf"(.*(/|per ))?{_TIME}|{_TIME}(/| per ).+|{TIMES_AS_LONG}")


class Measurement(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A value that a stage measured, with its limits."""

    name: str
    # JSON has no NaN or infinity, so those stand as text. Text is never within a limit, and NaN needs none to fail.
    value: float | str
    max: float | None = None
    min: float | None = None
    unit: str = ""
    better: Direction | None = None

    @property
    def direction(self) -> Direction | None:
        """Which way is better: as `better` says, or else as a limit on one side alone does."""
        if self.better or (self.min is None) == (self.max is None):
            return self.better
        return "lower" if self.min is None else "higher"

    @property
    def is_speed(self) -> bool:
        """Whether it is a time or a rate, which differs between two runs of one image."""
        return bool(_SPEED_UNIT.fullmatch(self.unit))

    @property
    def within_limits(self) -> bool:
        """Returns whether the value keeps its limits."""
        if isinstance(self.value, str):
            return self.max is None and self.min is None and self.value != "nan"
        return (self.max is None or self.value <= self.max) and (self.min is None or self.value >= self.min)

    def __str__(self) -> str:
        value = self.value if isinstance(self.value, str) else f"{self.value:.3g}"
        bounds = {"at least": self.min, "at most": self.max}
        limits = ", ".join(f"{words} {bound:.3g}" for words, bound in bounds.items() if bound is not None)
        return f"{self.name} = {value}{self.unit and ' '}{self.unit}" + (f" ({limits})" if limits else "")


def missed_speed(measurements: Iterable[Measurement]) -> bool:
    """Returns whether limits were missed, and all of them on speeds, which a busy machine can miss once."""
    missed = [measurement for measurement in measurements if not measurement.within_limits]
    return bool(missed) and all(m.is_speed and not isinstance(m.value, str) for m in missed)


class Against(msgspec.Struct, frozen=True, kw_only=True):
    """The release of a channel that a stage compared the image with."""

    channel: str
    # None if the channel was empty, so that the absolute checks decided.
    digest: str | None
    # Whether the stage failed for a difference from that release, and for nothing else.
    differs: bool = False


class PodRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A pod in which a stage ran, as its cluster reported it."""

    name: str
    node: str
    # Of the image that the kubelet ran.
    digest: str
    # What the pod really saw. Empty for a stage that needs none.
    gpu: str = ""
    # It starts with `denied`, `open` or `unknown`, and goes on to say why.
    network: str = ""


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """A check's answer."""

    result: Result
    # What a refusal quotes: every problem on a line of its own, or one line on what passed.
    summary: str
    measurements: tuple[Measurement, ...] = ()
    log: str = ""
    # What `same_as_base` compares. It holds only what JSON does, so that it comes back from a cache the same.
    outputs: Any = None
    # Whether the check ran and gave its answer. The gate lets no later pass undo a conclusive failure.
    conclusive: bool = True
    # Whether this failure, on a control, shows what the control lacks. None: if it is conclusive.
    proof: bool | None = None
    against: Against | None = None
    pods: tuple[PodRecord, ...] = ()

    @property
    def is_proof(self) -> bool:
        """Returns whether this finding, on a control, shows that the stage needs what the control lacks."""
        return self.result == "failed" and (self.conclusive if self.proof is None else self.proof)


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
    # `mounts.mounted_files`: it changes when the files that the stage mounts do.
    mounted: str = ""
    # `mounts.reuse_key`, which only the machine that ran the stage compares.
    reuse_key: str = ""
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
    # Only of a stage that ran on a cluster.
    pods: tuple[PodRecord, ...] | msgspec.UnsetType = msgspec.UNSET
    # As `linux/amd64`. It tells the platforms of an index apart where the engine knows them by one ID.
    platform: str = ""
    # Set where the stage ran under an emulator of that platform.
    emulated: bool | msgspec.UnsetType = msgspec.UNSET
    # The stage's results and dismissals that the registry had when this ran, which order them without a clock.
    follows: tuple[str, ...] = ()
    against: Against | None = None
    finished: datetime
    seconds: float
    log: str = ""
