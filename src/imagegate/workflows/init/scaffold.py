"""The files of a new release repository, and writing them without harm to what a folder holds already."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from imagegate.config.reading import yaml_file
from imagegate.config.reading.text import read_text, shown
from imagegate.config.repository import POLICY_FILE, Repository
from imagegate.errors import BadInput
from imagegate.host import storage
from imagegate.image.build.context import File, repository_files
from imagegate.reference import Reference
from imagegate.verify.checks.serving.servers import known_server
from imagegate.workflows.init import dockerfiles, schemas
from imagegate.workflows.init.installation import VENDOR, Installation

_OURS_FOLLOW = "# The release repository's own files."
_OFFER_FOLLOWS = b"  # The entry point starts "
_STARTER = Path(__file__).parent / "starter"
_IF_KEPT = {
    "noxfile.py": "For the sessions that CI runs, add: from imagegate import sessions; sessions.register()",
    "tasks.py": "Run `imagegate COMMAND` where the docs say `invoke COMMAND`.",
    ".gitattributes": "See that git leaves the line ends in images/, overlays/ and scripts/ alone.",
    ".dockerignore": f"Add images/, overlays/ and {POLICY_FILE} to it, or `COPY .` takes them into the image.",
}


@dataclass
class Scaffold:
    """The files to write. A project's own file may stand in for an optional one, and never for a needed one."""

    needed: dict[str, File]
    optional: dict[str, File]
    warnings: list[str]


def plan(
    root: Path, variant: str, installation: Installation, base: str, dockerfile: Path | None
) -> Scaffold:
    """Returns the files of a repository on `base` or `dockerfile`, or with neither, of the example on Debian."""
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", variant) or variant == "recipes":
        raise BadInput(
            f"{variant!r} cannot be a variant's name",
            remedy="Give --variant lower-case letters, digits and '-'. 'recipes' is taken.",
        )
    scaffold = Scaffold(
        needed={POLICY_FILE: _starter("imagegate.yaml")},
        optional=_starter_folder("optional", VARIANT=variant, REQUIREMENT=installation.requirement),
        warnings=[installation.warning] if installation.warning else [],
    )
    scaffold.optional |= {f"{schemas.FOLDER}/{name}": File(data) for name, data in schemas.files().items()}
    if installation.wheel:
        scaffold.optional[f"{VENDOR}/{installation.wheel.name}"] = File(installation.wheel.read_bytes())
    definition = f"images/{variant}/image.yaml"
    if dockerfile:
        settings = _add_dockerfile(scaffold, root.resolve(), variant, dockerfile)
    elif base:
        Reference.parse(base)
        settings = {"base": base}
    else:
        scaffold.needed |= {**_starter_folder("example"), definition: _starter("example-image.yaml")}
        return scaffold
    scaffold.needed[definition] = _starter("own-image.yaml", SETTINGS=yaml_file.dump(settings).strip())
    return scaffold


def unwritten(root: Path, scaffold: Scaffold) -> tuple[dict[str, File], dict[str, str]]:
    """Returns the files that `root` lacks, and advice on each optional one of which it has its own."""
    if root.exists() and not root.is_dir():
        raise BadInput(f"{shown(root)} is not a folder", remedy="Name a folder, which need not exist.")
    files = {**scaffold.optional, **scaffold.needed}
    present = [name for name in files if os.path.lexists(root / name)]
    different = [name for name in present if not _holds(root / name, files[name])]
    if taken := [name for name in different if name in scaffold.needed]:
        raise BadInput(
            f"{shown(root)} holds files that `init` would replace",
            details=taken,
            remedy="Nothing was written. Name another folder. To add a variant, write images/NAME/image.yaml.",
        )
    new = {name: file for name, file in files.items() if name not in present}
    return new, {name: _IF_KEPT.get(name, "") for name in different}


def write(root: Path, files: dict[str, File]) -> None:
    """Writes all the files or none. The one that marks a repository comes last."""
    with storage.additions() as announce:
        for name in sorted(files, key=lambda name: name == POLICY_FILE):
            path, file = root / name, files[name]
            announce(path)
            if isinstance(file.content, bytes):
                storage.write_atomically(path, file.content, file.mode)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.content, path, follow_symlinks=False)


def with_read_only(definition: bytes) -> bytes:
    """Returns the image.yaml of a team's own image, with `read_only` on its stage `imports`."""
    return definition.replace(b"modules: [zlib]}", b"modules: [zlib], read_only: true}")


