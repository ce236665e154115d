"""From a build plan to the Dockerfile and files that carry it out."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping

from imagegate.hashing import sha256
from imagegate.image.build import self_description
from imagegate.image.build.context import FOLDER, Context, File, Steps, content_name
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.dockerfile.archive import archive
from imagegate.image.build.plan import BuildPlan
from imagegate.image.inspect.places import Place
from imagegate.image.native.caches import cache_steps

_REMOVE = "import os, sys; [os.remove(path) for path in sys.argv[1:] if os.path.lexists(path)]"
_REMOVE_LISTED = (
    "import json, os, sys; paths = [*json.load(open(sys.argv[1])), sys.argv[1]]; "
    "[os.remove(path) for path in paths if os.path.lexists(path)]"
)
_REMOVE_FOLDERS = "import shutil, sys; [shutil.rmtree(path) for path in sys.argv[1:]]"
# More paths go into a file, since a command line has a limit.
_MOST_ARGUMENTS = 200
# Each COPY is a layer, and an image holds 125.
_MOST_COPIES = 8
# A folder with this many bytes keeps a layer of its own, which an edit elsewhere does not push again.
_HEAVY = 16 << 20


def render_context(plan: BuildPlan) -> Context:
    """Returns the context that plain `docker build` turns into the planned image, on any machine with the base."""
    prepared, config = plan.prepared, plan.prepared.variant.config
    sections = {
        "Kernels": _copies(plan.kernels),
        "Deleted files, and bytecode that could win over a patched source": _removal(plan),
        "Deleted folders": _folder_removal(plan),
        "What scripts changed, and links": _unpacked(plan.archived),
        "Overlays": _copies(plan.overlays, plan.empty_folders),
        "What the image says of itself": self_description.steps_of(plan),
        "Caches of what is compiled at first use": cache_steps(plan),
    }
    lines, files = list(prepared.setup.lines), dict(prepared.setup.files)
    for title, steps in sections.items():
        lines += [f"# {title}", *steps.lines] if steps.lines else []
        files |= steps.files
    if config.entrypoint is not None:
        lines.append(instructions.exec_form("ENTRYPOINT", config.entrypoint))
    lines += instructions.labels(plan.labels)
    return Context(prepared.skeleton.completed(instructions.env(prepared.environment), lines), files)


def _removal(plan: BuildPlan) -> Steps:
    steps, argv = Steps([], {}), [_REMOVE, *plan.removed]
    if len(plan.removed) > _MOST_ARGUMENTS:
        listed = json.dumps(plan.removed, indent=0).encode()
        name = f"removed-{sha256(listed)[:12]}.json"
        steps.lines.append(instructions.copy(f"{FOLDER}/{name}", f"/{name}", 0, 0))
        steps.files[f"{FOLDER}/{name}"] = File(listed)
        argv = [_REMOVE_LISTED, f"/{name}"]
    if plan.removed:
        run = instructions.exec_form("RUN", [plan.prepared.variant.config.python, "-B", "-S", "-c", *argv])
        steps.lines.extend(instructions.as_root(run, plan.prepared.summary.user))
    return steps


def _folder_removal(plan: BuildPlan) -> Steps:
    argv = [plan.prepared.variant.config.python, "-B", "-S", "-c", _REMOVE_FOLDERS, *plan.removed_folders]
    lines = instructions.as_root(instructions.exec_form("RUN", argv), plan.prepared.summary.user)
    return Steps(list(lines) if plan.removed_folders else [], {})


def _unpacked(placed: Mapping[Place, File | None]) -> Steps:
    if not placed:
        return Steps([], {})
    name, tar = archive(placed)
    return Steps([instructions.exec_form("ADD", [f"{FOLDER}/{name}", "/"])], {f"{FOLDER}/{name}": tar})


def _copies(placed: Mapping[Place, File], empty_folders: Collection[Place] = ()) -> Steps:
    """One COPY for each folder and owner, and one ADD for all that would make too many, and for empty folders.

    Each goes into a real folder that exists, so it replaces no link (moby#41035) and resets no folder's
    owner or mode, as a tree copied onto / would.
    """
    groups: dict[tuple[str, int, int], dict[Place, File]] = defaultdict(dict)
    for place, file in placed.items():
        groups[place.existing_folder, place.uid, place.gid][place] = file
    own_layer = list(groups)
    if len(groups) > _MOST_COPIES:
        sizes = {group: sum(file.size for file in files.values()) for group, files in groups.items()}
        heaviest = sorted(groups, key=lambda group: (-sizes[group], group))[:_MOST_COPIES]
        own_layer = [group for group in heaviest if sizes[group] >= _HEAVY]
    steps = Steps([], {})
    for folder, uid, gid in sorted(own_layer):
        files = {
            posixpath.relpath(p.path, folder): file for p, file in groups.pop((folder, uid, gid)).items()
        }
        source = f"{FOLDER}/{content_name({name: (file.hash, file.mode) for name, file in files.items()})}"
        steps.lines.append(instructions.copy(f"{source}/", posixpath.join(folder, ""), uid, gid))
        steps.files.update({f"{source}/{name}": file for name, file in files.items()})
    rest = {place: file for group in groups.values() for place, file in group.items()}
    added = _unpacked({**dict.fromkeys(empty_folders), **rest})
    return Steps([*steps.lines, *added.lines], {**steps.files, **added.files})
