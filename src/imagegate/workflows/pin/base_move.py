"""What moving a variant to another base changes, worked out before any pin is written."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from imagegate import console
from imagegate.channels.images.released_base import released_packages
from imagegate.config.pins import Pins
from imagegate.host.blobs import Contents, Data
from imagegate.image.base import previous
from imagegate.image.build.placement import SurveyedFiles
from imagegate.image.losses import Loss
from imagegate.overlay.outcome import Outcome
from imagegate.overlay.upstream import edit_moves, try_all
from imagegate.report.changes import changes
from imagegate.report.terminal.base_move import BaseMove
from imagegate.verify.unresolved import unresolved_libraries


def preview(earlier: Pins, surveyed: SurveyedFiles) -> BaseMove:
    """Returns what changes from the base of the `earlier` pins to the surveyed one. The old base is never pulled."""
    prepared, originals = surveyed.prepared, surveyed.originals.data
    engine, variant = prepared.engine, prepared.variant
    image = previous.find_image(engine, earlier.base)
    with console.step("Comparing the two bases"):
        if image:
            old, new = (
                previous.packages_of(engine, variant.config, i) for i in (image, prepared.base.in_engine())
            )
        else:
            old = released_packages(variant.repository, variant.name, earlier.base)
            new = prepared.surveyor.survey(packages=True).packages if old else None
        outcomes = try_all(surveyed.overlays, originals)
        old_files = previous.pinned_files(engine, earlier, image)
        edits = tuple(edit_moves(outcomes, earlier.overlays, old_files, originals))
    with console.step("Resolving libraries on the new base"):
        added = _added(surveyed, outcomes)
        libraries = unresolved_libraries(engine, prepared.image, variant.config, prepared.environment, added)
    return BaseMove(
        earlier.base,
        variant.pins.base,
        image is not None,
        None if old is None or new is None else changes(old, new),
        edits,
        {o.source.name: tuple(problem.text for problem in o.problems) for o in outcomes if o.problems},
        tuple(libraries),
    )


def _added(surveyed: SurveyedFiles, outcomes: Sequence[Outcome]) -> Mapping[str, bytes]:
    """What the image would have beyond its base, by real path. A file is read only when it is looked up."""
    files: dict[str, Data | None] = dict(surveyed.kernel_files)
    for outcome in (outcome for outcome in outcomes if outcome.source.definition.enabled):
        files |= {p: data for p, data in outcome.contents.items() if data != surveyed.originals.data[p]}
    present = {path: data for path, data in files.items() if data is not None}
    placed = {place.path: data for path, data in present.items() for place in surveyed.located[path].places}
    return cast(Mapping[str, bytes], Contents(placed))


def lost_libraries(move: BaseMove, surveyed: SurveyedFiles) -> Iterator[Loss]:
    """Yields the libraries that the variant adds, that would not load, and that no stage would stop."""
    stages = surveyed.prepared.variant.config.stages
    for path, located in surveyed.located.items():
        real = [place.path for place in located.places]
        problems = [line for line in move.libraries if line.startswith(tuple(f"{each} " for each in real))]
        if problems and not any(stage.judges_library(path, real) for stage in stages):
            yield Loss(path, "library", f"{problems[0]}, and no `libraries` stage names it")
