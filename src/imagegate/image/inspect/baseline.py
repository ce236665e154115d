"""What a base holds of packages and driver libraries, so that a stage can tell what the variant introduced.

It travels in the image's labels: the machine that verifies may lack the base, or build a recipe's differently.
"""

import json
from pathlib import Path

import msgspec

from imagegate import console
from imagegate.config.stages import DRIVERS
from imagegate.config.variant import VariantConfig
from imagegate.engine.client import Engine
from imagegate.engine.containers import Job
from imagegate.engine.emulation import lacks_emulator, no_emulator
from imagegate.errors import Unavailable
from imagegate.hashing import fingerprint, sha256_of_file
from imagegate.image import facts
from imagegate.image.inspect import package_set
from imagegate.image.inspect.probing import probe_files, run_probe
from imagegate.image.oci.image import OciImage

_PROBE = "imagegate.image.inspect.probes.baseline"
_FINDS_PYTHON = ("PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")
# What an engine says of a program that the image lacks, or Python of a probe that it is too old for.
_NO_PYTHON = ("executable file", "no such file or directory", "Error: ")


class Driver(msgspec.Struct, frozen=True):
    """The file that the loader takes for a driver library's name."""

    # One of `probes.drivers.ROUTES`.
    route: str
    path: str
    sha256: str


class Baseline(msgspec.Struct, frozen=True, omit_defaults=True):
    """The survey of one base."""

    # Each `name==version`, by its real folder.
    packages: dict[str, tuple[str, ...]] = {}
    # `package_set.known_flaws`.
    flaws: tuple[str, ...] = ()
    drivers: dict[str, Driver] = {}
    # The hash of each copy of a driver library, whether the loader would take it or not.
    driver_files: dict[str, str] = {}


class _BaselineAnswer(msgspec.Struct, frozen=True):
    environment: package_set.Environment
    drivers: dict[str, Driver]
    driver_files: dict[str, str]


def read_baseline(text: str) -> Baseline | None:
    """Returns the baseline that `survey_base` wrote as `text`, or None if the text is none."""
    try:
        return msgspec.json.decode(text, type=Baseline)
    except msgspec.DecodeError:
        return None


def survey_base(base: OciImage, config: VariantConfig) -> str:
    """Returns the base's `Baseline` as one line of JSON, the same on every machine. A base is surveyed once."""
    declared, summary = (n for stage in config.stages for n in stage.driver_patterns), base.summary
    request = {"drivers": sorted({*DRIVERS, *declared}), "env": summary.env}
    env = {name: value for name, value in config.environment(summary.env).items() if name in _FINDS_PYTHON}
    code = sorted(probe_files(_PROBE).items())
    judges = [sha256_of_file(Path(file)) for file in (__file__, package_set.__file__)]
    name = fingerprint(config.python, env, request, code, judges)
    if (text := facts.recall(summary.id, name, str)) and read_baseline(text):
        return text
    job = Job(base.in_engine(), None, env={**env, "LD_PRELOAD": ""}, user="0:0")
    with console.step(f"Listing the packages of the base {summary.short_id}"):
        baseline = _survey(base.engine, job, config.python, request)
    text = json.dumps(msgspec.to_builtins(baseline), sort_keys=True, separators=(",", ":"))
    facts.note(summary.id, name, text)
    return text


def _survey(engine: Engine, job: Job, python: str, request: object) -> Baseline:
    # The template may be what installs the variant's Python, or any Python at all.
    for program in dict.fromkeys([python, "python3", "/opt/conda/bin/python3"]):
        run = run_probe(engine, job, program, _PROBE, request)
        if run.answered:
            return _baseline(msgspec.convert(run.answer, _BaselineAnswer))
        if lacks_emulator(engine, job.image, run.finished):
            raise no_emulator(engine, job.image)
        if run.finished.status not in (126, 127) and not any(s in run.finished.log for s in _NO_PYTHON):
            raise Unavailable(
                f"the packages of the base {job.image.short_id} could not be listed with `{program}`",
                details=run.finished.log.splitlines()[-10:],
                remedy="Mend the cause, and run the command again.",
            )
    return Baseline()


def _baseline(answer: _BaselineAnswer) -> Baseline:
    packages: dict[str, tuple[str, ...]] = {}
    for each in answer.environment.distributions:
        packages[each.folder] = (*packages.get(each.folder, ()), f"{each.name}=={each.version}")
    flaws = tuple(package_set.known_flaws(answer.environment))
    return Baseline(packages, flaws, answer.drivers, answer.driver_files)
