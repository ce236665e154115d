"""A variant's overlays with their scripts run, each on the image as the edits before it leave it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from imagegate.config.overlay import Run
from imagegate.errors import BadInput, Drift, Unavailable
from imagegate.image.build.assemble import assemble, unfinished
from imagegate.image.build.placement import SurveyedFiles, apply_overlays, survey_files
from imagegate.image.build.plan import make_plan
from imagegate.image.build.prepare import PreparedImage
from imagegate.image.build.store import SETUP
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.labels import BuildLabels
from imagegate.image.scripts.container import PathChange
from imagegate.image.scripts.results import changes_of
from imagegate.kernels.build import BuiltKernel
from imagegate.overlay.contents import Content
from imagegate.overlay.source import OverlaySource
from imagegate.overlay.stack import Patched


def survey_overlays(
    prepared: PreparedImage,
    overlays: Sequence[OverlaySource],
    kernels: tuple[BuiltKernel, ...],
    on: Collection[str] | None = None,
    repeat: bool = False,
) -> SurveyedFiles:
    """Returns the files that the overlays touch, once their scripts have run after the overlays in `on`.

    `on` is the variant's by default. A script that fails raises nothing here: it fails its overlay, as an edit does.
    """
    on, sources = prepared.variant.overlays_on if on is None else on, list(overlays)
    spelled = {step.path for source in overlays for step in source.steps if not step.is_scripted}
    for index, script in [(n, script) for n, source in enumerate(sources) for script in source.scripts]:
        source = sources[index]
        try:
            earlier = survey_files(prepared, [*sources[:index], source.up_to(script)], ())
            patched = apply_overlays(earlier, {*on, source.name})
        except (Drift, BadInput):
            sources[index] = source.with_script(script, {}, "did not run, since an edit before it failed")
            continue
        try:
            changes = _changes(earlier, patched, source, script, repeat)
        except Drift as error:
            failure = "\n  ".join([error.problem, *error.details])
            sources[index] = source.with_script(script, {}, failure)
            continue
        except (BadInput, Unavailable) as error:
            problem = f"{source.origin}: the script {script.id}: {error.problem}"
            raise type(error)(problem, details=error.details, remedy=error.remedy) from error
        results = _named(prepared.surveyor, changes, spelled)
        sources[index] = source.with_script(
            script, results, "" if results or script.optional else "changed nothing"
        )
        spelled |= results.keys()
    return survey_files(prepared, sources, kernels)


def repeated(surveyed: SurveyedFiles) -> SurveyedFiles:
    """Returns the same survey, in which a script has failed unless two runs of it gave the same files.

    Raises Drift if an overlay that is off by default would change what a script does, which pins cannot hold.
    """
    prepared, overlays = surveyed.prepared, surveyed.overlays
    if not any(overlay.scripts for overlay in overlays):
        return surveyed
    usual = prepared.variant.overlays_on
    surveyed = survey_overlays(prepared, overlays, surveyed.kernels, repeat=True)
    if any(failure for overlay in surveyed.overlays for failure in overlay.script_failures.values()):
        return surveyed
    for index, off in enumerate(overlays):
        if off.name not in usual and any(later.scripts for later in overlays[index + 1 :]):
            switched = survey_overlays(prepared, overlays, (), {*usual, off.name}).overlays
            for was, now in zip(surveyed.overlays, switched, strict=True):
                if was.steps != now.steps:
                    raise Drift(
                        f"the script of {was.name} gives other files when {off.name} is switched on",
                        remedy=f"List {off.name} after {was.name} in {prepared.variant.described_in}.",
                    )
    return surveyed


def _changes(
    earlier: SurveyedFiles, patched: Patched, source: OverlaySource, script: Run, repeat: bool
) -> dict[str, PathChange]:
    surveyor = earlier.prepared.surveyor
    if patched.files or patched.empty_folders:
        plan = make_plan(earlier, patched, BuildLabels(earlier.prepared.variant.name))
        surveyor = replace(surveyor, subject=assemble(unfinished(plan), SETUP))
    return changes_of(source, script, surveyor, repeat)


def _named(
    surveyor: Surveyor, changes: Mapping[str, PathChange], spelled: Collection[str]
) -> dict[str, Content]:
    """The changes as Python imports them, wherever that means the same files and no edit spells them otherwise."""
    names = {change.name for change in changes.values()}
    located = surveyor.locate(names)
    contents = {
        path: Content(change.after.data, made_from=change.before, permissions=change.after.permissions)
        if change.after
        else Content(None, made_from=change.before)
        for path, change in changes.items()
    }
    named = {}
    for path, change in changes.items():
        found = located[change.name]
        # A twin of the package goes by the same name, so the script must have changed it alike.
        places = [(place.link or place).path for place in found.places]
        is_alike = all(place == path or contents.get(place) == contents.get(path) for place in places)
        has_package = found.has_package or f"{change.name.partition('/')[0]}/__init__.py" in names
        if path in contents and places[0] == path and path not in spelled and is_alike and has_package:
            named[change.name] = contents[path]
            for place in places:
                del contents[place]
    return dict(sorted({**named, **contents}.items()))
