"""The keys of a `imports` stage."""

from typing import Annotated

from msgspec import Meta

from imagegate.config.schema import doc
from imagegate.config.stages import BaseStage


class ImportsStage(BaseStage, frozen=True, kw_only=True, tag="imports"):
    """Modules import."""

    modules: Annotated[tuple[str, ...], Meta(min_length=1), doc("Dotted names.")]
