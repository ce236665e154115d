"""Building an image. The SDK has no BuildKit, so this goes through the command line."""

import os
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.engine.store.content import UNFINISHED, has_content_store
from imagegate.errors import BadInput, Unavailable
from imagegate.host import process, secret_values, storage
from imagegate.host.mask import Mask
from imagegate.reference import Reference

# From this version on, the client builds with BuildKit only through the buildx plugin.
_FIRST_CLIENT_WITHOUT_BUILDKIT = 23
_DOCKERFILE_AT_FAULT = re.compile(
    r"did not complete successfully|executor failed running|parse error|unknown instruction"
    r"|failed to compute cache key|while running runtime: exit status|failed to process"
)
# It asks for fixed times, and makes Python tie bytecode to a source's hash. Other bytecode would go stale by them.
_DECLARES_EPOCH = re.compile(rb"(?im)^\s*ARG\s+SOURCE_DATE_EPOCH\b")
_FIXED_TIMES = "--output=type=docker,rewrite-timestamp=true"


@dataclass(frozen=True)
class Options:
    """What a build takes beside its context."""

    build_args: Mapping[str, str] = field(default_factory=dict)
    # Secret id to the host variable that holds it.
    secrets: Mapping[str, str] = field(default_factory=dict)
    builder: str | None = None
    registry_cache: str | None = None
    network: bool = False
    no_cache: bool = False
    # Of the image to build, as OCI names it. By default it is the engine's.
    architecture: str = ""


@dataclass(frozen=True)
class BuildClient:
    """A `docker` command that can build with BuildKit."""

    program: str
    has_buildx: bool


def build(
    engine: Engine,
    context: Path,
    name: Callable[[Image], Reference],
    title: str,
    options: Options = Options(),
) -> Image:
    """Builds `context`, and returns the image, tagged as `name` says."""
    # Under a name that nothing had before, a builder that loads nothing cannot pass off an older image.
    fresh = Reference.parse(f"{UNFINISHED}:{secrets.token_hex(6)}")
    for secret, variable in options.secrets.items():
        if not os.environ.get(variable):
            raise BadInput(
                f"the secret '{secret}' comes from the variable {variable}, which is not set",
                remedy=f"Export {variable}, and run the command again.",
            )
    secret_values.remember(options.secrets)
    env = {**engine.cli_env, "DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
    masked = Mask(options.secrets.values())
    with storage.scratch_directory() as folder, console.step(title) as step:
        archive = folder / "image.tar"
        output = _output(engine, context, options, archive)
        argv = [*_command(engine, fresh, options, output), *_common_flags(engine, options), str(context)]
        result = process.run(argv, env=env, on_line=lambda line: setattr(step, "detail", masked(line)))
        if result.status == 0 and archive.exists():
            with archive.open("rb") as file:
                engine.load(file, "the image that was built")
    if result.status:
        ours = _DOCKERFILE_AT_FAULT.search(result.output) and "no space left" not in result.output.lower()
        raise (BadInput if ours else Unavailable)(
            f"{title[0].lower()}{title[1:]} failed",
            details=masked(result.output).strip().splitlines()[-25:],
            remedy="Mend the template or recipe step shown above, and run the command again."
            if ours
            else "`imagegate doctor` checks the engine and its builder.",
        )
    image = engine.inspect(str(fresh))
    if image is None:
        raise Unavailable(
            f"the builder reported success, and loaded no image into the engine at {engine.host}",
            remedy="Use a builder that can load into that engine: check BUILDX_BUILDER and `docker buildx ls`.",
        )
    engine.tag(image, name(image))
    engine.remove(str(fresh))
    return image


@cache
def find_client() -> BuildClient:
    """Returns a `docker` that can use BuildKit. The first on PATH may be a new one without its plugin."""
    found = (Path(folder, "docker") for folder in os.get_exec_path())
    programs = dict.fromkeys(os.path.realpath(path) for path in found if os.access(path, os.X_OK))
    for program in programs:
        version = re.search(r"version (\d+)", process.run([program, "--version"]).output)
        if version and int(version[1]) < _FIRST_CLIENT_WITHOUT_BUILDKIT:
            return BuildClient(program, has_buildx=False)
        if _has_buildx(program):
            return BuildClient(program, has_buildx=True)
    raise Unavailable(
        "no `docker` command on PATH can build with BuildKit",
        remedy="Install the buildx plugin (on Debian: imagegate doctor --fix).",
    )


def _has_buildx(program: str) -> bool:
    return process.run([program, "buildx", "version"]).status == 0


def _output(engine: Engine, context: Path, options: Options, archive: Path) -> str:
    """The flag that tells buildx where the image goes: into the engine, or first into `archive`."""
    if not has_content_store(engine):
        return _FIXED_TIMES if options.builder else "--load"
    if options.builder or _DECLARES_EPOCH.search((context / "Dockerfile").read_bytes()):
        # That store's own builder insists on unpacking, which it cannot do to layers whose times it rewrites.
        quoted = str(archive).replace('"', '""')
        return f'{_FIXED_TIMES},"dest={quoted}"'
    return "--load"


def _command(engine: Engine, name: Reference, options: Options, output: str) -> list[str]:
    if engine.is_podman:
        podman = process.require_program("podman", "podman")
        fixed_times = ["--source-date-epoch=0", "--rewrite-timestamp"]
        understood = "--rewrite-timestamp" in process.run([podman, "build", "--help"]).output
        # The Docker format keeps SHELL and HEALTHCHECK, which the OCI one drops.
        flags = ["--format=docker", "--layers", *(fixed_times if understood else []), f"--tag={name}"]
        return [podman, f"--url={engine.host}", "build", *flags]
    client = find_client()
    common = ["--progress=plain", f"--tag={name}"]
    if not options.builder:
        load = [output, "--build-arg=SOURCE_DATE_EPOCH=0"] if client.has_buildx else []
        return [client.program, "build", *common, *load]
    if not _has_buildx(client.program):
        raise Unavailable(
            f"the builder '{options.builder}' needs Docker's buildx plugin", remedy="Install docker-buildx."
        )
    cache_flags = [f"--cache-{way}=type=registry,ref={options.registry_cache}" for way in ("from", "to")]
    return [
        *(client.program, "buildx", "build", f"--builder={options.builder}", *common),
        *("--build-arg=SOURCE_DATE_EPOCH=0", output),
        *(cache_flags if options.registry_cache else []),
    ]


def _common_flags(engine: Engine, options: Options) -> list[str]:
    network = "none" if not options.network else "host" if engine.lacks_bridge else None
    is_foreign = options.architecture not in ("", engine.architecture)
    return [
        *([f"--network={network}"] if network else []),
        *([f"--platform=linux/{options.architecture}"] if is_foreign else []),
        *(["--no-cache"] if options.no_cache else []),
        *(f"--build-arg={name}={value}" for name, value in options.build_args.items()),
        *(f"--secret=id={name},env={variable}" for name, variable in options.secrets.items()),
    ]
