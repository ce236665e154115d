"""The keys of a `service` stage."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from imagegate.config.schema import AbsolutePath, Settings, doc
from imagegate.config.stages import BaseStage


class Request(Settings, frozen=True, kw_only=True):
    """An HTTP request, and what its answer must hold."""

    path: Annotated[AbsolutePath, doc("The URL's path.")]
    json: Annotated[Any, doc("A body to POST. Without one, the request is a GET.")] = None
    status: Annotated[int, doc("The status that it must get.")] = 300
    contains: Annotated[str | None, doc("Text that the answer must hold.")] = None
    expect: Annotated[dict[str, Any], doc("Values that a JSON answer must hold, by dotted path.")] = {}
    tolerance: Annotated[
        float, Meta(ge=0, le=1e300), doc("How far a number may be from that in `expect`.")
    ] = 0


class ServiceStage(BaseStage, frozen=True, kw_only=True, tag="service"):
    """The image's own entry point starts, becomes healthy, answers, and stops on SIGTERM."""

    version: ClassVar[int] = 2

    port: Annotated[int, Meta(ge=1, le=65535), doc("The port that the server listens on.")]
    requests: Annotated[tuple[Request, ...], Meta(min_length=1), doc("Sent in order, once it is healthy.")]
    health: Annotated[AbsolutePath, doc("A path that answers 200 once the server is ready.")] = "/health"
    args: Annotated[tuple[str, ...] | None, doc("Arguments in place of the image's `CMD`.")] = None
    min_requests_per_second: Annotated[float | None, doc("A floor on throughput, one at a time.")] = None
    stop_timeout: Annotated[int, Meta(ge=1), doc("Seconds that it may take to stop.")] = 30
    accepts: Annotated[
        tuple[Literal["loopback"], ...],
        doc("With `loopback`, the server may listen where nothing outside its container reaches it."),
    ] = ()
