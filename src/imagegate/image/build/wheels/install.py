"""Installing wheels with no network and no pip: what recipes and a variant's `requirements` share."""

from collections.abc import Sequence
from pathlib import Path

from imagegate.errors import BadInput
from imagegate.host import wheels
from imagegate.image.build.dockerfile import instructions
from imagegate.image.inspect.survey import Surveyor

INSTALLER = wheels.Requirement(
    "installer", "1.1.0", ("f55f5728ff61d3dd54dbc5a397cf3f7307cb64b180c20b72afbebf01c9e2c8a0",)
)
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


def platform_of(surveyor: Surveyor) -> wheels.Platform:
    """Returns the platform that wheels must suit to be installed in the surveyor's image."""
    survey, architecture = surveyor.survey(), surveyor.subject.summary.architecture
    if not survey.glibc or architecture not in MACHINES:
        raise BadInput(
            "`requirements` are for images with glibc on amd64 or arm64, and this one is not",
            remedy="Install the packages in the template, or as `wheel` edits of an overlay.",
        )
    return wheels.Platform(survey.python, MACHINES[architecture], int(survey.glibc.split(".")[1]))


def install_files(script: Path, wanted: Sequence[Path], platform: wheels.Platform) -> dict[str, Path]:
    """Returns the files of an install step by their paths in its folder: the wheels, PyPA's `installer`, `script`."""
    tools = {f"tools/{wheel.name}": wheel for wheel in wheels.fetch([INSTALLER], platform)}
    return {**{wheel.name: wheel for wheel in wanted}, **tools, script.name: script.resolve()}


def install_step(python: str, script: Path, folder: str, mount: str, *arguments: str) -> str:
    """Returns the RUN that calls `script` on the context's `folder`. It is mounted, so no layer keeps the wheels."""
    argv = [python, "-B", f"{mount}/{script.name}", mount, *arguments]
    return instructions.exec_form(f"RUN --mount=type=bind,source={folder},target={mount}", argv)
