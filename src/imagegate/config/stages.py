"""What every stage can say, and how the settings of each kind of check are found."""

import importlib
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from msgspec import Meta

from imagegate.config.schema import AbsolutePath, Name, Settings, VariableName, doc, shaped

# The package that lists the kinds of check. It is a higher layer, so it is found by name, as a plug-in is.
CHECKS = "imagegate.verify.checks"
# A driver's interface is C, and such names do not start as mangled ones do.
C_SYMBOLS = "[!_]*"
# These must match the host's kernel module. The last is what auditwheel calls a copy that it bundles.
DRIVERS = ("libcuda.so*", "libnvidia-ml.so*", "libcuda-*.so*")

S = TypeVar("S", bound="BaseStage")
Memory = Annotated[str, shaped(r"^[0-9]+[kKmMgG]?$", "a size such as 512m or 16g")]


class Mount(Settings, frozen=True, kw_only=True):
    """A read-only mount, such as model weights."""

    source: Annotated[
        str,
        doc(
            "A path where the stage runs, a folder of the repository, or an existing volume or volume claim."
        ),
    ]
    target: Annotated[AbsolutePath, doc("Where it appears in the container.")]


class BaseStage(Settings, frozen=True, kw_only=True, tag_field="check"):
    """The keys of every stage. A kind of check subclasses it, and overrides the answers that differ for it."""

    # Raise this when a built-in check starts to judge differently: it voids that check's evidence alone.
    version: ClassVar[int] = 1
    # Whether it measures speed, so that no other stage may run meanwhile.
    runs_alone: ClassVar[bool] = False

    name: Annotated[Name, doc("What channels and `--stage` call it.")]
    timeout: Annotated[float, Meta(gt=0, le=86400), doc("Seconds after which the stage fails.")] = 900
    needs: Annotated[Literal["gpu"] | None, doc("With `gpu`, the stage is `not-run` without one.")] = None
    with_overlay: Annotated[
        Name | None, doc("The stage exists only while this overlay is on, and has files to edit.")
    ] = None
    stand_in_only: Annotated[bool, doc("The stage exists only while the stand-in is the pinned base.")] = (
        False
    )
    gpus: Annotated[int, Meta(ge=1), doc("How many GPUs a stage with `needs: gpu` gets.")] = 1
    env: Annotated[dict[VariableName, str], doc("Variables added to the image's own.")] = {}
    user: Annotated[str | None, doc("`UID[:GID]` to run as, in place of the image's user.")] = None
    read_only: Annotated[bool, doc("Run with a read-only root, and an empty `/tmp` that is writable.")] = (
        False
    )
    mounts: Annotated[tuple[Mount, ...], doc("Read-only mounts.")] = ()
    shm_size: Annotated[Memory | None, doc("The size of `/dev/shm`.")] = None
    memory: Annotated[Memory | None, doc("Memory past which the stage is killed, and fails.")] = None
    runs_on: Annotated[str | None, doc("An engine or a Kubernetes namespace, in place of the variant's.")] = (
        None
    )

    @property
    def check(self) -> str:
        """Returns the kind of check, which is also the name of its folder."""
        return str(self.__struct_config__.tag)

    def repository_files(self) -> tuple[str, ...]:
        """Returns the files of the release repository whose bytes are part of this stage's definition."""
        return ()

    @property
    def host_command(self) -> tuple[str, ...]:
        """Returns the argv that the stage runs on the host, or nothing if it runs in the image."""
        return ()

    @property
    def compares_with_base(self) -> bool:
        """Returns whether the stage also runs on the image without overlays, and needs the same outputs."""
        return False

    @property
    def runs_beside(self) -> str | None:
        """Returns the channel whose release the check itself runs too, or `base` for the image without overlays."""
        return None

    @property
    def accepted_paths(self) -> tuple[str, ...]:
        """Returns the paths of the image that may hold a credential or an unpatched copy."""
        return ()

    @property
    def driver_patterns(self) -> tuple[str, ...]:
        """Returns shell patterns for the libraries that must come from the host's driver."""
        return DRIVERS

    def with_modules(self: S, names: Iterable[str]) -> S:
        """Returns the stage as it runs on an image that has these extension modules, which some kinds judge unasked."""
        return self

    def judges_library(self, path: str, real_paths: Sequence[str]) -> bool:
        """Returns whether the stage fails if the library with this import path, at these places, cannot load."""
        return False


def stage_classes() -> tuple[type[BaseStage], ...]:
    """Returns the settings class of each listed kind of check. Only each kind's `settings` module is imported."""
    kinds = importlib.import_module(CHECKS).KINDS
    return tuple(kind_class(kind, "settings", "Stage") for kind in kinds)


def kind_class(kind: str, module: str, suffix: str) -> Any:
    """Returns a class from the kind's folder: for `files`, `settings` and `Stage`, that is `FilesStage`."""
    return getattr(
        importlib.import_module(f"{CHECKS}.{kind}.{module}"), kind.title().replace("_", "") + suffix
    )
