"""`images/<variant>/image.yaml`."""

import posixpath
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Union

from msgspec import Meta

from imagegate.config.cluster import ClusterSettings, cluster_address
from imagegate.config.schema import Format, Name, Settings, VariableName, doc, shaped
from imagegate.config.stages import BaseStage, stage_classes
from imagegate.reference import Reference

if TYPE_CHECKING:
    Stage = BaseStage
else:
    # The reader, the JSON Schemas and the reference all learn the kinds from this union.
    Stage = Union[stage_classes()]  # noqa: UP007


class RecipeBase(Settings, frozen=True, kw_only=True):
    """A base that is built here."""

    recipe: Annotated[Name, doc("A folder of `images/recipes/`.")]


class SourceWheel(Settings, frozen=True, kw_only=True):
    """A Python project that is built into a wheel, with no network. It has `path`, or `git` and `commit`."""

    path: Annotated[str | None, doc("A folder of the repository. What git ignores is left out.")] = None
    git: Annotated[
        Annotated[str, shaped(r"^[^-]", "a git repository's URL")] | None,
        doc("A repository that `git clone` can read on the host."),
    ] = None
    commit: Annotated[
        Annotated[str, shaped(r"^[0-9a-f]{40}$", "a commit's 40 hex digits, since a tag can move")] | None,
        doc("The commit of `git`, which is fetched with its submodules."),
    ] = None
    subdirectory: Annotated[str, doc("The project's folder within the source.")] = ""
    build_requirements: Annotated[
        str | None, doc("A requirements file with hashes, for what the build needs besides setuptools.")
    ] = None
    runs_in: Annotated[
        str | RecipeBase | None,
        doc("`base` (the variant's image), a builder image with its digest, or a recipe."),
    ] = None
    env: Annotated[dict[VariableName, str], doc("Variables set for the build.")] = {}
    config_settings: Annotated[dict[str, str], doc("Settings for the project's build backend.")] = {}

    def __post_init__(self) -> None:
        if bool(self.path) == bool(self.git) or bool(self.git) != bool(self.commit):
            raise ValueError(
                "a source is a folder or a commit\nGive `path`, or else both `git` and `commit`."
            )
        if (
            isinstance(self.runs_in, str)
            and self.runs_in != "base"
            and not Reference.parse(self.runs_in).digest
        ):
            raise ValueError(
                f"the builder image {self.runs_in} is not pinned\nAdd its digest (NAME@sha256:...), or write `base`."
            )


class SearchPath(Settings, frozen=True, kw_only=True):
    """Folders added to a colon-separated variable of the base, such as `PATH`."""

    prepend: Annotated[tuple[str, ...], doc("Folders that go first.")] = ()
    append: Annotated[tuple[str, ...], doc("Folders that go last.")] = ()

    def around(self, value: str) -> str:
        """Returns the variable's value with these folders first and last, and nowhere else."""
        added = {*self.prepend, *self.append}
        kept = [folder for folder in value.split(":") if folder and folder not in added]
        return ":".join([*self.prepend, *kept, *self.append])


class Device(Settings, frozen=True, kw_only=True):
    """How a stage with `needs: gpu` gets one. The first way that the engine offers is taken."""

    runtime: Annotated[str | None, doc("A container runtime, such as `nvidia` or `iluvatar`.")] = None
    visible_variable: Annotated[str | None, doc("The variable by which that runtime picks devices.")] = None
    cdi: Annotated[str | None, doc("A CDI kind, such as `nvidia.com/gpu`.")] = None
    files: Annotated[tuple[str, ...], doc("Device files; `{index}` stands for each GPU's number.")] = ()
    driver_folders: Annotated[tuple[str, ...], doc("Host folders mounted read-only with those files.")] = ()
    driver_env: Annotated[dict[VariableName, SearchPath], doc("Search paths that those folders need.")] = {}
    resource: Annotated[str | None, doc("What a Kubernetes pod asks for, such as `nvidia.com/gpu`.")] = None
    count_with: Annotated[str, doc("`module:function` that counts the GPUs in the container.")] = (
        "torch:cuda.device_count"
    )


class Builder(Settings, frozen=True, kw_only=True):
    """A buildx builder."""

    name: Annotated[str, doc("As `docker buildx ls` lists it.")]
    cache: Annotated[str | None, doc("A registry reference that holds the build cache.")] = None


PlatformName = Annotated[str, shaped(r"^linux/[a-z0-9_]+$", "a platform such as linux/amd64")]


class PlatformHost(Settings, frozen=True, kw_only=True):
    """A platform, with the machine that runs it natively."""

    platform: Annotated[PlatformName, doc("Such as `linux/arm64`.")]
    runs_on: Annotated[str, doc("In place of the variant's `runs_on`, for this platform.")]


