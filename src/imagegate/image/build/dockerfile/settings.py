"""Applying instructions that only set an image's configuration, as BuildKit does, with no builder."""

import copy
import re
from collections.abc import Callable, Mapping
from typing import Any

from imagegate.image.build.dockerfile.parser import Dockerfile, Instruction, expand

# BuildKit gives this to an image that has none.
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PLAIN_VARIABLE = r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})"
_DURATION = re.compile(r"(?:\d+(?:ms|s|m|h))+")
_NANOSECONDS = {"ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_CHECK_TIMES = {"interval": "Interval", "timeout": "Timeout", "start-period": "StartPeriod"}


class NeedsBuilder(Exception):
    """An instruction changes files, or has a form that is left for the builder to carry out or refuse."""


def configured(
    settings: Mapping[str, Any], steps: Dockerfile, has_command: bool, is_folder: Callable[[str], bool]
) -> dict[str, Any]:
    """Returns the `config` of an image's configuration after these steps, or raises NeedsBuilder.

    `has_command` says whether an earlier step of the same build stage set CMD, which ENTRYPOINT then keeps.
    """
    state = _State({key: copy.copy(value) for key, value in settings.items() if value}, steps, has_command)
    for step in steps.instructions:
        state.apply(step, is_folder)
    return {key: value for key, value in state.finished().items() if value}


class _State:
    def __init__(self, settings: dict[str, Any], steps: Dockerfile, has_command: bool) -> None:
        self._settings, self._steps, self._has_command = settings, steps, has_command
        self._env = dict(entry.partition("=")[::2] for entry in settings.get("Env", ()))
        self._env.setdefault("PATH", _PATH)

    def finished(self) -> dict[str, Any]:
        return {**self._settings, "Env": [f"{name}={value}" for name, value in self._env.items()]}

    def apply(self, step: Instruction, is_folder: Callable[[str], bool]) -> None:
        settings = self._settings
        if not step.arguments or (step.flags and step.keyword != "HEALTHCHECK"):
            raise NeedsBuilder
        match step.keyword:
            case "ENV":
                self._env |= self._pairs(step)
            case "LABEL":
                settings["Labels"] = {**settings.get("Labels", {}), **self._pairs(step)}
            case "USER" | "STOPSIGNAL":
                key, shape = (
                    ("User", r"\S+") if step.keyword == "USER" else ("StopSignal", r"SIG[A-Z12]+|[1-9]\d?")
                )
                settings[key] = self._shaped(step.arguments, shape)
            case "WORKDIR":
                settings["WorkingDir"] = self._shaped(step.arguments, r"(/(?!\.\.?(/|$))[^/]+)+|/")
                if not is_folder(settings["WorkingDir"]):
                    raise NeedsBuilder
            case "EXPOSE":
                ports = (self._shaped(word, r"[1-9]\d{0,4}(/(tcp|udp))?") for word in self._steps.words(step))
                named = {port if "/" in port else f"{port}/tcp": dict[str, str]() for port in ports}
                settings["ExposedPorts"] = {**settings.get("ExposedPorts", {}), **named}
            case "VOLUME":
                paths = (self._shaped(word, r"/\S*") for word in step.argv or step.arguments.split())
                settings["Volumes"] = {**settings.get("Volumes", {}), **{path: {} for path in paths}}
            case "CMD":
                settings["Cmd"], self._has_command = self._argv(step), True
            case "ENTRYPOINT":
                settings["Entrypoint"] = self._argv(step)
                settings["Cmd"] = settings.get("Cmd") if self._has_command else None
            case "SHELL" if step.argv:
                settings["Shell"] = step.argv
            case "HEALTHCHECK":
                settings["Healthcheck"] = _health_check(step)
            case _:
                raise NeedsBuilder

    def _argv(self, step: Instruction) -> list[str]:
        if step.argv is None and step.arguments.startswith("[") and step.arguments.endswith("]"):
            raise NeedsBuilder
        return (
            [*self._settings.get("Shell", ("/bin/sh", "-c")), step.arguments]
            if step.argv is None
            else step.argv
        )

    def _pairs(self, step: Instruction) -> dict[str, str]:
        # A name in quotes may hold `=`.
        name = rf'"(?:{re.escape(self._steps.escape)}.|[^"{re.escape(self._steps.escape)}])+"|[^="\']+'
        pairs = [re.fullmatch(rf"({name})=(.*)", word, re.DOTALL) for word in self._steps.words(step)]
        if not all(pairs):
            raise NeedsBuilder
        return {self._expanded(pair[1]): self._expanded(pair[2]) for pair in pairs if pair}

    def _shaped(self, word: str, shape: str) -> str:
        if not re.fullmatch(shape, text := self._expanded(word)):
            raise NeedsBuilder
        return text

    def _expanded(self, word: str) -> str:
        """A variable that the image lacks may be an ARG's, and builders differ on the rarer forms."""
        mark = re.escape(self._steps.escape)
        pieces = rf"""{mark}.|'[^']*'|"(?:{mark}.|[^"{mark}])*"|[^"'{mark}]+"""
        found = re.findall(pieces, word, re.DOTALL)
        for piece in (piece for piece in found if piece[0] not in ("'", self._steps.escape)):
            live = re.sub(rf"{mark}.", " ", piece)
            names = {"".join(groups) for groups in re.findall(_PLAIN_VARIABLE, live)}
            if "$" in re.sub(_PLAIN_VARIABLE, "", live) or not names <= {*self._env}:
                raise NeedsBuilder
        if "".join(found) != word:
            raise NeedsBuilder
        return expand(word, self._steps.escape, self._env)


def _health_check(step: Instruction) -> dict[str, Any]:
    kind, command = [*step.arguments.split(None, 1), ""][:2]
    if (kind.upper(), command, step.flags) == ("NONE", "", ()):
        return {"Test": ["NONE"]}
    argv = Instruction("CMD", (), command, (), step.lines).argv
    if kind.upper() != "CMD" or not command or argv == []:
        raise NeedsBuilder
    check: dict[str, Any] = {"Test": ["CMD", *argv] if argv else ["CMD-SHELL", command]}
    for name, _, value in (flag.removeprefix("--").partition("=") for flag in step.flags):
        if name == "retries" and value.isdecimal():
            check["Retries"] = int(value)
        elif name in _CHECK_TIMES and _DURATION.fullmatch(value):
            parts = re.findall(r"(\d+)(\D+)", value)
            check[_CHECK_TIMES[name]] = sum(int(number) * _NANOSECONDS[unit] for number, unit in parts)
        else:
            raise NeedsBuilder
    return {key: value for key, value in check.items() if value}
