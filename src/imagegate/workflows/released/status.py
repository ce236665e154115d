"""`status` and `history`: what is in each channel, and what has been."""

from collections.abc import Iterator, Sequence

from imagegate.channels.events import ChannelStatus, Event
from imagegate.channels.history import NEWEST, read_history
from imagegate.channels.session import RegistrySession
from imagegate.channels.status import channel_status
from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.workflows.results import Result, terminal_only


class Status(Result):
    """The result of `status`."""

    channels: Sequence[ChannelStatus]


class History(Result):
    """The result of `history`."""

    history: Sequence[Event]
    may_have_more: bool = terminal_only()


def status(variant: str, channel: str) -> Status:
    """Returns the status of this variant's channel. An empty name stands for all."""
    return Status(
        [channel_status(session, name) for session, names in _chosen(variant, channel) for name in names]
    )


def history(variant: str, channel: str, limit: str, everything: bool) -> History:
    """Returns the newest events of this variant's channel, newest first. An empty name stands for all."""
    if limit and not (limit.isascii() and limit.isdigit() and 0 < len(limit.lstrip("0")) < 7):
        raise BadInput(
            f"--limit={limit} is not a number of events", remedy="Give a whole number above 0, or --all."
        )
    most = None if everything else int(limit or NEWEST)
    each = [read_history(session, names, most) for session, names in _chosen(variant, channel)]
    return History(
        [event for events in each for event in events], any(len(events) == most for events in each)
    )


def _chosen(variant: str, channel: str) -> Iterator[tuple[RegistrySession, list[str]]]:
    repository = Repository.find()
    for name in [variant] if variant else repository.variant_names():
        session = RegistrySession(repository, name)
        yield (
            session,
            session.config.promotion_path(channel)[-1:] if channel else list(session.config.channels),
        )
