"""`status` and `history`: what is in each channel, and what has been."""

from collections.abc import Iterator, Sequence

from imagegate.channels.events import ChannelStatus, Event
from imagegate.channels.session import RegistrySession
from imagegate.channels.status import channel_status, read_history
from imagegate.config.repository import Repository
from imagegate.workflows.results import Result


class Status(Result):
    """The result of `status`."""

    channels: Sequence[ChannelStatus]


class History(Result):
    """The result of `history`."""

    history: Sequence[Event]


def status(variant: str, channel: str) -> Status:
    """Returns the status of this variant's channel. An empty name stands for all."""
    return Status(
        [channel_status(session, name) for session, names in _chosen(variant, channel) for name in names]
    )


def history(variant: str, channel: str) -> History:
    """Returns the events of this variant's channel, newest first. An empty name stands for all."""
    return History(
        [event for session, names in _chosen(variant, channel) for event in read_history(session, names)]
    )


def _chosen(variant: str, channel: str) -> Iterator[tuple[RegistrySession, list[str]]]:
    repository = Repository.find()
    for name in [variant] if variant else repository.variant_names():
        session = RegistrySession(repository, name)
        yield (
            session,
            session.config.promotion_path(channel)[-1:] if channel else list(session.config.channels),
        )
