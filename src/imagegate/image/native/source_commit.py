"""One commit of a git repository, with its submodules, fetched on the host with the host's own logins."""

from pathlib import Path

from imagegate import console
from imagegate.errors import Unavailable
from imagegate.host import process
from imagegate.host.wheels import without_credentials

# The same bytes on every host, and no prompt that nobody sees.
_SETTINGS = ("-c", "core.autocrlf=false", "-c", "core.eol=lf")
_ENV = {"GIT_TERMINAL_PROMPT": "0"}


def fetch_commit(url: str, commit: str, folder: Path) -> None:
    """Checks the commit out into an empty `folder`. Raises Unavailable if git cannot."""
    program, source = process.require_program("git", "git"), without_credentials(url)

    def git(*arguments: str, may_fail: bool = False) -> bool:
        result = process.run(
            [program, *_SETTINGS, f"--git-dir={folder}/.git", *arguments], cwd=folder, env=_ENV
        )
        if result.status and not may_fail:
            raise Unavailable(
                f"git cannot fetch the commit {commit[:12]} of {source}",
                details=[without_credentials(line) for line in result.tail(5)],
                remedy="Check `git` and `commit`, and that `git clone` of it works on this host.",
            )
        return not result.status

    with console.step(f"Fetching {commit[:12]} of {source}"):
        git("init", "--quiet")
        # A submodule's relative URL starts at this remote.
        git("remote", "add", "origin", url)
        # Some servers hand out only branches and tags.
        if not git("fetch", "--quiet", "--depth=1", "origin", commit, may_fail=True):
            git("fetch", "--quiet", "--tags", "origin")
        git("checkout", "--quiet", "--detach", commit)
        git("submodule", "--quiet", "update", "--init", "--recursive")