class VariantConfig(Settings, frozen=True, kw_only=True):
    """One image: its base, what goes into it, and the stages that judge it."""

    format: Format = 1
    description: Annotated[str, doc("One line, shown by `variants` and in the image's labels.")] = ""
    extends: Annotated[
        Name | None, doc("A variant to inherit from. Mappings merge, stages by name; other keys replace.")
    ] = None
    base: Annotated[str | RecipeBase, doc("A registry reference, a local image, or a recipe.")]
    stand_in: Annotated[RecipeBase | None, doc("A base to rehearse on: `pin --stand-in`.")] = None
    kit: Annotated[
        str | None, doc("A folder of the site's own files, laid out as Python imports them, added first.")
    ] = None
    kit_required: Annotated[bool, doc("Refuse any base but the stand-in until `kit` is set.")] = False
    platforms: Annotated[
        tuple[PlatformName | PlatformHost, ...],
        doc("The platforms to build, which a release must have. Default: the engine's own."),
    ] = ()
    template: Annotated[str | None, doc("A Jinja template, in the variant's folder or in `images/`.")] = None
    python: Annotated[str, Meta(min_length=1), doc("The image's Python.")] = "python3"
    env: Annotated[dict[VariableName, str | SearchPath], doc("Environment variables. `$` is text.")] = {}
    labels: Annotated[dict[str, str], doc("Labels of the image.")] = {}
    entrypoint: Annotated[tuple[str, ...] | None, doc("In place of the base's entry point.")] = None
    context: Annotated[
        tuple[str, ...], doc("Files and folders of the repository that the template copies from.")
    ] = ()
    build_args: Annotated[dict[VariableName, str], doc("Values of the template's `ARG`s.")] = {}
    secrets: Annotated[
        dict[Name, VariableName], doc("BuildKit secrets: id to the host variable that holds each.")
    ] = {}
    network: Annotated[bool, doc("Let the template's `RUN` steps use the network.")] = False
    lenient_shell: Annotated[
        bool, doc("Let a `RUN` step go on after one of its commands has failed: no `errexit` or `pipefail`.")
    ] = False
    requirements: Annotated[
        str | None,
        doc(
            "A requirements file with hashes, as pip-compile or uv writes it, to install before the overlays."
        ),
    ] = None
    source_wheels: Annotated[
        dict[Name, SourceWheel], doc("Projects to build from source, and install after `requirements`.")
    ] = {}
    overlays: Annotated[tuple[Name, ...], doc("Folders of `overlays/`, applied in order.")] = ()
    kernels: Annotated[tuple[Name, ...], doc("Folders of `kernels/`.")] = ()
    toolchain: Annotated[Name | None, doc("The kernels' compiler, in place of each one's own.")] = None
    compile_caches: Annotated[
        bool, doc("Ship what `warm-up` left in `caches/VARIANT/`, and point Triton, torch and others at it.")
    ] = False
    device: Annotated[Device | None, doc("How GPUs are passed. The default is NVIDIA's ways.")] = None
    runs_on: Annotated[
        str | None,
        doc(
            "A Docker context or host URL for builds and stages, or `kubernetes://CONTEXT/NAMESPACE` for stages."
        ),
    ] = None
    kubernetes: Annotated[ClusterSettings, doc("How stages are submitted to a cluster.")] = ClusterSettings()
    builder: Annotated[Builder | None, doc("Build with buildx, not with the engine's own builder.")] = None
    stages: Annotated[tuple[Stage, ...], doc("The checks of the finished image.")] = ()

    def __post_init__(self) -> None:
        if isinstance(self.base, str):
            Reference.parse(self.base)
        for runs_on in (self.runs_on, *(stage.runs_on for stage in self.stages)):
            cluster_address(runs_on)
        lists = {"stage": self.stage_names, "overlay": self.overlays, "kernel": self.kernels}
        lists["platform"] = self.platform_names
        for kind, names in lists.items():
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"the {kind} '{repeated[0]}' is listed twice\nKeep one of the two.")
        for stage in self.stages:
            if stage.with_overlay not in (None, *self.overlays):
                raise ValueError(
                    f"the stage '{stage.name}' goes with the overlay '{stage.with_overlay}', which is not listed"
                    "\nAdd it to `overlays`, or remove the stage."
                )

    @property
    def platform_names(self) -> tuple[str, ...]:
        """Returns the names of the platforms, in order."""
        return tuple(each if isinstance(each, str) else each.platform for each in self.platforms)

    def runs_on_for(self, platform: str) -> str | None:
        """Returns the `runs_on` of one of its platforms."""
        hosts = {each.platform: each.runs_on for each in self.platforms if isinstance(each, PlatformHost)}
        return hosts.get(platform, self.runs_on)

    @property
    def stage_names(self) -> tuple[str, ...]:
        """Returns the names of all the stages, in order."""
        return tuple(stage.name for stage in self.stages)

    @property
    def source_paths(self) -> tuple[str, ...]:
        """Returns the files and folders of the repository that `source_wheels` names."""
        return tuple(
            posixpath.normpath(path)
            for source in self.source_wheels.values()
            for recipe in [
                isinstance(source.runs_in, RecipeBase) and f"images/recipes/{source.runs_in.recipe}"
            ]
            for path in (source.path, source.build_requirements, recipe)
            if path
        )

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables that the variant sets, on an image that has these already."""
        return {
            name: value if isinstance(value, str) else value.around(inherited.get(name, ""))
            for name, value in self.env.items()
        }
