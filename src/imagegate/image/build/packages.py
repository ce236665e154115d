"""A variant's `requirements`: wheels that the host fetches by hash, and the build installs with no network."""

from pathlib import Path

from imagegate.errors import BadInput
from imagegate.hashing import fingerprint
from imagegate.host import wheels
from imagegate.image.base.recipes import INSTALLER, MACHINES
from imagegate.image.build.context import File
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.placement import FOLDER, Steps
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.variant import Variant

_SCRIPT = Path(__file__).parent / "add_wheels.py"
# A folder that images have and do not use: an older BuildKit leaves a new mount point behind.
_MOUNT = "/media"


def install_steps(variant: Variant, surveyor: Surveyor) -> Steps:
    """`surveyor` looks into the image that they are to go into."""
    named, requirements = variant.config.requirements, variant.requirements
    if not requirements:
        return Steps([], {})
    platform = _platform(surveyor)
    files = {wheel.name: File(wheel) for wheel in wheels.fetch(requirements, platform)}
    files |= {f"tools/{wheel.name}": File(wheel) for wheel in wheels.fetch([INSTALLER], platform)}
    files[_SCRIPT.name] = File(_SCRIPT.read_bytes())
    # Named by content: BuildKit takes a file of the same name, size and time for unchanged.
    folder = f"{FOLDER}/wheels-{fingerprint({name: file.hash for name, file in files.items()})[:12]}"
    argv = [surveyor.python, "-B", f"{_MOUNT}/{_SCRIPT.name}", _MOUNT]
    run = instructions.exec_form(f"RUN --mount=type=bind,source={folder},target={_MOUNT}", argv)
    user = surveyor.image.user
    return Steps(
        [f"# The packages of {named}", *(["USER 0:0", run, f"USER {user}"] if user else [run])],
        {f"{folder}/{name}": file for name, file in files.items()},
    )


def _platform(surveyor: Surveyor) -> wheels.Platform:
    survey, architecture = surveyor.survey(), surveyor.image.architecture
    if not survey.glibc or architecture not in MACHINES:
        raise BadInput(
            "`requirements` are for images with glibc on amd64 or arm64, and this one is not",
            remedy="Install the packages in the template, or as `wheel` edits of an overlay.",
        )
    return wheels.Platform(survey.python, MACHINES[architecture], int(survey.glibc.split(".")[1]))
