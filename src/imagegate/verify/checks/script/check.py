"""`script: PATH`."""

import posixpath
from collections.abc import Mapping
from pathlib import PurePosixPath

from imagegate.engine.containers import OUTPUT, WORK
from imagegate.errors import BadInput
from imagegate.image.variant import Variant
from imagegate.verify.checks.protocol import ProbeCheck
from imagegate.verify.checks.script.settings import ScriptStage
from imagegate.verify.definition import stage_files


class ScriptCheck(ProbeCheck[ScriptStage]):
    """Runs a script of the release repository in the image."""

    def inputs(self) -> Mapping[str, bytes]:
        """Returns the script, with its helpers as they lie below its folder, and any others beside it."""
        files = stage_files(self.variant, self.stage)
        return {f"script/{place}": files[name] for place, name in _places(self.stage, self.variant).items()}

    def request(self) -> dict[str, object]:
        """Returns where the script lies in the container, its arguments, and its helpers' module names."""
        script, *helpers = _places(self.stage, self.variant)
        return {
            "name": self.stage.script,
            "script": f"{WORK}/script/{script}",
            "args": self.stage.args,
            "modules": list(filter(None, map(_module, helpers))),
            "scratch": OUTPUT,
        }


def _places(stage: ScriptStage, variant: Variant) -> dict[PurePosixPath, str]:
    """Where each file goes, from the script's folder, and its name in the repository. The script comes first."""
    folder = posixpath.dirname(posixpath.normpath(stage.script))
    places: dict[PurePosixPath, str] = {}
    for name in stage.repository_files():
        path = PurePosixPath(posixpath.normpath(name))
        place = path.relative_to(folder) if path.is_relative_to(folder) else PurePosixPath(path.name)
        if PurePosixPath(posixpath.normpath(places.setdefault(place, name))) != path:
            raise BadInput(
                f"{variant.described_in}: the stage '{stage.name}' names {places[place]} and {name}, "
                f"which would both lie beside the script as {place}",
                remedy="Rename one, or move it into a folder below the script's.",
            )
    return places


def _module(place: PurePosixPath) -> str | None:
    """The dotted name by which the script would import this helper."""
    parts = [*place.parent.parts, place.name.partition(".")[0]]
    importable = place.suffix in (".py", ".so") and all(part.isidentifier() for part in parts)
    return ".".join(part for part in parts if part != "__init__") if importable else None
