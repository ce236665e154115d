"""The image under test, as a check sees it."""

from collections.abc import Callable
from dataclasses import dataclass

from imagegate.engine.client import Image
from imagegate.image.inspect.baseline import Baseline, read_baseline
from imagegate.image.labels import BuildLabels
from imagegate.verify.evidence import Against
from imagegate.verify.executors.protocol import Executor

UNKNOWN_BASE = "the image does not record its base, and is not built on one that this engine has"


@dataclass(frozen=True)
class Compared:
    """What a stage's `runs_beside` stands for now."""

    # As a message calls it.
    name: str
    # Returns its image, which may take a pull. None if the channel is empty, or holds the image under test.
    image: Callable[[], Image] | None
    # None for the base.
    against: Against | None = None

    def accepts(self, earlier: Against | None) -> bool:
        """Returns whether a pass that was compared with `earlier` still says how the image stands to this."""
        holds_the_image = self.against and self.against.digest and not self.image
        return earlier == self.against or bool(holds_the_image)


@dataclass(frozen=True)
class Subject:
    """An image's settings, and the executor through which a check reaches all else of it."""

    executor: Executor
    image: Image
    # What names exactly this image to another program: a reference by digest, or else the ID.
    name: str
    # For a check that runs another image beside this one. A control is compared with nothing.
    compared: Compared | None = None

    def baseline(self, variant: str) -> Baseline | None:
        """Returns what the image's base held: as its labels record, or else by a survey of the pinned base."""
        labels = BuildLabels.read(self.image.labels)
        recorded = read_baseline(labels.baseline)
        # Another variant's labels may have come down from the base, and then describe the base's own base.
        if recorded and labels.variant == variant:
            return recorded
        return self.executor.survey_base(self.image) or recorded
