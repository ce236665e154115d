"""A variant's in-container stages as one Python file, for hosts that offer a container and no engine."""

import base64
import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from imagegate.config.stages import BaseStage
from imagegate.engine.containers import WORK
from imagegate.errors import BadInput
from imagegate.image.inspect.probing import probe_files
from imagegate.image.variant import Variant
from imagegate.verify.checks.protocol import check_of
from imagegate.verify.devices import NVIDIA
from imagegate.verify.executors.protocol import Probe
from imagegate.verify.probes import standalone

_HEADING = "#!/usr/bin/env python3\n# Written by `imagegate standalone"


@dataclass(frozen=True)
class StandaloneScript:
    """The file's text, and the names of the stages in it."""

    text: str
    stages: tuple[str, ...]
    # Those that need an engine.
    left_out: tuple[str, ...]


def bundle(variant: Variant, stages: Sequence[BaseStage]) -> StandaloneScript:
    """Returns a Python file that runs those of the stages that need no engine. Raises BadInput if none is such."""
    planned = {}
    files: dict[str, bytes] = {}
    for stage in stages:
        if probe := check_of(stage, variant).standalone():
            planned[stage.name] = _planned(stage, probe)
            code = probe_files(probe.module, standalone.GPU_PROBE)
            files |= {f"probes/{name}": data for name, data in code.items()}
            files |= {f"stages/{stage.name}/{name}": data for name, data in probe.inputs.items()}
    left_out = tuple(stage.name for stage in stages if stage.name not in planned)
    if not planned:
        raise BadInput(
            f"no stage can run without an engine: {', '.join(left_out)}",
            remedy="Choose a stage that needs only the image's Python, such as a script stage.",
        )
    count_with = (variant.config.device or NVIDIA).count_with
    plan = {"variant": variant.name, "count_with": count_with, "stages": list(planned.values())}
    packed = base64.encodebytes(_zipped({**files, "plan.json": msgspec.json.encode(plan)})).decode()
    runner = Path(standalone.__file__).read_text(encoding="utf-8")
    heading = f"{_HEADING} {variant.flags}`.\n"
    ending = f'\n\nPACKED = """\n{packed}"""\n\nif __name__ == "__main__":\n    sys.exit(main(PACKED))\n'
    return StandaloneScript(heading + runner + ending, tuple(planned), left_out)


def is_bundle(path: Path) -> bool:
    """Returns whether `bundle` wrote this file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEADING)) == _HEADING.encode()


def _planned(stage: BaseStage, probe: Probe) -> dict[str, object]:
    def moved(value: object) -> object:
        inside = isinstance(value, str) and value.startswith(f"{WORK}/")
        return standalone.FOLDER + str(value).removeprefix(WORK) if inside else value

    return {
        "name": stage.name,
        "probe": probe.module,
        "request": {key: moved(value) for key, value in probe.request.items()},
        "env": {**stage.env, **probe.env},
        "timeout": stage.timeout,
        "read_only": stage.read_only,
        "gpus": stage.gpus if stage.needs else 0,
        "mounts": [mount.target for mount in stage.mounts],
    }


def _zipped(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in sorted(files.items()):
            # A ZipInfo has a fixed date, so the same stages give the same file.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
