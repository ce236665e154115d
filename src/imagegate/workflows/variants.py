"""`variants`: listing them, and which files of the repository each is made from."""

import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import imagegate
from imagegate.config.repository import POLICY_FILE, Repository
from imagegate.config.variant import RecipeBase
from imagegate.host import git
from imagegate.image.base.recipes import load_recipe
from imagegate.image.variant import base_text
from imagegate.kernels.plan import load_plans
from imagegate.workflows.results import Result

_SHARED = (POLICY_FILE, "pins/keys", "requirements-imagegate.txt", "pyproject.toml", "noxfile.py")


@dataclass(frozen=True)
class VariantSummary:
    """What a CI system needs to know of one variant."""

    name: str
    description: str
    base: str
    pinned: bool
    stand_in: bool
    gpu: bool
    stages: tuple[str, ...]
    # None if no commit was named to compare with.
    changed: list[str] | None


class VariantList(Result):
    """The variants, and a job for each pinned one in the form of GitHub's `strategy.matrix`."""

    variants: list[VariantSummary]
    matrix: dict[str, list[dict[str, object]]]


def list_variants(changed_since: str) -> VariantList:
    """Returns every variant, or only those with an input that differs from the commit `changed_since`."""
    repository = Repository.find()
    changed = git.changed_files(repository.root, changed_since) if changed_since else None
    summaries = [_summary(repository, name, changed) for name in repository.variant_names()]
    found = [each for each in summaries if each.changed != []]
    return VariantList(found, {"include": [{"variant": v.name, "gpu": v.gpu} for v in found if v.pinned]})


def _summary(repository: Repository, name: str, changed: list[str] | None) -> VariantSummary:
    config, pins = repository.variant(name), repository.pins_if_any(name)
    description, base = " ".join(config.description.split()), base_text(config.base)
    stand_in, gpu = bool(pins and pins.base.stand_in), any(stage.needs for stage in config.stages)
    causes = None if changed is None else affecting(repository, name, changed)
    return VariantSummary(name, description, base, bool(pins), stand_in, gpu, config.stage_names, causes)


def affecting(repository: Repository, name: str, changed: list[str]) -> list[str]:
    """Returns those of the changed files that could alter the variant's image, its stages or its release."""
    inputs = {posixpath.normpath(path) for path in _inputs(repository, name)}
    others = {f"images/{other}" for other in (*repository.variant_names(), "recipes")}

    def affects(path: str) -> bool:
        lineage = {path, *map(str, Path(path).parents)}
        # Any template may include what lies in images/ and belongs to no variant.
        return bool(lineage & inputs) or ("images" in lineage and not lineage & others)

    return list(filter(affects, changed))


def _inputs(repository: Repository, name: str) -> Iterator[str]:
    config, pins = repository.variant(name), repository.pins_if_any(name)
    yield from (*_SHARED, f"pins/{name}.yaml", *config.context)
    yield from (f"images/{member}" for member in repository.lineage(name))
    yield from (f"overlays/{overlay}" for overlay in config.overlays)
    yield from (*config.source_paths, f"caches/{name}")
    yield from filter(None, [config.kit, config.requirements, config.context and ".dockerignore"])
    if config.template:
        yield from (config.template, f"images/{config.template}")
    for stage in config.stages:
        yield from stage.repository_files()
        yield from (word for word in stage.host_command if os.path.isfile(repository.root / word))
    stand_in = bool(pins and pins.base.stand_in)
    homes = [config.stand_in if stand_in else config.base]
    for plan in load_plans(repository, config, stand_in):
        yield from (f"kernels/{path}" for path in (plan.name, *plan.sources.files, *plan.sources.python))
        yield from ("kernels/settings.yaml", "kernels/toolchains")
        homes.append(plan.toolchain.runs_in)
    for home in homes:
        if isinstance(home, RecipeBase):
            yield from load_recipe(repository, home.recipe).folders
    # Where imagegate's own source lies in the repository, it is an input like any other.
    if (package := Path(imagegate.__file__).resolve().parent).is_relative_to(repository.root):
        yield package.relative_to(repository.root).as_posix()
