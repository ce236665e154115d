"""Settings that the checks of native code share."""

from collections.abc import Iterable
from typing import Annotated, TypeVar

from msgspec import Meta, structs

from imagegate.config.schema import Settings, VariableName, doc, shaped
from imagegate.config.stages import BaseStage

L = TypeVar("L", bound="LibraryStage")
ModuleName = Annotated[str, shaped(r"^\w+(\.\w+)*$", "a module's dotted name, such as package.module")]
Text = Annotated[str, Meta(min_length=1)]
_Operators = Annotated[
    tuple[Annotated[str, shaped(r"^\w+::\w+$", "an operator as NAMESPACE::NAME")], ...],
    doc("torch operators that loading it must register, as `NAMESPACE::NAME`."),
]
TorchFirst = Annotated[bool, doc("The server imports torch, if the image has it, before any of these.")]


class NativeModule(Settings, frozen=True, kw_only=True):
    """An extension module. One list of these serves the checks `libraries`, `modules` and `flags`."""

    name: Annotated[ModuleName, doc("Its dotted name.")]
    flag: Annotated[VariableName | None, doc("The variable that switches its use on and off.")] = None
    default: Annotated[bool, doc("Whether the flag is on when the variable is not set.")] = True
    functions: Annotated[tuple[str, ...], doc("Functions that it must have.")] = ()
    operators: _Operators = ()
    smoke: Annotated[
        str | None,
        doc("An expression that must neither raise nor be false, over its functions, `torch` and `device`."),
    ] = None

    def __str__(self) -> str:
        return f"{self.name} (flag {self.flag})" if self.flag else self.name

    def declared(self, smoke: bool) -> dict[str, object]:
        """Returns the module as `probes.loading` takes it, with or without its smoke call."""
        return {**structs.asdict(self), "title": str(self), "smoke": self.smoke if smoke else None}


class NativeLibrary(Settings, frozen=True, kw_only=True):
    """A shared library that is no Python module."""

    path: Annotated[Text, doc("Absolute, or from the folder that its package is in: `vllm/_ops.so`.")]
    optional: Annotated[bool, doc("Report its problems, and do not fail on them.")] = False
    operators: _Operators = ()


class ModuleStage(BaseStage, frozen=True, kw_only=True):
    """A stage that names extension modules."""

    modules: Annotated[tuple[ModuleName | NativeModule, ...], doc("Extension modules.")] = ()
    torch_first: TorchFirst = True

    @property
    def native_modules(self) -> tuple[NativeModule, ...]:
        """Returns `modules`, each in its long form."""
        return tuple(NativeModule(name=each) if isinstance(each, str) else each for each in self.modules)


class LibraryStage(ModuleStage, frozen=True, kw_only=True):
    """A stage that names extension modules and other shared libraries."""

    libraries: Annotated[tuple[Text | NativeLibrary, ...], doc("Other shared libraries.")] = ()
    modules_from: Annotated[
        Annotated[str, shaped(r"^[^/]", "a path as Python imports it, such as vllm/SHA256SUMS")] | None,
        doc(
            "A SHA256SUMS in the image. Each `NAME.so` in it is one more module, and each `libNAME.so` a library."
        ),
    ] = None

    def with_modules(self: L, names: Iterable[str]) -> L:
        """Returns the stage with these among its `modules`. One that it declares keeps its declaration."""
        declared = {module.name for module in self.native_modules}
        more = tuple(name for name in names if name not in declared)
        return structs.replace(self, modules=(*self.modules, *more))

    @property
    def native_libraries(self) -> tuple[NativeLibrary, ...]:
        """Returns `libraries`, each in its long form."""
        return tuple(NativeLibrary(path=each) if isinstance(each, str) else each for each in self.libraries)
