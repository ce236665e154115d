"""What an image says of itself in its labels."""

from collections.abc import Mapping
from dataclasses import dataclass

PREFIX = "dev.imagegate."
# containerd takes no label of more than 4096 bytes, so a longer text is written in parts.
_LONGEST_VALUE = 4000


@dataclass(frozen=True)
class BuildLabels:
    """The labels that imagegate writes. All fields are empty for an image made without it."""

    variant: str = ""
    # `Pins.build_hash`.
    pins: str = ""
    # `Inputs.hash`. Empty in the first release's images.
    inputs: str = ""
    # Overlays switched on by --enable.
    enabled: tuple[str, ...] = ()
    stand_in: bool = False
    diagnostic: tuple[str, ...] = ()
    # A control lacks these overlays on purpose, and is never a release.
    without: tuple[str, ...] = ()
    # `baseline.survey_base`. Empty in controls, and in the first release's images.
    baseline: str = ""

    @classmethod
    def read(cls, labels: Mapping[str, str]) -> "BuildLabels":
        """Returns the values among an image's labels, with the default for any that is missing."""

        def text(name: str) -> str:
            return labels.get(PREFIX + name, "")

        def names(name: str) -> tuple[str, ...]:
            return tuple(filter(None, text(name).split(",")))

        count = min(int(text("baseline")), len(labels)) if text("baseline").isdecimal() else 0
        return cls(
            text("variant"),
            text("pins"),
            text("inputs"),
            names("enabled"),
            text("stand-in") == "true",
            names("diagnostic"),
            names("without"),
            "".join(text(f"baseline.{number}") for number in range(count)),
        )

    def written(self) -> dict[str, str]:
        """Returns the labels to set. None is left out, so none is inherited from a base that imagegate built."""
        parts = [
            self.baseline[at : at + _LONGEST_VALUE] for at in range(0, len(self.baseline), _LONGEST_VALUE)
        ]
        values = {
            "variant": self.variant,
            "pins": self.pins,
            "inputs": self.inputs,
            "enabled": ",".join(self.enabled),
            "stand-in": str(self.stand_in).lower(),
            "diagnostic": ",".join(self.diagnostic),
            "without": ",".join(self.without),
            "baseline": str(len(parts)),
            **{f"baseline.{number}": part for number, part in enumerate(parts)},
        }
        return {PREFIX + name: value for name, value in values.items()}
