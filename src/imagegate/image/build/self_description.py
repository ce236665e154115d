"""What a running container can say of itself: one small file, beside the labels that only its engine can read.

They hold no tag, commit or time, which would give unchanged inputs a new digest. A control must outlast a change to
the inputs, so its file names none. It has the file all the same, or a check that reads it would fail there, as a proof.
"""

import json

from imagegate.image.build.context import FOLDER, File, Steps
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.plan import BuildPlan
from imagegate.image.labels import PREFIX, BuildLabels

PATH = "/etc/imagegate.json"


def file_of(plan: BuildPlan) -> File | None:
    """Returns the file that goes to PATH, if the image has one."""
    labels = BuildLabels.read(plan.labels)
    patches = [] if labels.without else list(plan.prepared.variant.overlays_on)
    text = json.dumps({"variant": labels.variant, "inputs": labels.inputs, "patches": patches})
    return File(f"{text}\n".encode()) if labels.inputs or labels.without else None


def labels_of(plan: BuildPlan) -> dict[str, str]:
    """Returns the label that names the patches, if the image has one."""
    patches = ",".join(plan.prepared.variant.overlays_on)
    return {f"{PREFIX}patches": patches} if BuildLabels.read(plan.labels).inputs else {}


def steps_of(plan: BuildPlan) -> Steps:
    """Returns the lines of a Dockerfile that add both."""
    if (file := file_of(plan)) is None:
        return Steps([], {})
    # BuildKit knows a context's file again by its name, size and time, and every hash has the same size.
    source = f"{FOLDER}/description-{file.hash[:12]}.json"
    return Steps(
        [instructions.copy(source, PATH, 0, 0), *instructions.labels(labels_of(plan))], {source: file}
    )
