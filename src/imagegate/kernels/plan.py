"""What the repository says of a variant's kernels. Reading it takes no compiler and no engine."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec

from imagegate.config.kernel import DEFAULT_TOOLCHAIN, Kernel
from imagegate.config.kernel_pins import KernelPin, ModulePin
from imagegate.config.reading import yaml_file
from imagegate.config.recipe import Recipe
from imagegate.config.repository import Repository
from imagegate.config.toolchain import Toolchain
from imagegate.config.variant import RecipeBase, VariantConfig
from imagegate.errors import BadInput, suggest
from imagegate.hashing import fingerprint, sha256
from imagegate.kernels.sources import Sources, gather

_BUILT_IN = Path(__file__).with_name("toolchains")
# For an extension with no .cu file: the g++ that suits the image. No file of toolchains can have this name.
IMAGE_CXX = "g++"
_IMAGE_CXX_TOOLCHAIN = Toolchain(family="gcc", compiler="g++", version="Free Software", runs_in="base")


@dataclass(frozen=True)
class KernelPlan:
    """All that it takes to compile one kernel: its settings, sources and toolchain."""

    name: str
    kernel: Kernel
    sources: Sources
    toolchain_name: str
    toolchain: Toolchain
    # Of the recipe that the compiler runs in, if it runs in one.
    recipe_hash: str = ""

    @property
    def package_path(self) -> str:
        """Returns the folder of its Python package, below site-packages."""
        return (self.kernel.package or self.name).replace(".", "/")

    @property
    def library_name(self) -> str:
        """Returns the file name of its shared library."""
        return f"lib{self.name}.so"

    @property
    def library_path(self) -> str:
        """Returns the path of its shared library, below site-packages."""
        if not self.kernel.binding:
            return f"{self.package_path}/{self.library_name}"
        # Python takes an extension module for a package's `__init__`, so `import NAME` needs no Python file.
        return f"{self.package_path}/{self.extension if self._has_init else '__init__'}.so"

    @property
    def extension(self) -> str:
        """Returns the last part of a torch extension's module name, which is its TORCH_EXTENSION_NAME."""
        return self.kernel.extension if self._has_init else PurePosixPath(self.package_path).name

    @property
    def _has_init(self) -> bool:
        return any(PurePosixPath(path).name == "__init__.py" for path in self.sources.python)

    @property
    def architectures(self) -> tuple[str, ...]:
        """Returns the architectures to compile for: the toolchain's, or else the kernel's own."""
        return (self.toolchain.architectures or self.kernel.architectures) if self.kernel.modules else ()

    @property
    def flags(self) -> tuple[str, ...]:
        """Returns the kernel's own compiler flags, with its include folders."""
        own = (*self.kernel.flags, *self.kernel.flags_for.get(self.toolchain.family, ()))
        return (*own, *self.sources.include_flags)

    def shipped_text(self, headers: Mapping[str, str] = {}) -> dict[str, bytes]:
        """Returns all that goes into the image but the library, by import path. `headers` are the pin's."""
        recipe = {
            "library": self.library_name,
            "sources": self.sources.compiled,
            "flags": [*self.kernel.flags, *self.sources.include_flags],
            "flags_for": self.kernel.flags_for,
        }
        files = {
            **{PurePosixPath(path).name: data for path, data in self.sources.python.items()},
            **{f"src/{path}": data for path, data in self.sources.files.items()},
            "src/build.json": msgspec.json.format(msgspec.json.encode(recipe, order="sorted")) + b"\n",
        }
        if headers:
            # A header that changes only host code leaves the PTX as it was, so this tells the old library.
            listed = (f"{digest}  {path}\n" for path, digest in sorted(headers.items()))
            files["src/headers.sha256"] = os.fsencode("".join(listed))
        return {f"{self.package_path}/{path}": data for path, data in files.items()}

    def pin(
        self, cxx11_abi: bool | None, modules: tuple[ModulePin, ...] = (), torch: str | None = None
    ) -> KernelPin:
        """Returns the kernel's pin. With no modules, it describes the inputs alone."""
        kernel, meaning = self.kernel, msgspec.structs.replace(self.toolchain, description="", stand_in=None)
        return KernelPin(
            name=self.name,
            library=self.library_path,
            toolchain=self.toolchain_name,
            compiler=fingerprint(meaning, self.recipe_hash),
            flags=fingerprint(self.sources.compiled, self.architectures, self.flags, kernel.flags_for),
            cxx11_abi=cxx11_abi,
            torch=torch,
            sources={path: sha256(data) for path, data in self.sources.files.items()},
            python={path: sha256(data) for path, data in self.sources.python.items()},
            modules=modules,
        )


