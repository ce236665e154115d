"""Bases that are built from a recipe, and kept in the engine under its hash."""

from dataclasses import dataclass
from pathlib import Path

from imagegate.config.reading import yaml_file
from imagegate.config.reading.requirements import read_requirements
from imagegate.config.reading.text import shown
from imagegate.config.recipe import Recipe
from imagegate.config.repository import Repository
from imagegate.engine import builder
from imagegate.engine.client import Engine, Image
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint, sha256
from imagegate.host import storage, wheels
from imagegate.image.base import debian
from imagegate.image.base.recipe_files import recipe_files
from imagegate.image.build.context import File, write_files
from imagegate.image.build.context_files import is_executable
from imagegate.image.build.dockerfile import instructions
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.names import local_name
from imagegate.reference import Reference

INSTALLER = wheels.Requirement(
    "installer", "1.1.0", ("f55f5728ff61d3dd54dbc5a397cf3f7307cb64b180c20b72afbebf01c9e2c8a0",)
)
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True)
class RecipeSource:
    """A recipe with everything that it depends on."""

    name: str
    folder: Path
    recipe: Recipe
    parent: "RecipeSource | None"
    setup_base: "RecipeSource | None"
    requirements: list[wheels.Requirement]
    setup_wheels: list[wheels.Requirement]
    setup_files: dict[str, File]

    @property
    def hash(self) -> str:
        """Returns a hash of what the recipe means. Comments, line ends and package indexes do not count."""
        script = self.recipe.setup and self.recipe.setup.script
        # Python runs the script, so its own mode makes no difference.
        files = {name: _file_hash(file, with_mode=name != script) for name, file in self.setup_files.items()}
        needs = [source and source.hash for source in (self.parent, self.setup_base)]
        return fingerprint(self.recipe, needs, _pinned(self.requirements), _pinned(self.setup_wheels), files)

    @property
    def reference(self) -> Reference:
        return local_name(f"base/{self.name.lower()}", self.hash)


def _file_hash(file: File, with_mode: bool) -> str:
    assert isinstance(file.content, bytes)
    return sha256(file.content.replace(b"\r\n", b"\n")) + " executable" * (
        with_mode and is_executable(file.mode)
    )


def _pinned(requirements: list[wheels.Requirement]) -> list[dict[str, object]]:
    return [
        {
            "name": r.name,
            "version": r.version,
            "hashes": r.hashes,
            **({"marker": r.marker} if r.marker else {}),
        }
        for r in requirements
    ]


def load_recipe(repository: Repository, name: str, needed_by: tuple[str, ...] = ()) -> RecipeSource:
    path = repository.definition("images/recipes", name, "recipe.yaml")
    if name in needed_by:
        raise BadInput(f"{shown(path)}: the recipe depends on itself", remedy="Break the circle of `from`s.")
    recipe, folder = yaml_file.load(path, Recipe), path.parent

    def other(recipe_name: str | None) -> RecipeSource | None:
        return load_recipe(repository, recipe_name, (*needed_by, name)) if recipe_name else None

    def pinned(file_name: str | None) -> list[wheels.Requirement]:
        return read_requirements(folder / file_name) if file_name else []

    setup_files = {}
    if setup := recipe.setup:
        repository.file(f"images/recipes/{name}/{setup.script}", shown(path))
        setup_files = recipe_files(folder, {path.name, recipe.requirements, setup.wheels})
    return RecipeSource(
        name,
        folder,
        recipe,
        other(recipe.parent),
        other(setup.runs_in if setup else None),
        pinned(recipe.requirements),
        pinned(setup.wheels if setup else None),
        setup_files,
    )


def build_recipe(engine: Engine, source: RecipeSource) -> Image:
    if image := engine.inspect(str(source.reference)):
        return image
    with storage.lock(storage.cache_dir() / "locks" / source.hash, f"building the base {source.name}"):
        return engine.inspect(str(source.reference)) or _build(engine, source)


def _build(engine: Engine, source: RecipeSource) -> Image:
    recipe = source.recipe
    if source.parent:
        start_name, start = source.parent.reference, build_recipe(engine, source.parent)
    else:
        assert recipe.debian
        start_name = local_name("base/debian-root", fingerprint(recipe.debian))
        start = engine.inspect(str(start_name)) or debian.make_root(engine, recipe.debian, start_name)
    if not (source.requirements or recipe.setup or recipe.env):
        engine.tag(start, source.reference)
        return start
    with storage.scratch_directory() as context:
        steps = [f"FROM {start_name} AS packages"]
        if source.requirements:
            steps.append(_install_step(context, source, _platform(engine, start)))
        steps += instructions.env(recipe.env)
        if recipe.setup:
            setup_base = build_recipe(engine, source.setup_base) if source.setup_base else start
            steps += [
                f"FROM {source.setup_base.reference if source.setup_base else 'packages'} AS setup",
                *_setup_steps(context, source, recipe.setup.script, _platform(engine, setup_base)),
                "FROM packages",
                "COPY --from=setup /out/ /",
            ]
        (context / "Dockerfile").write_text("\n".join(steps) + "\n")
        return builder.build(engine, context, lambda _: source.reference, f"Building the base {source.name}")


def _install_step(context: Path, source: RecipeSource, platform: wheels.Platform) -> str:
    # A folder named by the hash: BuildKit takes a file of the same name, size and time for unchanged.
    folder = context / f"wheels-{source.hash[:16]}"
    _place(wheels.fetch(source.requirements, platform, source.recipe.fallback_index), folder)
    _place(wheels.fetch([INSTALLER], platform), folder / "tools")
    script = Path(__file__).parent / "install_wheels.py"
    (folder / script.name).write_bytes(script.read_bytes())
    argv = ["python3", "-B", f"/wheels/{script.name}", "/wheels", *source.recipe.omit]
    return instructions.exec_form(f"RUN --mount=type=bind,source={folder.name},target=/wheels", argv)


def _setup_steps(context: Path, source: RecipeSource, script: str, platform: wheels.Platform) -> list[str]:
    folder = context / f"recipe-{source.hash[:16]}"
    _place(wheels.fetch(source.setup_wheels, platform, source.recipe.fallback_index), folder / "wheels")
    write_files(source.setup_files, folder)
    run = instructions.exec_form("RUN", ["python3", "-B", "-u", f"/recipe/{script}"])
    return [f"COPY {folder.name}/ /recipe/", "WORKDIR /out", "WORKDIR /recipe", run]


def _place(files: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        storage.link_or_copy(file, folder / file.name)


def _platform(engine: Engine, image: Image) -> wheels.Platform:
    survey = Surveyor(engine, image, "python3", {}).survey()
    return wheels.Platform(survey.python, MACHINES[image.architecture], int(survey.glibc.split(".")[1]))
