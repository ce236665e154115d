"""What a variant added to its base, and the largest things among that."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from imagegate.host.blobs import Data, unread
from imagegate.image.build import placement
from imagegate.image.build.image import BuiltImage, render_context
from imagegate.verify.contents import template_layers
from imagegate.verify.contents.sizes import Addition, Tally

_NAMED = 5
# Steps after the overlays run again at each edit, and an export for less than this would only slow that down.
_WORTH_AN_EXPORT = 1_000_000


def largest_additions(built: BuiltImage) -> tuple[Addition, ...]:
    """Returns the largest packages, folders and files above the base, even those that a later layer deletes."""
    assembly, image, tally = built.assembly, built.image, Tally()
    own = [(path, len(content)) for path, content in placed_files(built)]
    late_bytes = image.size - assembly.unpatched.size - sum(size for _, size in own)
    if template_layers.has_late_steps(assembly) and late_bytes >= _WORTH_AN_EXPORT:
        layers, own = template_layers.added_layers(assembly, image), []
    else:
        layers = template_layers.early_layers(assembly, image)
    for path, size in own:
        tally.add(path, size)
    for scan in template_layers.scans(assembly, image, layers):
        for addition in scan.largest:
            tally.add(addition.path, addition.bytes)
    for wheel in () if layers else required_wheels(built):
        with zipfile.ZipFile(wheel) as archive:
            tally.add(wheel.name, sum(entry.file_size for entry in archive.infolist()))
    return tally.largest(_NAMED)


def placed_files(built: BuiltImage) -> Iterator[tuple[str, Data]]:
    """Yields each file that the overlays and kernels put into the image, by its path there."""
    assembly = built.assembly
    for name, content in {**assembly.kernel_files, **unread(built.patched.files)}.items():
        if content is not None:
            yield from ((place.path, content) for place in assembly.located[name].places)


def required_wheels(built: BuiltImage) -> list[Path]:
    """Returns the wheels of the variant's `requirements`, as files on this machine."""
    assembly = built.assembly
    if not assembly.variant.requirements:
        return []
    context, _ = render_context(assembly.variant, assembly.engine)
    return [
        file.content
        for name, file in context.files.items()
        if Path(name).match(f"{placement.FOLDER}/wheels-*/*.whl") and isinstance(file.content, Path)
    ]
