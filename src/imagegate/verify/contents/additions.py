"""What a variant added to its base, and the largest things among that."""

import zipfile

from imagegate.image.build.image import BuiltImage
from imagegate.image.native import caches
from imagegate.verify.contents import template_layers
from imagegate.verify.contents.sizes import Addition, Tally

_NAMED = 5
# Steps after the overlays run again at each edit, and an export for less than this would only slow that down.
_WORTH_AN_EXPORT = 1_000_000


def largest_additions(built: BuiltImage) -> tuple[Addition, ...]:
    """Returns the largest packages, folders and files above the base, even those that a later layer deletes."""
    prepared, image, tally = built.plan.prepared, built.stack, Tally()
    own = [(path, file.size) for path, file in (built.plan.files | caches.shipped(built.variant)).items()]
    has_late_files = template_layers.has_late_steps(prepared) and (
        image.in_engine().size - prepared.image.size - sum(size for _, size in own) >= _WORTH_AN_EXPORT
    )
    if has_late_files:
        layers, own = template_layers.added_layers(prepared, image), []
    else:
        layers = template_layers.early_layers(prepared, image)
    for path, size in own:
        tally.add(path, size)
    for scan in template_layers.scans(prepared, image, layers):
        for addition in scan.largest:
            tally.add(addition.path, addition.bytes)
    for wheel in () if has_late_files else prepared.wheels:
        with zipfile.ZipFile(wheel) as archive:
            tally.add(wheel.name, sum(entry.file_size for entry in archive.infolist()))
    return tally.largest(_NAMED)
