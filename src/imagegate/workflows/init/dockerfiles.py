"""What a variant must say for a team's own Dockerfile to build as it did before."""

import glob
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from imagegate.config.reading.text import read_text, shown
from imagegate.errors import BadInput
from imagegate.image.build.dockerfile.parser import Dockerfile, From, Instruction, expand, parse
from imagegate.reference import Reference

EVERYTHING = "."


@dataclass(frozen=True)
class DockerfileNeeds:
    """What a Dockerfile is built with."""

    # What the last stage starts from.
    base: str
    # Images that other stages start from, or that steps copy from.
    other_images: tuple[str, ...]
    # Paths from the Dockerfile's folder.
    context: tuple[str, ...]
    # Secret id to a variable's name.
    secrets: dict[str, str]
    runs_commands: bool


def read_needs(path: Path) -> DockerfileNeeds:
    """Returns the base, context and secrets that the Dockerfile at `path` is built with."""
    dockerfile = parse(read_text(path))
    starts = dockerfile.stages({})
    base = _base(path, starts)
    others = [image for image in dockerfile.images({}) if image != base]
    runs = [step for step in dockerfile.instructions if step.keyword == "RUN"]
    copies = [step for step in dockerfile.instructions if step.keyword in ("COPY", "ADD")]
    sources = [source for step in copies for source in _copied(dockerfile, step)]
    secrets = {}
    for mount in (mount for step in runs for mount in _mounts(dockerfile, step)):
        kind = mount.get("type", "bind")
        if kind == "bind" and "from" not in mount:
            sources.append(mount.get("source") or mount.get("src") or EVERYTHING)
        elif kind == "secret" and (name := mount.get("id") or posixpath.basename(mount.get("target", ""))):
            secrets[name] = re.sub(r"\W|^(?=\d)", "_", name).upper()
    return DockerfileNeeds(base, tuple(others), _context(path, sources), secrets, bool(runs))


def _base(path: Path, starts: list[From]) -> str:
    if not starts:
        raise BadInput(f"{shown(path)} has no FROM line", remedy="Give --from-dockerfile a Dockerfile.")
    image = starts[-1].image
    for earlier in reversed(starts[:-1]):
        if earlier.stage and earlier.stage.lower() == image.lower():
            image = earlier.image
    try:
        Reference.parse(image)
    except BadInput:
        raise BadInput(
            f"{shown(path)}: the last stage starts from {image!r}, which is no image's name",
            remedy="Give each ARG that its FROM uses a default.",
        ) from None
    if image == "scratch":
        raise BadInput(
            f"{shown(path)}: the last stage starts from scratch, so there is no base to pin",
            remedy="Build that image as before, and name it: imagegate init DIR --base=REF",
        )
    return image


def _mounts(dockerfile: Dockerfile, step: Instruction) -> Iterator[dict[str, str]]:
    for flag in step.flags:
        if flag.startswith("--mount="):
            options = expand(flag.removeprefix("--mount="), dockerfile.escape).split(",")
            yield dict(option.partition("=")[::2] for option in options)


def _copied(dockerfile: Dockerfile, step: Instruction) -> list[str]:
    if any(flag.startswith("--from=") for flag in step.flags):
        return []
    words = step.argv or dockerfile.words(step)
    return [expand(word, dockerfile.escape) for word in words[:-1] if not re.match(r"<<|\w+://|git@", word)]


def _context(path: Path, sources: list[str]) -> tuple[str, ...]:
    named = []
    for source in sources:
        relative = posixpath.normpath("/" + source.lstrip("/"))[1:]
        if "$" in relative or glob.has_magic(relative):
            # Its folder: a list of today's matches would silently leave out tomorrow's.
            relative = posixpath.dirname(re.split(r"[$*?[]", relative)[0])
        elif not (path.parent / relative).exists():
            raise BadInput(
                f"{shown(path)} copies {source}, which {shown(path.parent)} does not hold",
                remedy="Put the Dockerfile into the folder that it is built from, and name it there.",
            )
        named.append(relative if relative and (path.parent / relative).exists() else EVERYTHING)
    return (EVERYTHING,) if EVERYTHING in named else tuple(dict.fromkeys(named))
