"""The image under test, as a check sees it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from imagegate.engine.client import Image
from imagegate.image.inspect.baseline import Baseline, read_baseline
from imagegate.image.labels import BuildLabels
from imagegate.verify.executors.protocol import Executor

UNKNOWN_BASE = "the image does not record its base, and is not built on one that this engine has"


@dataclass(frozen=True)
class Subject:
    """An image's settings, and the executor through which a check reaches all else of it."""

    executor: Executor
    image: Image
    # What names exactly this image to another program: a reference by digest, or else the ID.
    name: str
    # Returns the controls with these keys, for a check that runs another image beside this one.
    controls: Callable[[Collection[str]], Mapping[str, Image]] = lambda _: {}

    def baseline(self, variant: str) -> Baseline | None:
        """Returns what the image's base held: as its labels record, or else by a survey of the pinned base."""
        labels = BuildLabels.read(self.image.labels)
        recorded = read_baseline(labels.baseline)
        # Another variant's labels may have come down from the base, and then describe the base's own base.
        if recorded and labels.variant == variant:
            return recorded
        return self.executor.survey_base(self.image) or recorded