def with_serving_offer(definition: bytes, command: Sequence[str]) -> bytes:
    """Returns the image.yaml with a serving stage to switch on, if `command` starts a server that is known.

    The stage stands in a comment, since only the team knows where its model is.
    """
    if (server := known_server(command)) is None or _OFFER_FOLLOWS in definition:
        return definition
    given = re.search(r"--port[= ](\d+)", " ".join(command))
    stage = _starter("serving-image.yaml", SERVER=server.name, PORT=given[1] if given else str(server.port))
    assert isinstance(stage.content, bytes)
    return definition + stage.content


def _starter(name: str, **values: str) -> File:
    text = (_STARTER / f"{name}.in").read_text(encoding="utf-8")
    return File(re.sub(r"@([A-Z]+)@", lambda mark: values[mark[1]], text).encode())


def _starter_folder(folder: str, **values: str) -> dict[str, File]:
    """The folder is laid out as the new repository is, with `.in` after each file's name."""
    names = (str(path.relative_to(_STARTER / folder))[:-3] for path in (_STARTER / folder).rglob("*.in"))
    return {name: _starter(f"{folder}/{name}", **values) for name in sorted(names)}


def _add_dockerfile(scaffold: Scaffold, root: Path, variant: str, dockerfile: Path) -> dict[str, object]:
    """Returns the variant's settings. `root` is a real path."""
    needs, origin = dockerfiles.read_needs(dockerfile), dockerfile.parent.resolve()
    scaffold.needed[f"images/{variant}/Dockerfile"] = File(dockerfile.read_bytes())
    theirs = repository_files(Repository(origin), needs.context, shown(dockerfile))
    if origin != root:
        if root.resolve().is_relative_to(origin):
            theirs = {n: file for n, file in theirs.items() if not (origin / n).is_relative_to(root)}
        if clashes := sorted(theirs.keys() & scaffold.needed.keys()):
            raise BadInput(
                f"{shown(dockerfile)} copies {clashes[0]}, and a release repository has a file of that name",
                remedy="List it in .dockerignore, or rename it.",
            )
        scaffold.needed |= theirs
        scaffold.warnings += [
            f"{name} is the one that the Dockerfile copies. {_IF_KEPT.get(name, '')}".strip()
            for name in sorted(theirs.keys() & scaffold.optional.keys())
        ]
    ignored = read_text(origin / ".dockerignore").splitlines() if (origin / ".dockerignore").is_file() else []
    if dockerfiles.EVERYTHING in needs.context and _OURS_FOLLOW not in ignored:
        ours = [POLICY_FILE, f"images/{variant}", "overlays", "build/report", *scaffold.optional]
        if origin != root:
            # Whatever else the new folder holds was never part of the Dockerfile's context.
            ours += [path.name for path in root.glob("*") if path.name not in (".dockerignore", "pins")]
        ignored += [_OURS_FOLLOW, *_apart(ours, theirs)]
    if ignored and needs.context and (origin != root or dockerfiles.EVERYTHING in needs.context):
        scaffold.optional[".dockerignore"] = File("".join(f"{line}\n" for line in ignored).encode())
    scaffold.warnings += [
        f"only the last stage's base is pinned. Give {image} its digest in images/{variant}/Dockerfile."
        for image in needs.other_images
        if "@" not in image
    ]
    wanted = {"context": needs.context, "secrets": needs.secrets, "network": needs.runs_commands}
    return {"base": needs.base, "template": "Dockerfile", **{key: on for key, on in wanted.items() if on}}


def _apart(ours: Iterable[str], theirs: Iterable[str]) -> list[str]:
    """Each of our paths, or better its outermost folder, that holds nothing of the team's."""
    taken = {str(part) for name in theirs for part in (Path(name), *Path(name).parents)} | {"."}
    ways = ([*map(str, reversed(Path(name).parents)), name] for name in ours)
    return sorted({next((part for part in way if part not in taken), "") for way in ways} - {""})


def _holds(path: Path, file: File) -> bool:
    """Whether the file is there as it is planned, or as an earlier `init` may have left it."""
    if not (path.is_file() or path.is_symlink()):
        return False
    if path.name == "image.yaml" and path.is_file() and isinstance(file.content, bytes):
        found = path.read_bytes().partition(_OFFER_FOLLOWS)[0]
        if found in (file.content, with_read_only(file.content)):
            return True
    return File(path).hash == file.hash
