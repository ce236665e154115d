"""What a running container can say of itself: one small file, beside the labels that only its engine can read."""

import json

from imagegate.hashing import sha256
from imagegate.image.build.context import FOLDER, File, Steps
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.plan import BuildPlan
from imagegate.image.labels import PREFIX, BuildLabels

PATH = "/etc/imagegate.json"


def self_description(plan: BuildPlan) -> Steps:
    """Returns the steps that add the file, and the label that names the patches.

    They hold no tag, commit or time, which would give unchanged inputs a new digest. A control gets neither,
    since it must outlast a change to the inputs.
    """
    labels, patches = BuildLabels.read(plan.labels), list(plan.prepared.variant.overlays_on)
    if not labels.inputs:
        return Steps([], {})
    data = (
        f"{json.dumps({'variant': labels.variant, 'inputs': labels.inputs, 'patches': patches})}\n".encode()
    )
    # BuildKit knows a context's file again by its name, size and time, and every hash has the same size.
    source = f"{FOLDER}/description-{sha256(data)[:12]}.json"
    lines = [
        instructions.copy(source, PATH, 0, 0),
        *instructions.labels({f"{PREFIX}patches": ",".join(patches)}),
    ]
    return Steps(lines, {source: File(data)})
