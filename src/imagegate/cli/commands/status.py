"""`status` and `history`: what is where, and why."""

from typing import TYPE_CHECKING

from imagegate.cli.command import Fields, command

if TYPE_CHECKING:
    from imagegate.channels.session import RegistrySession
    from imagegate.channels.status import ChannelStatus, Event

_HELP = {"variant": "A folder of images/. Default: all.", "channel": "One channel. Default: all."}


@command(example="invoke status", help=_HELP)
def status(variant: str = "", channel: str = "") -> Fields:
    """Show what is in each channel, who put it there, and on what evidence."""
    from imagegate import console
    from imagegate.channels.status import channel_status

    found = [
        channel_status(session, name)
        for session in _sessions(variant)
        for name in _channels(session, channel)
    ]
    console.table(["variant", "channel", "tag", "digest", "since", "by", "state"], [*map(_status_row, found)])
    for entry in (entry for entry in found if entry.state != "empty"):
        console.say(f"\n{entry.reference}", "bold")
        passes: dict[str, list[str]] = {}
        for ground in entry.release.evidence if entry.release else ():
            if ground.waiver is None and ground.stage not in entry.failed:
                passes.setdefault(ground.key, []).append(ground.stage)
        for key, stages in passes.items():
            console.say(f"  passed {', '.join(stages)} (key {key})")
        for warning in entry.warnings:
            console.say(f"  {_plain(warning)}", "yellow")
    return {"channels": found}


@command(example="invoke history --variant=cpu --channel=stable", help=_HELP)
def history(variant: str = "", channel: str = "") -> Fields:
    """List promotions, rollbacks, rejections, waivers and dismissals, newest first."""
    from imagegate import console
    from imagegate.attest.records import short, shown_time
    from imagegate.channels import status

    events = [
        event
        for session in _sessions(variant)
        for event in status.history(session, _channels(session, channel))
    ]
    console.table(
        ["when", "variant", "channel", "action", "tag", "digest", "by", "notes"],
        [
            [
                shown_time(e.at),
                e.variant,
                e.channel or "-",
                e.action,
                _plain(e.tag or "-"),
                _plain(short(e.digest)),
                _who(e),
                _plain(e.notes),
            ]
            for e in events
        ],
    )
    return {"history": events}


def _sessions(variant: str) -> list["RegistrySession"]:
    from imagegate.channels.session import RegistrySession
    from imagegate.config.repository import Repository

    repository = Repository.find()
    return [
        RegistrySession(repository, name) for name in ([variant] if variant else repository.variant_names())
    ]


def _channels(session: "RegistrySession", channel: str) -> list[str]:
    return session.config.promotion_path(channel)[-1:] if channel else list(session.config.channels)


def _status_row(entry: "ChannelStatus") -> list[str]:
    from imagegate.attest.records import short, shown_time

    marks = {
        "rejected": entry.rejections,
        "failed": entry.failed,
        "waived": entry.waivers,
        "dismissed": entry.dismissals,
        "dirty": entry.dirty,
        "outside git": entry.outside_git,
        "stand-in": entry.stand_in,
        "diagnostic": entry.diagnostic,
    }
    state = ", ".join([entry.state.replace("-", " "), *(mark for mark in marks if marks[mark])])
    placed = [shown_time(entry.release.at), _who(entry.release)] if entry.release else ["-", "-"]
    return [entry.variant, entry.channel, entry.tag or "-", short(entry.digest or "-"), *placed, state]


def _who(event: "Event") -> str:
    return f"{_plain(event.by)} (key {event.key})"


def _plain(text: str) -> str:
    """History shows records that anyone may have written, and they must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
