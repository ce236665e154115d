"""Bases that are built from a recipe, and kept in the engine under its hash."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from imagegate.config.reading import yaml_file
from imagegate.config.reading.requirements import read_requirements
from imagegate.config.reading.text import shown
from imagegate.config.recipe import Debian, Recipe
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
from imagegate.image.build.wheels import install as wheel_install
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.names import recipe_name
from imagegate.reference import Reference

_INSTALL_SCRIPT = Path(__file__).parent / "install_wheels.py"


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
    # Set where a variant's platform asks for another than the recipe's own.
    architecture: str = ""

    def for_architecture(self, wanted: str) -> "RecipeSource":
        """Returns the same recipe, to be built for this processor. With none given, it is for its own."""
        parent, setup_base = (
            each and each.for_architecture(wanted) for each in (self.parent, self.setup_base)
        )
        is_own = (
            wanted in ("", self.recipe.debian.architecture)
            if self.recipe.debian
            else not (parent and parent.architecture)
        )
        return replace(self, parent=parent, setup_base=setup_base, architecture="" if is_own else wanted)

    @property
    def hash(self) -> str:
        """Returns a hash of what the recipe means. Comments, line ends and package indexes do not count."""
        script = self.recipe.setup and self.recipe.setup.script
        # Python runs the script, so its own mode makes no difference.
        files = {name: _file_hash(file, with_mode=name != script) for name, file in self.setup_files.items()}
        needs = [source and source.hash for source in (self.parent, self.setup_base)]
        pinned = ([*map(_pinned, listed)] for listed in (self.requirements, self.setup_wheels))
        return fingerprint(self.recipe, needs, *pinned, files)

    @property
    def folders(self) -> list[str]:
        """Returns the repository's folders of this recipe and of those that it needs."""
        needed = filter(None, [self.parent, self.setup_base])
        return [f"images/recipes/{self.name}", *(folder for source in needed for folder in source.folders)]

    @property
    def reference(self) -> Reference:
        """Returns the name that the recipe's image has in the engine."""
        return recipe_name("/".join(filter(None, [self.architecture, self.name])), self.hash)


def _file_hash(file: File, with_mode: bool) -> str:
    assert isinstance(file.content, bytes)
    mode = " executable" if with_mode and is_executable(file.mode) else ""
    return sha256(file.content.replace(b"\r\n", b"\n")) + mode


def _pinned(requirement: wheels.Requirement) -> dict[str, object]:
    marker = {"marker": requirement.marker} if requirement.marker else {}
    return {"name": requirement.name, "version": requirement.version, "hashes": requirement.hashes, **marker}


def load_recipe(repository: Repository, name: str, needed_by: tuple[str, ...] = ()) -> RecipeSource:
    """Returns the recipe with its files and the recipes that it builds on. Raises BadInput for a circle."""
    path = repository.definition("images/recipes", name, "recipe.yaml")
    if name in needed_by:
        raise BadInput(f"{shown(path)}: the recipe depends on itself", remedy="Break the circle of `from`s.")
    recipe, folder = yaml_file.load(path, Recipe), path.parent

    def other(named: str | None) -> RecipeSource | None:
        return load_recipe(repository, named, (*needed_by, name)) if named else None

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


def build_recipe(engine: Engine, source: RecipeSource, later: Sequence[RecipeSource] = ()) -> Image:
    """Returns the recipe's image, which it builds unless the engine has it. `later` will be built on it next."""
    if image := engine.inspect(str(source.reference)):
        return image
    with storage.lock(storage.cache_dir() / "locks" / source.hash, f"building the base {source.name}"):
        return engine.inspect(str(source.reference)) or _build(engine, source, later)


def _make_root(engine: Engine, system: Debian, name: Reference, recipes: Sequence[RecipeSource]) -> Image:
    """Debian installs on one core, so the wheels that will go on top are downloaded meanwhile."""
    with ThreadPoolExecutor(1) as downloads:
        if platform := debian.likely_platform(system):
            # Whatever fails here is tried again, and reported, by the recipe that needs it.
            downloads.submit(wheels.fetch, [wheel_install.INSTALLER], platform)
            for each in recipes:
                downloads.submit(wheels.fetch, each.requirements, platform, each.recipe.fallback_index)
        try:
            return debian.make_root(engine, system, name)
        except BaseException:
            downloads.shutdown(wait=False, cancel_futures=True)
            raise


def _build(engine: Engine, source: RecipeSource, later: Sequence[RecipeSource]) -> Image:
    recipe, to_build = source.recipe, [source, *later]
    if source.parent:
        start_name, start = source.parent.reference, build_recipe(engine, source.parent, to_build)
    else:
        assert recipe.debian
        system = structs.replace(
            recipe.debian, architecture=source.architecture or recipe.debian.architecture
        )
        start_name = recipe_name("debian-root", fingerprint(system))
        start = engine.inspect(str(start_name)) or _make_root(engine, system, start_name, to_build)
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
        title, options = f"Building the base {source.name}", builder.Options(architecture=start.architecture)
        return builder.build(engine, context, lambda _: source.reference, title, options)


def _install_step(context: Path, source: RecipeSource, platform: wheels.Platform) -> str:
    # A folder named by the hash: BuildKit takes a file of the same name, size and time for unchanged.
    folder = f"wheels-{source.hash[:16]}"
    wanted = wheels.fetch(source.requirements, platform, source.recipe.fallback_index)
    _link(wheel_install.install_files(_INSTALL_SCRIPT, wanted, platform), context / folder)
    return wheel_install.install_step("python3", _INSTALL_SCRIPT, folder, "/wheels", *source.recipe.omit)


def _setup_steps(context: Path, source: RecipeSource, script: str, platform: wheels.Platform) -> list[str]:
    folder = context / f"recipe-{source.hash[:16]}"
    wanted = wheels.fetch(source.setup_wheels, platform, source.recipe.fallback_index)
    (folder / "wheels").mkdir(parents=True)
    _link({wheel.name: wheel for wheel in wanted}, folder / "wheels")
    write_files(source.setup_files, folder)
    run = instructions.exec_form("RUN", ["python3", "-B", "-u", f"/recipe/{script}"])
    return [f"COPY {folder.name}/ /recipe/", "WORKDIR /out", "WORKDIR /recipe", run]


def _link(files: dict[str, Path], folder: Path) -> None:
    """Linked, not copied: a base's wheels run to gigabytes."""
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        storage.link_or_copy(file, folder / name)


def _platform(engine: Engine, image: Image) -> wheels.Platform:
    return wheel_install.platform_of(Surveyor.of(engine, image, "python3", {}))
