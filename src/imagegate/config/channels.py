"""`imagegate.yaml`: the registry, its channels, and the keys that no longer sign."""

import re
from datetime import datetime, timedelta, timezone
from typing import Annotated, Literal

from imagegate.config.schema import Format, Name, Settings, doc, shaped
from imagegate.errors import BadInput, suggest
from imagegate.reference import Reference

EVERY_STAGE = "*"
# What `no_worse` calls the size of the image.
SIZE = "size"

_DURATION = r"^([0-9]{1,4})([smhdw])$"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
Duration = Annotated[str, shaped(_DURATION, "a duration such as 30m, 12h or 7d")]


def parse_duration(text: str) -> timedelta | None:
    """Returns the length of a duration such as `30m` or `7d`, or None if the text is none."""
    found = re.fullmatch(_DURATION, text)
    return timedelta(seconds=int(found[1]) * _SECONDS[found[2]]) if found else None


def parse_deadline(text: str) -> datetime | None:
    """Returns the time that ISO 8601 text names, or None.

    It is in UTC unless it says otherwise, and a date alone lasts to the end of that day.
    """
    try:
        time = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        return None
    if len(text) <= len("2026-01-31"):
        time = time.replace(hour=23, minute=59, second=59)
    return time if time.tzinfo else time.replace(tzinfo=timezone.utc)


def _check_registry(registry: str | None) -> None:
    if registry is None:
        return
    try:
        Reference.parse(f"{registry.rstrip('/')}/image")
    except BadInput:
        raise ValueError(
            f"{registry!r} is not a registry\nWrite HOST[:PORT][/PATH], in lower case and with no https://."
        ) from None


class Channel(Settings, frozen=True, kw_only=True):
    """A moving tag, and what an image must show to get it."""

    requires: Annotated[Literal["all"] | tuple[Name, ...], doc("Stage names, or `all`.")]
    after: Annotated[Name | None, doc("A channel that the image must have been in.")] = None
    soak: Annotated[Duration | None, doc("How long it must have stood in that channel.")] = None
    max_age: Annotated[Duration | None, doc("How old a stage's pass may be.")] = None
    keys: Annotated[
        tuple[Name, ...] | dict[str, tuple[Name, ...]] | None,
        doc('Whose passes and waivers count: key names, or those by stage, with `"*"` for other stages.'),
    ] = None
    no_worse: Annotated[
        dict[
            Annotated[str, shaped(rf"^({SIZE}|[^.].*\..+)$", f"`{SIZE}` or STAGE.MEASUREMENT")],
            Annotated[
                str,
                shaped(r"^[0-9]+(\.[0-9]+)?([eE]-?[0-9]{1,2})?%?$", "a percentage such as 2%, or a number"),
            ],
        ],
        doc("How much worse than the channel's release each `STAGE.MEASUREMENT`, or `size`, may be."),
    ] = {}
    waivers: Annotated[bool, doc("Whether a waiver can stand in for a pass.")] = True
    rehearsal: Annotated[bool, doc("Also take stand-in and diagnostic images.")] = False
    registry: Annotated[str | None, doc("A registry of this channel's own.")] = None

    def __post_init__(self) -> None:
        _check_registry(self.registry)
        if self.soak and not self.after:
            raise ValueError("'soak' is a time in another channel\nName that channel with 'after'.")

    def keys_for(self, stage: str) -> tuple[str, ...] | None:
        """Returns the names of the keys that count for a stage, or None if any trusted key will do."""
        if isinstance(self.keys, dict):
            return self.keys.get(stage, self.keys.get(EVERY_STAGE))
        return self.keys


class KeyState(Settings, frozen=True, kw_only=True):
    """What has become of a key in `pins/keys/`."""

    retired: Annotated[str | None, doc("A date or time. Only what it signed until then counts.")] = None
    revoked: Annotated[bool, doc("Nothing that it signed lets an image through, not even in a rollback.")] = (
        False
    )

    def __post_init__(self) -> None:
        if self.retired is not None and parse_deadline(self.retired) is None:
            raise ValueError(f"{self.retired!r} is not a date\nWrite it as 2026-01-31 or 2026-01-31T12:00Z.")


class ReleaseConfig(Settings, frozen=True, kw_only=True):
    """Where images go, and on what terms."""

    format: Format = 1
    registry: Annotated[str | None, doc("Images are `<registry>/<variant>`. Default: the embedded one.")] = (
        None
    )
    channels: Annotated[dict[Name, Channel], doc("The channels, by name.")] = {}
    keys: Annotated[dict[Name, KeyState], doc("Keys that are retired or revoked, by name.")] = {}

    def __post_init__(self) -> None:
        _check_registry(self.registry)
        for name in self.channels:
            self.promotion_path(name)

    def channel(self, name: str) -> Channel:
        """Returns the channel of this name. Raises BadInput if there is none."""
        if name not in self.channels:
            raise BadInput(f"imagegate.yaml has no channel '{name}'", remedy=suggest(name, self.channels))
        return self.channels[name]

    def promotion_path(self, name: str) -> list[str]:
        """Returns the channels that an image must pass through, in order, ending with this one."""
        path = [name]
        while before := self.channel(path[0]).after:
            if before in path:
                raise ValueError(
                    f"the channel '{before}' comes after itself\nRemove one 'after' of the circle."
                )
            path.insert(0, before)
        return path