def load_plans(repository: Repository, config: VariantConfig, stand_in: bool) -> tuple[KernelPlan, ...]:
    """Returns a plan for each kernel of the variant. With `stand_in`, a toolchain's stand-in is taken."""
    plans = []
    for name in config.kernels:
        kernel = yaml_file.load(repository.definition("kernels", name, "kernel.yaml"), Kernel)
        toolchain_name, toolchain = _toolchain_for(repository, config, kernel)
        if stand_in and toolchain.stand_in:
            toolchain_name, toolchain = toolchain.stand_in, load_toolchain(repository, toolchain.stand_in)
        where = toolchain.runs_in
        builder = recipe_hash(repository, where.recipe) if isinstance(where, RecipeBase) else ""
        sources = gather(repository, name, kernel)
        plans.append(KernelPlan(name, kernel, sources, toolchain_name, toolchain, builder))
        if kernel.binding and not (kernel.package or name.isidentifier()):
            raise BadInput(
                f"kernels/{name}/kernel.yaml: Python cannot import an extension named {name}",
                remedy="Set `package` to a name of letters, digits and '_'.",
            )
    _refuse_shared_names(plans)
    return tuple(plans)


def _toolchain_for(repository: Repository, config: VariantConfig, kernel: Kernel) -> tuple[str, Toolchain]:
    """The variant's toolchain and the default one are for GPU code."""
    if not kernel.modules and kernel.toolchain == DEFAULT_TOOLCHAIN:
        return IMAGE_CXX, _IMAGE_CXX_TOOLCHAIN
    name = (config.toolchain if kernel.modules else None) or kernel.toolchain
    return name, load_toolchain(repository, name)


def load_toolchain(repository: Repository, name: str) -> Toolchain:
    """Returns `kernels/toolchains/NAME.yaml`, or else the built-in toolchain of that name. Raises BadInput."""
    folders = (_BUILT_IN, repository.root / "kernels" / "toolchains")
    known = {file.stem: file for folder in folders for file in folder.glob("*.yaml")}
    if (path := known.get(name)) is None:
        raise BadInput(
            f"kernels/toolchains/{name}.yaml does not exist",
            remedy=f"Create it, or name another `toolchain`. {suggest(name, known)}",
        )
    return yaml_file.load(path, Toolchain)


def definition_hash(repository: Repository, config: VariantConfig, stand_in: bool) -> str:
    """Returns a hash of everything in the repository that the `ptx` stage judges by, pinned or not."""
    plans = load_plans(repository, config, stand_in)
    return fingerprint([(plan.pin(None), plan.kernel.tokens) for plan in plans])


def recipe_hash(repository: Repository, name: str) -> str:
    """Returns a hash of the files of a recipe, and of those that it builds on."""
    files, waiting = {}, [name]
    while waiting:
        path = repository.definition("images/recipes", waiting.pop(), "recipe.yaml")
        if f"{path.parent.name}/{path.name}" in files:
            continue
        for file in filter(Path.is_file, path.parent.rglob("[!.]*")):
            if "__pycache__" not in file.parts:
                relative = file.relative_to(path.parent.parent).as_posix()
                files[relative] = sha256(file.read_bytes().replace(b"\r\n", b"\n"))
        recipe = yaml_file.load(path, Recipe)
        waiting += filter(None, [recipe.parent, recipe.setup.runs_in if recipe.setup else None])
    return fingerprint(files)


def _refuse_shared_names(plans: list[KernelPlan]) -> None:
    names = {
        "package": [plan.package_path for plan in plans],
        # As the C header spells them.
        "module": [module.lower().replace("-", "_") for plan in plans for module in plan.kernel.modules],
    }
    for kind, listed in names.items():
        if repeated := [name for name, count in Counter(listed).items() if count > 1]:
            raise BadInput(
                f"two kernels of this variant have a {kind} named {repeated[0]}",
                remedy=f"Rename one {kind}, in its kernel.yaml.",
            )
