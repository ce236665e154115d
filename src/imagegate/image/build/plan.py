"""All that a build does to the prepared image, as data that does not depend on how the layers get written."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain

from msgspec import structs

from imagegate.host.blobs import Contents, unread
from imagegate.image.build.context import File
from imagegate.image.build.placement import SurveyedFiles
from imagegate.image.build.prepare import PreparedImage
from imagegate.image.inspect.places import Located, Place
from imagegate.image.labels import BuildLabels
from imagegate.overlay.contents import with_execute_bits
from imagegate.overlay.file_types import FOLDER, Special
from imagegate.overlay.stack import Patched

_OCI = "org.opencontainers.image."
_ORIGIN_LABELS = ("created", "revision", "source", "version", "description", "base.digest")


@dataclass(frozen=True)
class BuildPlan:
    """Each file to write or remove, with its real path, owner and mode, and the labels to set."""

    surveyed: SurveyedFiles
    patched: Patched
    # These stand in the order of their layers, from what changes least to what changes most.
    kernels: Mapping[Place, File]
    # Deleted files, and the bytecode of every changed one, which could win over its source.
    removed: tuple[str, ...]
    # Folders that go with all that is in them.
    removed_folders: tuple[str, ...]
    overlays: Mapping[Place, File]
    # What scripts left, with all links and folders. Only a tar brings those with their own modes and owners.
    archived: Mapping[Place, File]
    empty_folders: tuple[Place, ...]
    labels: Mapping[str, str]

    @property
    def prepared(self) -> PreparedImage:
        """Returns the image that the plan starts from."""
        return self.surveyed.prepared

    @property
    def files(self) -> dict[str, File]:
        """Returns each file that the kernels and overlays put into the image, by its path there."""
        return {
            place.path: file
            for place, file in chain(self.kernels.items(), self.overlays.items(), self.archived.items())
        }


def make_plan(surveyed: SurveyedFiles, patched: Patched, labels: BuildLabels) -> BuildPlan:
    """Returns the plan of the image that has the surveyed kernels, the patched files and these labels."""
    prepared, located = surveyed.prepared, surveyed.located
    # A link gives way to its file whichever overlays are on, since the pins hold one place for it.
    linked = (path for path in sorted(surveyed.originals) if any(p.is_link for p in located[path].places))
    files = {path: surveyed.originals.data[path] for path in linked} | dict(unread(patched.files))
    removed: set[str] = set()
    for path, content in {**surveyed.kernel_files, **files}.items():
        for place in located[path].places:
            removed.update(place.bytecode, [place.path] if content is None else [])
    was = surveyed.originals.data
    gone = {
        p.path
        for path in files
        if was[path] is FOLDER and files[path] is not FOLDER
        for p in located[path].places
    }
    exact = {
        path: data for path, data in files.items() if path in patched.permissions or isinstance(data, Special)
    }
    copied = {path: data for path, data in files.items() if path not in exact}
    folders = (found.places[0] for found in prepared.surveyor.locate(patched.empty_folders).values())
    return BuildPlan(
        surveyed,
        patched,
        kernels=dict(_placed(Patched(surveyed.kernel_files), located)),
        removed=tuple(sorted(removed - gone)),
        removed_folders=tuple(sorted(path for path in gone if path.rpartition("/")[0] not in gone)),
        overlays=dict(_placed(replace(patched, files=Contents(copied)), located)),
        archived=dict(_placed(replace(patched, files=Contents(exact)), located)),
        empty_folders=tuple(place for place in folders if not place.is_directory),
        labels={**_standard_labels(prepared), **prepared.variant.config.labels, **labels.written()},
    )


def _placed(patched: Patched, located: Mapping[str, Located]) -> Iterator[tuple[Place, File]]:
    for path, content in unread(patched.files).items():
        if content is None:
            continue
        executable = True if path in patched.executable else False if path in patched.not_executable else None
        inherited = located[patched.origins[path]].places[0].mode if path in patched.origins else None
        usual = 0o755 if content is FOLDER else 0o644
        left = patched.permissions.get(path)
        for place in located[path].places:
            mode = next(
                mode for mode in (left and left.mode, inherited, place.mode, usual) if isinstance(mode, int)
            )
            yield (
                structs.replace(place, uid=left.uid, gid=left.gid) if left else place,
                File.of(content, with_execute_bits(mode, executable)),
            )


def _standard_labels(prepared: PreparedImage) -> dict[str, str]:
    """No time or commit: either would give an unchanged image a new digest. Provenance holds both."""
    variant = prepared.variant
    values = {
        "title": variant.name,
        "description": " ".join(variant.config.description.split()),
        "base.name": prepared.base.name,
        "base.digest": variant.pins.base.digest or "",
    }
    inherited, present = prepared.base.summary.labels, prepared.summary.labels
    # What the base says of its own origin is not true of this image. What the template says stands.
    written = {_OCI + name: "" for name in _ORIGIN_LABELS if inherited.get(_OCI + name)}
    written |= {_OCI + name: value for name, value in values.items() if value}
    return {key: value for key, value in written.items() if present.get(key) == inherited.get(key)}
