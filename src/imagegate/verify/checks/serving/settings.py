"""The keys of a `serving` stage."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from imagegate.config.schema import AbsolutePath, Name, doc
from imagegate.config.stages import BaseStage

Leniency = Literal["degenerate", "loopback", "no-done", "stop-in-text"]


class ServingStage(BaseStage, frozen=True, kw_only=True, tag="serving"):
    """The image's own entry point serves the OpenAI API, and answers as another release does, and as fast."""

    runs_alone: ClassVar[bool] = True

    port: Annotated[int, Meta(ge=1, le=65535), doc("The port that the server listens on.")]
    against: Annotated[
        Name | None,
        doc("A channel whose release to compare with, or `base` for the image without overlays."),
    ] = None
    args: Annotated[tuple[str, ...] | None, doc("Arguments in place of the image's `CMD`.")] = None
    health: Annotated[AbsolutePath, doc("A path that answers 200 once the server is ready.")] = "/health"
    model: Annotated[str | None, doc("The model to ask for, in place of the first that is listed.")] = None
    api_key: Annotated[
        str | None, doc("A bearer token to send, such as one that `env` gives the server.")
    ] = None
    endpoints: Annotated[
        tuple[Literal["completions", "chat"], ...], Meta(min_length=1), doc("The endpoints that it serves.")
    ] = ("completions", "chat")
    features: Annotated[
        tuple[Literal["tools", "json"], ...], doc("Also check tool calls, or output that follows a schema.")
    ] = ()
    prompts: Annotated[
        str | tuple[str, ...] | None,
        doc("Your short prompts, or a file of them, in place of the shipped ones."),
    ] = None
    long_prompt: Annotated[
        int, Meta(ge=0, le=2_000_000), doc("About how many tokens the long prompts have. 0 leaves them out.")
    ] = 800
    max_tokens: Annotated[int, Meta(ge=8), doc("The tokens to ask for in each answer.")] = 16
    concurrency: Annotated[int, Meta(ge=2, le=512), doc("How many requests are sent at once.")] = 4
    max_difference: Annotated[
        Annotated[float, Meta(gt=0, le=100)] | None,
        doc("The limit on the mean difference in log-probability. By default it follows the server's noise."),
    ] = None
    max_slowdown: Annotated[
        float, Meta(gt=0, le=100), doc("How much longer than the compared server it may take, as a fraction.")
    ] = 0.25
    min_tokens_per_second: Annotated[
        Annotated[float, Meta(gt=0, le=1e9)] | None, doc("A floor on throughput.")
    ] = None
    side_by_side: Annotated[
        bool | None, doc("Whether both servers stay loaded. By default they do if the free memory allows.")
    ] = None
    accepts: Annotated[tuple[Leniency, ...], doc("Flaws that are meant, which then fail nothing.")] = ()

    def __post_init__(self) -> None:
        if self.features and "chat" not in self.endpoints:
            raise ValueError("`features` are checked through chat\nAdd `chat` to `endpoints`.")

    def repository_files(self) -> tuple[str, ...]:
        """Returns the file of prompts, if there is one."""
        return (self.prompts,) if isinstance(self.prompts, str) else ()

    @property
    def runs_beside(self) -> str | None:
        """Returns `against`."""
        return self.against
