"""Dockerfile instructions in which text stays text."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from imagegate.errors import BadInput
from imagegate.image.build.dockerfile.parser import BACKSLASH, parse


def quoted(text: str, escape: str = BACKSLASH) -> str:
    """Returns the text as one word, with nothing in it expanded."""
    if "\n" in text or "\r" in text:
        raise BadInput(
            f"{text[:60]!r} holds a line break, which a Dockerfile cannot write",
            remedy="Put the text on one line (in YAML, `>-` folds it), or ship it as a file.",
        )
    return '"' + re.sub(f'["${re.escape(escape)}]', lambda special: escape + special[0], text) + '"'


def env(values: Mapping[str, str]) -> list[str]:
    """Returns the ENV instruction that sets these variables, or no line if there are none."""
    return _pairs("ENV", [f"{name}={quoted(value)}" for name, value in values.items()])


def labels(values: Mapping[str, str]) -> list[str]:
    """Returns the LABEL instruction that sets these labels, or no line if there are none."""
    return _pairs("LABEL", [f"{quoted(name)}={quoted(value)}" for name, value in values.items()])


def exec_form(instruction: str, argv: Sequence[str]) -> str:
    """Returns an instruction such as RUN in its JSON form, which needs no shell and expands nothing."""
    words = [json.dumps(word, ensure_ascii=False) for word in argv]
    separator = ", " if sum(map(len, words)) < 100 else ", \\\n    "
    return f"{instruction} [{separator.join(words)}]"


def as_root(step: str, user: str) -> list[str]:
    """Returns lines that run `step` as root, in an image whose own user is `user`."""
    return ["USER 0:0", step, f"USER {user}"] if user else [step]


def copy(source: str, destination: str, uid: int, gid: int) -> str:
    """Returns the COPY that puts `source` at `destination` with this owner, whatever characters they hold."""
    # COPY reads its JSON, and then expands each word once more.
    paths = [re.sub(r"""(["'\\$])""", r"\\\1", path) for path in (source, destination)]
    return f"COPY --chown={uid}:{gid} {json.dumps(paths, ensure_ascii=False)}"


def with_escape(lines: list[str], escape: str) -> list[str]:
    """Returns lines that this module wrote, as they must stand in a Dockerfile with that `# escape=`."""
    if escape == BACKSLASH:
        return lines

    def respelt(text: str) -> str:
        def one(found: re.Match[str]) -> str:
            return BACKSLASH if found[1] == BACKSLASH else escape + (found[1] or escape)

        return re.sub(rf"\\(.)|{escape}", one, text)

    written = parse("\n".join(lines))
    changed = []
    for instruction in written.instructions:
        arguments = instruction.arguments
        if instruction.keyword in ("ENV", "LABEL"):
            arguments = respelt(arguments)
        elif instruction.keyword == "COPY" and instruction.argv:
            arguments = json.dumps([respelt(path) for path in instruction.argv], ensure_ascii=False)
        changed.append(replace(instruction, arguments=arguments))
    return [written.with_replaced(changed).text]


def _pairs(instruction: str, pairs: Sequence[str]) -> list[str]:
    return [f"{instruction} " + " \\\n    ".join(pairs)] if pairs else []
