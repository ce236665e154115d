"""The keys of a `warm` stage."""

from typing import ClassVar

from imagegate.verify.checks.service.settings import ServiceStage


class WarmStage(ServiceStage, frozen=True, kw_only=True, tag="warm"):
    """As `service`, and the server compiles nothing between becoming healthy and its last answer."""

    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if self.read_only:
            raise ValueError(
                "a `warm` stage could not see what is compiled into the /tmp of a read-only root"
                "\nRemove `read_only`, and keep it on a `service` stage."
            )
