"""A compiler inside an image: a pinned builder, a recipe, or the variant's own base."""

from collections.abc import Mapping, Sequence

from imagegate.config.toolchain import Toolchain
from imagegate.engine import containers
from imagegate.engine.client import Engine, Image
from imagegate.errors import Unavailable
from imagegate.kernels.compilers.compiler import LONGEST_RUN, OUT, Compiler, ToolResult

_FOLDER = "kernels"


def container_compiler(name: str, toolchain: Toolchain, engine: Engine, image: Image) -> Compiler:
    """Returns the toolchain's compiler in an image. Raises Unavailable if it is absent, or of another version."""
    remedy = f"Correct `compiler`, `version` or `runs_in` in kernels/toolchains/{name}.yaml."

    def run(argv: Sequence[str], inputs: Mapping[str, bytes]) -> ToolResult:
        job = containers.Job(
            image,
            [argument.replace(OUT, containers.OUTPUT) for argument in argv],
            # An empty file makes the folder exist, where there is no input.
            inputs={f"{_FOLDER}/{path}": data for path, data in (inputs or {".empty": b""}).items()},
            env={"LC_ALL": "C", **toolchain.env},
            user="0",
            workdir=f"{containers.WORK}/{_FOLDER}",
            timeout=LONGEST_RUN,
        )
        finished = containers.run(engine, job)
        if finished.status is None:
            raise Unavailable(
                f"the toolchain {name} cannot run {argv[0]} in its image",
                details=[finished.log],
                remedy=remedy,
            )
        return ToolResult(finished.status, finished.log, finished.outputs)

    reported = run([toolchain.compiler, "--version"], {})
    if reported.status or toolchain.version not in reported.log:
        raise Unavailable(
            f"the toolchain {name} needs {toolchain.compiler} to print '{toolchain.version}' for --version",
            details=reported.log.splitlines()[:5],
            remedy=remedy,
        )
    return Compiler(toolchain.compiler, run)
