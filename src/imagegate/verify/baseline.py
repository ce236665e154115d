"""Where a stage learns what the base of the image under test held."""

from contextlib import suppress

from imagegate.errors import Drift
from imagegate.image.base.resolve import find_base
from imagegate.image.inspect.baseline import Baseline, read_baseline, survey_base
from imagegate.image.labels import BuildLabels
from imagegate.verify.subject import Subject

UNKNOWN_BASE = "the image does not record its base, and is not built on one that this engine has"


def baseline_of(subject: Subject) -> Baseline | None:
    """Returns what the image's labels record, or else a survey of the pinned base if the image is built on it."""
    variant, labels = subject.variant, BuildLabels.read(subject.image.labels)
    # Another variant's labels may have come down from the base, and then describe the base's own base.
    if labels.variant == variant.name and (recorded := read_baseline(labels.baseline)):
        return recorded
    # A base that was pinned by its ID is only on the machine that pinned it.
    with suppress(Drift):
        base = find_base(variant.repository, subject.engine, variant.pins.base, variant.name)
        if base and subject.image.layers[: len(base.image.layers)] == base.image.layers:
            return read_baseline(survey_base(subject.engine, base.image, variant.config))
    return read_baseline(labels.baseline)
