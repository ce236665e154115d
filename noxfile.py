"""`scripts/nox` runs lint, types and all tests. `scripts/nox -s quickstart` releases the cpu variant."""

import os
import shutil
import sys
from pathlib import Path

import nox
from nox.command import CommandFailed
from packaging.requirements import Requirement

from imagegate import sessions
from imagegate.host import apt

nox.options.sessions = ["lint", "types", "tests", "integration"]
nox.options.default_venv_backend = "none"
nox.options.error_on_missing_interpreters = True

sessions.register()

# What the tests run beside what `doctor` asks for: program, and the Debian package that has it.
TEST_PROGRAMS = {
    "g++": "g++",
    "xz": "xz-utils",
    "docker-registry": "docker-registry",
    "chromium": "chromium",
    "jq": "jq",
}
# The others need a GPU, or are parts of these.
BENCHMARKS = (
    "pipeline",
    "empty_runner",
    "quickstart",
    "scaling",
    "promotion",
    "requests_made",
    "serving",
    "cluster",
    "overlay",
    "scripts",
    "trace_span",
    "libraries",
    "ptx",
)

LOCK = "requirements.lock"
# What the lock holds beside the project's dependencies: the build backend with what it needs for an editable
# install, the hooks' runner, and what torch requires.
LOCKED_TOO = ("hatchling", "editables", "pre-commit", "fsspec", "networkx", "setuptools", "sympy")

NEXT_STEPS = """
The cpu image is in the channel stable. To go on, run `. .venv/bin/activate`, then try:

  invoke status                          what is in each channel, and on what evidence
  invoke report                          that release as one HTML page
  invoke build-image --variant=bi100     the BI-V100 image, rehearsed on its stand-in
  invoke verify --variant=bi100 --enable=gdn-clamps --stage=gdn
                                         a "NaN fix" that makes the answers wrong, refused
  imagegate init ../my-releases          a release repository of your own
  invoke down                            stop the engine and the registry, if imagegate started them
"""


def run(session: nox.Session, module: str, *arguments: str) -> None:
    """Runs a module in Nox's own environment, which `scripts/nox` made and filled."""
    session.run(sys.executable, "-m", module, *arguments)


def install(session: nox.Session, *project: str) -> None:
    """Fills the session's own environment from the lock file, and then installs the project into it."""
    session.install("--require-hashes", "--no-deps", "--requirement", LOCK)
    session.install("--no-build-isolation", *project)


def install_programs(*programs: str) -> None:
    if missing := [TEST_PROGRAMS[program] for program in programs if shutil.which(program) is None]:
        apt.install(missing)


@nox.session
def quickstart(session: nox.Session) -> None:
    """Build the cpu variant, verify it, push it, and promote it to stable."""
    run(session, "invoke", "doctor", "--fix")
    run(session, "invoke", "release", "--variant=cpu", "--to=stable")
    print(NEXT_STEPS)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, and that imports follow the flow."""
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    session.run(str(Path(sys.executable).with_name("lint-imports")))


@nox.session
def types(session: nox.Session) -> None:
    """Check the source with strict mypy."""
    run(session, "mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the quick tests, which need no engine."""
    install_programs("g++")
    run(session, "pytest", *(session.posargs or ["--numprocesses=auto", "tests/unit"]))


@nox.session(venv_backend="venv", reuse_venv=True)
def integration(session: nox.Session) -> None:
    """Run the tests that need an engine, a registry or torch, which gets an environment of its own."""
    install(session, "--editable", ".[test,torch,kubernetes]")
    install_programs(*TEST_PROGRAMS)
    session.run("imagegate", "doctor", "--fix")
    workers = f"--numprocesses={min(4, os.cpu_count() or 1)}"
    session.run(
        "pytest", *(session.posargs or [workers, "--dist=loadfile", "tests/variants", "tests/integration"])
    )


@nox.session(venv_backend="venv", reuse_venv=True)
def benchmark(session: nox.Session) -> None:
    """Measure each figure beside its baseline. After `--`, name some files of benchmarks/."""
    install(session, ".[test,torch,kubernetes]")
    session.run("imagegate", "doctor", "--fix")
    failed = []
    for name in session.posargs or BENCHMARKS:
        try:
            session.run("python", f"benchmarks/{name}.py")
        except CommandFailed:
            failed.append(name)
    if failed:
        session.error(f"missed a target, or could not run: {', '.join(failed)}")


@nox.session(venv_backend="venv", reuse_venv=True)
def fuzz(session: nox.Session) -> None:
    """Fuzz the readers with atheris. After `--`: [--seconds=N] [TARGET]."""
    install(session, "--editable", ".[test,fuzz]")
    session.run("python", "fuzz/run.py", *session.posargs)


@nox.session(venv_backend="venv", reuse_venv=True)
def lock(session: nox.Session) -> None:
    """Bring the lock file in line with pyproject.toml. After `--`: --upgrade, or --upgrade-package=NAME."""
    session.install("uv")
    project = nox.project.load_toml("pyproject.toml")["project"]
    extras = [
        line
        for name in ("lint", "types", "test", "torch", "kubernetes")
        for line in project["optional-dependencies"][name]
    ]
    # Each machine takes the build of torch that suits it, and they all have other hashes.
    wanted = [line for line in project["dependencies"] + extras if Requirement(line).name != "torch"]
    source = Path(session.create_tmp(), "requirements.in")
    source.write_text("\n".join([*wanted, *LOCKED_TOO]), encoding="utf-8")
    session.run(
        *("uv", "pip", "compile", "--quiet", str(source), f"--output-file={LOCK}"),
        *("--universal", "--python-version=3.10", "--generate-hashes", "--no-annotate"),
        # pip installs the lock, and comes with each Python.
        "--no-emit-package=pip",
        "--custom-compile-command=scripts/nox -s lock",
        *session.posargs,
    )
