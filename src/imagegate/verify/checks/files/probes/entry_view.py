"""The patched files and the packages as the entry point sees them, asked of its own interpreter."""

import importlib.util
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from imagegate.image.inspect.probes import distributions
from imagegate.verify.checks.files.probes import copies, needs
from imagegate.verify.checks.files.probes.pinned_file import digest
from imagegate.verify.probes import entry_point
from imagegate.verify.probes.entry_point import Command

# `-c` puts the working folder first, where a file could stand in for a module that the probe itself needs.
_START = """\
import sys
if sys.path[0] == "":
    del sys.path[0]
sys.path.insert(0, sys.argv[1])
from imagegate.verify.checks.files.probes import entry_view
del sys.path[0]
entry_view.answer_parent()
"""
_MARK = b"\nimagegate-answer:"


@dataclass
class Seen:
    """What following the entry point came to. `notes` go into the summary of a pass."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    environments: list[Any] = field(default_factory=list)


def judge(request: dict[str, Any]) -> Seen:
    """Returns the unpatched copies that the entry point imports or, if it cannot be followed, might import."""
    if not (argv := request["entry_point"]):
        return Seen()
    title = f"the entry point `{_shortened(argv)}`"
    if (cause := entry_point.why_dead(argv[0], os.environ)) and argv[0] not in request["accepted_paths"]:
        way_out = f"Mend that, or if it is never run, give this stage `accepts: [{argv[0]}]`"
        return Seen([f"{title} cannot start: {cause}. {way_out}"])
    changed = [file for file in request["files"] if file["sha256"] != file["before"]]
    files = [{**file, "name": name} for file in changed if (name := copies.import_name(file["path"]))]
    pinned = [place for file in changed if file["sha256"] for place in file["locations"]]
    seen, doubt = Seen(), "was not followed"
    if command := entry_point.follow(argv, os.environ):
        view = _view(command, {**request, "files": files, "pinned": pinned})
        seen.environments = view["environments"]
        seen.problems = [*_stale_script(command, changed), *view["problems"]]
        doubt = "was not followed beyond its first command" if command.through_shell else view["doubt"]
    if seen.problems:
        seen.problems = [f"{problem} (for {title})" for problem in seen.problems]
        seen.problems.append(
            "Set `python:` to the entry point's interpreter and run `pin`, remove that copy, or patch it too by "
            "its absolute path."
        )
    elif doubt:
        seen.notes.append(f"{title} {doubt}")
        accepted = tuple(os.path.realpath(path).rstrip("/") + "/" for path in request["accepted_paths"])
        for folder, problem in (
            copies.in_other_environments(files, pinned, request["mounts"]) if files else ()
        ):
            if not f"{folder}/".startswith(accepted):
                seen.problems.append(
                    f"{problem}, and {title} {doubt}, so it may run that copy. Start Python directly in "
                    f"`entrypoint`, remove the copy, or if it is never run, give this stage `accepts: [{folder}]`"
                )
    return seen


def answer_parent() -> None:
    """Runs under the entry point's interpreter, and prints what that finds."""
    request = json.load(sys.stdin)
    sys.path[:0] = request["first"]
    reached = [file for file in request["files"] if copies.is_in_reach(file["name"])]
    unseen = [file for file in request["files"] if file["sha256"] and file not in reached]
    problems = [f"{f['path']}: {p}" for f in reached for p in copies.imported_problems(f, request["pinned"])]
    problems += [
        f"{file['path']}: {sys.executable} does not run it when it starts"
        for file in unseen
        if file["name"].endswith(".pth") or file["name"] == "sitecustomize.py"
    ]
    if request["module"] and not _has_module(request["module"]):
        problems.append(
            f"{sys.executable} has no module {request['module']}, though the variant's Python has"
        )
    runs = {request["script"], *(file["path"] for file in reached)}
    problems = problems or needs.unmet([(path, need) for path, need in request["needs"] if path in runs])
    base = request["base_packages"]
    view = {
        "problems": problems,
        # Such a Python may be a supervisor, which starts the server with another.
        "doubt": "" if reached or not unseen else "imports no patched file, and was not followed further",
        "environments": [] if base is None else [distributions.describe(sys.path, base)],
    }
    sys.stdout.flush()
    sys.stdout.buffer.write(_MARK + json.dumps(view).encode())
    sys.stdout.flush()
    os._exit(0)


def _view(command: Command, request: dict[str, Any]) -> dict[str, Any]:
    nothing: dict[str, Any] = {"problems": [], "doubt": "", "environments": []}
    own = (sys.executable, (), dict(os.environ), os.getcwd(), (sys.path[0],))
    is_by_path = any(os.path.isabs(file["path"]) for file in request["files"])
    if (command.python, command.flags, command.env, command.folder, command.first) == own and not is_by_path:
        return nothing
    top = (command.module or "").partition(".")[0]
    # A module that neither Python has may be mounted when the image is deployed.
    asked = {**request, "first": command.first, "script": command.script, "module": _has_module(top) and top}
    argv = [
        command.python,
        "-B",
        *command.flags,
        "-c",
        _START,
        str(Path(__file__).parents[__name__.count(".")]),
    ]
    try:
        child = subprocess.run(
            argv,
            input=json.dumps(asked).encode(),
            stdout=subprocess.PIPE,
            env=command.env,
            cwd=command.folder,
            check=False,
        )
    except OSError as error:
        return {**nothing, "doubt": f"was not followed ({error})"}
    _, mark, reply = child.stdout.rpartition(_MARK)
    if not mark:
        return {**nothing, "doubt": f"was not followed, since {command.python} cannot run the check"}
    return dict(json.loads(reply))


def _stale_script(command: Command, changed: Sequence[copies.File]) -> Iterator[str]:
    script = Path(command.script or "/")
    for file in changed if script.is_file() and os.access(script, os.R_OK) else ():
        if script.name == os.path.basename(file["path"]) and digest(script.read_bytes()) == file["before"]:
            yield f"{file['path']}: {script} is an unpatched copy of it"


def _has_module(name: str) -> bool:
    return name.isidentifier() and importlib.util.find_spec(name) is not None


def _shortened(argv: Sequence[str]) -> str:
    text = " ".join(shlex.join(argv).split())
    return text if len(text) <= 80 else f"{text[:77]}..."
