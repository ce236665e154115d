"""Commands in processes that can be killed, forked from one that has imported imagegate already."""

import multiprocessing
import os

from imagegate.cli.program import main

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        __name__,
        "imagegate.workflows.release",
        "imagegate.channels.rollback",
        "imagegate.report.terminal.stages",
    ]
)


def prepare(workspace, *arguments):
    """A `multiprocessing.Process` of `imagegate ARGUMENTS`, not yet started."""
    return _context.Process(target=_run, args=(workspace.root, {**os.environ, **workspace.env}, arguments))


def _run(root, env, arguments):
    os.chdir(root)
    os.environ.clear()
    os.environ.update(env)
    main(["imagegate", *arguments])
