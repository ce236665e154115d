"""`scripts/nox` runs lint, types and all tests. `scripts/nox -s quickstart` releases the cpu variant."""

import os
import shutil
import sys
from pathlib import Path

import nox
from nox.command import CommandFailed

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
BENCHMARKS = ("pipeline", "scaling", "promotion", "overlay", "trace_span", "libraries", "ptx")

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
    """In the environment that Nox itself runs in, which `scripts/nox` made."""
    session.run(sys.executable, "-m", module, *arguments)


def install(session: nox.Session, extra: str) -> None:
    run(session, "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", f".[{extra}]")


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
    install(session, "lint")
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    session.run(str(Path(sys.executable).with_name("lint-imports")))


@nox.session
def types(session: nox.Session) -> None:
    """Check the source with strict mypy."""
    install(session, "types")
    run(session, "mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the quick tests, which need no engine."""
    install(session, "test")
    install_programs("g++")
    run(session, "pytest", *(session.posargs or ["--numprocesses=auto", "tests/unit"]))


@nox.session(venv_backend="venv", reuse_venv=True)
def integration(session: nox.Session) -> None:
    """Run the tests that need an engine, a registry or torch, which gets an environment of its own."""
    session.install("--editable", ".[test,torch]")
    install_programs(*TEST_PROGRAMS)
    session.run("imagegate", "doctor", "--fix")
    workers = f"--numprocesses={min(4, os.cpu_count() or 1)}"
    session.run(
        "pytest", *(session.posargs or [workers, "--dist=loadfile", "tests/variants", "tests/integration"])
    )


@nox.session(venv_backend="venv", reuse_venv=True)
def benchmark(session: nox.Session) -> None:
    """Measure each figure beside its baseline. After `--`, name some files of benchmarks/."""
    session.install(".[test,torch]")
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
    session.install("--editable", ".[test,fuzz]")
    session.run("python", "fuzz/run.py", *session.posargs)
