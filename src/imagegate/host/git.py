"""What git knows of a release repository, which need not be in git at all."""

import contextlib
import getpass
import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import zip_longest
from pathlib import Path

from imagegate.errors import BadInput, Unavailable
from imagegate.host import process


@dataclass(frozen=True)
class Head:
    """The commit that is checked out, and the remote's URL without its login."""

    commit: str
    time: datetime
    remote: str


def _ask(folder: Path, *arguments: str, env: Mapping[str, str] | None = None, given: str = "") -> str | None:
    """Standard output alone and whole, which `process.run` does not give. None if git fails or is absent."""
    if (program := process.find_program("git")) is None:
        return None
    done = subprocess.run(
        [program, "--no-optional-locks", *arguments],
        cwd=folder,
        env={**os.environ, **(env or {})},
        input=os.fsencode(given),
        capture_output=True,
        check=False,
    )
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def _commit(root: Path, revision: str) -> str:
    process.require_program("git", "git")
    if commit := _ask(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"):
        return commit
    raise BadInput(
        f"git knows no commit '{revision}' in {root}",
        remedy="Correct it, or fetch it: a shallow clone lacks older commits.",
    )


def changed_files(root: Path, revision: str) -> list[str]:
    """Returns the files that differ between a commit and the working tree, new ones included.

    A rename counts under both names.
    """
    commit = _commit(root, revision)
    tracked = _ask(root, "diff", "--name-only", "--no-renames", "--relative", "-z", commit, "--")
    new = _ask(root, "ls-files", "--others", "--exclude-standard", "-z")
    if tracked is None or new is None:
        raise BadInput(f"git cannot compare {root} with '{revision}'", remedy="`git status` there says why.")
    return sorted(set(filter(None, (tracked + new).split("\0"))))


def head(root: Path) -> Head | None:
    """Returns the commit that is checked out, or None if there is none."""
    described = _ask(root, "log", "-1", "--no-show-signature", "--format=%H %ct") or ""
    if not (found := re.search(r"^([0-9a-f]{40,64}) ([0-9]+)$", described, re.MULTILINE)):
        return None
    remote = _ask(root, "config", "remote.origin.url") or ""
    # CI systems put their token into the remote's URL.
    remote = re.sub(r"(?<=://)[^/]*@|\?.*", "", remote)
    return Head(found[1], datetime.fromtimestamp(int(found[2]), timezone.utc), remote)


def is_in_git(root: Path) -> bool:
    """Returns whether the folder lies in a work tree, even one that git refuses to read."""
    return any((folder / ".git").exists() for folder in (root, *root.parents))


def uncommitted(root: Path) -> list[str]:
    """Returns the tracked and unignored files under `root` that differ from the commit. Outside git there are none."""
    if not is_in_git(root):
        return []
    flags = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none")
    listed, prefix = _ask(root, "status", *flags, "--", "."), _ask(root, "rev-parse", "--show-prefix")
    if listed is None or prefix is None:
        raise Unavailable(
            f"git cannot say whether {root} has uncommitted changes",
            remedy="Install git, or run `git status` there, which says why. In a container, it may ask for "
            "`git config --global --add safe.directory FOLDER`.",
        )
    changed = {entry[3:].removeprefix(prefix).rstrip("/") for entry in listed.split("\0") if entry}
    return sorted(changed | _changed_unwatched(root))


def _changed_unwatched(root: Path) -> set[str]:
    """`git status` does not look at a file that is marked assume-unchanged or skip-worktree."""
    entries = (_ask(root, "ls-files", "-v", "--stage", "-z") or "").split("\0")
    marked = filter(None, (re.fullmatch(r"[a-zS] 100\d+ (\w+) \d\t(.+)", entry) for entry in entries))
    indexed = {entry[2]: entry[1] for entry in marked if (root / entry[2]).is_file()}
    paths = "".join(f"{root.absolute() / name}\n" for name in indexed)
    hashes = (_ask(root, "hash-object", "--stdin-paths", given=paths) or "").split() if indexed else []
    return {name for name, found in zip_longest(indexed, hashes) if found != indexed[name]}


def is_committed(root: Path, name: str) -> bool:
    """Returns whether the commit that is checked out has a file of this name under `root`."""
    return _ask(root, "cat-file", "-e", f"HEAD:./{name}") is not None


def ignored(root: Path, names: Collection[str]) -> set[str]:
    """Returns those of these paths that git ignores."""
    listed = _ask(root, "check-ignore", "-z", "--stdin", given="\0".join(names)) if names else None
    return set(filter(None, (listed or "").split("\0")))


def actor(root: Path) -> str:
    """Returns who runs the command: the CI system's user, git's email address, or user@host."""
    named = os.environ.get("GITHUB_ACTOR") or os.environ.get("GITLAB_USER_LOGIN")
    if named := named or _ask(root, "config", "user.email"):
        return named
    with contextlib.suppress(KeyError, OSError):
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()


def could_commit(path: Path) -> bool:
    """Returns whether `git add` of the folders above it would take this file."""
    folder = next(parent for parent in path.absolute().parents if parent.is_dir())
    is_inside = _ask(folder, "rev-parse", "--is-inside-work-tree") == "true"
    return is_inside and _ask(folder, "check-ignore", "--quiet", "--", str(path.absolute())) is None


@contextlib.contextmanager
def checked_out(root: Path, revision: str) -> Iterator[tuple[str, Path]]:
    """Yields a commit's ID, and a temporary folder with the release repository as it was then."""
    commit = _commit(root, revision)
    prefix = _ask(root, "rev-parse", "--show-prefix") or ""
    top = Path(_ask(root, "rev-parse", "--show-toplevel") or root)
    with tempfile.TemporaryDirectory(prefix="imagegate-") as scratch:
        # An index of its own: the user's stays as it is, and `git archive` would obey export-ignore.
        index, files = {"GIT_INDEX_FILE": f"{scratch}/index"}, Path(scratch, commit[:12])
        if (
            _ask(top, "read-tree", f"{commit}:{prefix}", env=index) is None
            or _ask(top, "checkout-index", "--all", f"--prefix={files}/", env=index) is None
            or not (files / "imagegate.yaml").is_file()
        ):
            raise BadInput(
                f"the commit {commit[:12]} has no {prefix}imagegate.yaml",
                remedy="Name the commit that the image was built from.",
            )
        yield commit, files
