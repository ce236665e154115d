"""What every stage can say, and the general kinds of stage."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from imagegate.config.schema import Name, Settings, VariableName, doc, shaped

_MEMORY = shaped(r"^[0-9]+[kKmMgG]?$", "a size such as 512m or 16g")
_ABSOLUTE = shaped(r"^/", "an absolute path")
Memory = Annotated[str, _MEMORY]


class Mount(Settings, frozen=True, kw_only=True):
    """A read-only mount, such as model weights."""

    source: Annotated[
        str, doc("A path on the engine's host, a folder of the repository, or an existing volume.")
    ]
    target: Annotated[str, _ABSOLUTE, doc("Where it appears in the container.")]


class BaseStage(Settings, frozen=True, kw_only=True, tag_field="check"):
    # Raise this when a built-in check starts to judge differently: it voids that check's evidence alone.
    version: ClassVar[int] = 1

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
    runs_on: Annotated[str | None, doc("A Docker context or host URL, in place of the variant's.")] = None

    @property
    def check(self) -> str:
        return str(self.__struct_config__.tag)

    def repository_files(self) -> tuple[str, ...]:
        """The files of the release repository whose bytes are part of this stage's definition."""
        return ()


class FilesStage(BaseStage, frozen=True, kw_only=True, tag="files"):
    """The files that Python imports have their pinned hashes, beat old bytecode, and import what exists."""

    version: ClassVar[int] = 2

    accepts: Annotated[
        tuple[str, ...],
        doc(
            "What is meant: a package that the variant breaks, or a path with a credential or an unpatched copy."
        ),
    ] = ()
    optional_imports: Annotated[
        tuple[str, ...],
        doc("Modules or dotted names (with `*`) that patched files use, and that the image may lack."),
    ] = ()


class ImportsStage(BaseStage, frozen=True, kw_only=True, tag="imports"):
    """Modules import."""

    modules: Annotated[tuple[str, ...], Meta(min_length=1), doc("Dotted names.")]


class ScriptStage(BaseStage, frozen=True, kw_only=True, tag="script"):
    """A script of yours runs under the image's Python with no network, and passes by exiting 0."""

    version: ClassVar[int] = 2

    script: Annotated[str, doc("Its path in the release repository.")]
    args: Annotated[tuple[str, ...], doc("Its arguments.")] = ()
    helpers: Annotated[tuple[str, ...], doc("Files that it imports or reads, placed beside it.")] = ()
    same_as_base: Annotated[
        bool, doc("Also run it on the image without overlays, and require equal `outputs` in its results.")
    ] = False

    def repository_files(self) -> tuple[str, ...]:
        return (self.script, *self.helpers)


class Request(Settings, frozen=True, kw_only=True):
    """An HTTP request, and what its answer must hold."""

    path: Annotated[str, _ABSOLUTE, doc("The URL's path.")]
    json: Annotated[Any, doc("A body to POST. Without one, the request is a GET.")] = None
    status: Annotated[int, doc("The status that it must get.")] = 200
    contains: Annotated[str | None, doc("Text that the answer must hold.")] = None
    expect: Annotated[dict[str, Any], doc("Values that a JSON answer must hold, by dotted path.")] = {}


class ServiceStage(BaseStage, frozen=True, kw_only=True, tag="service"):
    """The image's own entry point starts, becomes healthy, answers, and stops on SIGTERM."""

    version: ClassVar[int] = 2

    port: Annotated[int, Meta(ge=1, le=65535), doc("The port that the server listens on.")]
    requests: Annotated[tuple[Request, ...], Meta(min_length=1), doc("Sent in order, once it is healthy.")]
    health: Annotated[str, _ABSOLUTE, doc("A path that answers 200 once the server is ready.")] = "/health"
    args: Annotated[tuple[str, ...] | None, doc("Arguments in place of the image's `CMD`.")] = None
    min_requests_per_second: Annotated[float | None, doc("A floor on throughput, one at a time.")] = None
    stop_timeout: Annotated[int, Meta(ge=1), doc("Seconds that it may take to stop.")] = 30
    accepts: Annotated[
        tuple[Literal["loopback"], ...],
        doc("With `loopback`, the server may listen where nothing outside its container reaches it."),
    ] = ()


class HostStage(BaseStage, frozen=True, kw_only=True, tag="host"):
    """A command of yours, such as a scanner, runs on the host and passes by exiting 0."""

    command: Annotated[
        tuple[str, ...], Meta(min_length=1), doc("Its argv. `{image}` stands for the image, by digest or ID.")
    ]
    helpers: Annotated[tuple[str, ...], doc("Files whose change should void the signed result.")] = ()

    def repository_files(self) -> tuple[str, ...]:
        return self.helpers
