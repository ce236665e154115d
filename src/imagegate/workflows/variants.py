"""Which files of the repository each variant is made from."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

import imagegate
from imagegate.config.repository import POLICY_FILE, Repository
from imagegate.config.variant import RecipeBase
from imagegate.image.base.recipes import RecipeSource, load_recipe
from imagegate.kernels.plan import load_plans

_SHARED = (POLICY_FILE, "pins/keys", "requirements-imagegate.txt", "pyproject.toml", "noxfile.py")


def affecting(repository: Repository, name: str, changed: list[str]) -> list[str]:
    """Those of the changed files that could alter the variant's image, its stages or its release."""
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
            yield from _recipe_folders(load_recipe(repository, home.recipe))
    # Where imagegate's own source lies in the repository, it is an input like any other.
    if (package := Path(imagegate.__file__).resolve().parent).is_relative_to(repository.root):
        yield package.relative_to(repository.root).as_posix()


def _recipe_folders(source: RecipeSource | None) -> Iterator[str]:
    if source:
        yield f"images/recipes/{source.name}"
        yield from (*_recipe_folders(source.parent), *_recipe_folders(source.setup_base))
