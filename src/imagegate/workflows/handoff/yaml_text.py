"""Setting values in someone else's YAML file, by their positions, so that every other byte stays."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from imagegate.config.reading.text import read_text, shown
from imagegate.errors import BadInput
from imagegate.host import storage

_TAG = "tag:yaml.org,2002:"
_LINE_END = re.compile(r"\r\n|\n|\r")


class Splice(NamedTuple):
    """Text that takes the place of the characters from `start` to `end`."""

    start: int
    end: int
    text: str


class YamlText:
    """A file's text as it is stored, with its byte-order mark and line ends, and the nodes of its documents."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path = path
        try:
            self._encoding = str(yaml.reader.Reader(data).encoding)
            self._text = data.decode(self._encoding)
            # PyYAML stumbles over tabs between tokens, which YAML allows.
            parsed = self._text.replace("\t", " ")
            self.roots: list[Node] = list(yaml.compose_all(parsed, yaml.SafeLoader))
        except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            raise BadInput(
                f"{shown(path)}{f':{mark.line + 1}' if mark else ''}: not valid YAML: "
                f"{getattr(error, 'problem', str(error).splitlines()[0])}",
                remedy="Mend the file. For a Helm chart, name its values file, and not a template.",
            ) from error
        # A node starts at its anchor or its tag, and its token at the value itself.
        tokens = (
            token for token in yaml.scan(parsed, yaml.SafeLoader) if isinstance(token, yaml.ScalarToken)
        )
        self._starts = {token.end_mark.index: token.start_mark.index for token in tokens}

    @classmethod
    def read(cls, path: Path) -> "YamlText":
        """Returns the file's text and nodes. Raises BadInput if it is missing, too large or no YAML."""
        read_text(path)
        return cls(path, path.read_bytes())

    def walk(self) -> Iterator[tuple[str, Node]]:
        """Yields each node with its keys, joined by dots. A collection is entered only where it is written."""
        entered: set[Node] = set()
        several = len(self.roots) > 1
        ahead = [(str(number) if several else "", root) for number, root in enumerate(self.roots)][::-1]
        while ahead:
            keys, node = ahead.pop()
            yield keys, node
            if node not in entered:
                entered.add(node)
                ahead += [(f"{keys}.{key}" if keys else key, child) for key, child in children(node).items()][
                    ::-1
                ]

    def replacing(self, node: Node, value: str) -> Splice:
        """Returns the splice that gives a scalar this value, in the quotes that it has."""
        assert isinstance(node, ScalarNode)
        end = node.end_mark.index
        start = self._starts.get(end, end)
        if node.style in ("'", '"'):
            return Splice(start + 1, end - 1, value)
        if node.style and (at := self._text.rfind(node.value.strip(), start, end)) > start and node.value:
            return Splice(at, at + len(node.value.strip()), value)
        if start == end:
            return Splice(end, end, f" {value}")
        # JSON is YAML too, and would not take bare text in place of null or a number.
        return Splice(start, end, value if node.tag == f"{_TAG}str" else f'"{value}"')

    def adding(self, mapping: Node, key: str, value: str) -> Splice:
        """Returns the splice that adds an entry to a mapping, after the line of its first key."""
        assert isinstance(mapping, MappingNode)
        first = mapping.value[0][0].start_mark
        if mapping.flow_style:
            return Splice(first.index, first.index, f'"{key}": "{value}", ')
        after, any_end = _LINE_END.search(self._text, first.index), _LINE_END.search(self._text)
        at = after.start() if after else len(self._text)
        return Splice(at, at, (any_end[0] if any_end else "\n") + f"{' ' * first.column}{key}: {value}")

    def spliced(self, splices: Iterable[Splice]) -> bytes:
        """Returns the file's bytes with these changes."""
        text = self._text
        for start, end, new in sorted(set(splices), reverse=True):
            text = text[:start] + new + text[end:]
        return text.encode(self._encoding)


def children(node: Node) -> dict[str, Node]:
    """Returns a sequence's items by their numbers, or a mapping's values with those that `<<` merges into it."""
    if isinstance(node, SequenceNode):
        return {str(number): item for number, item in enumerate(node.value)}
    found: dict[str, Node] = {}
    mappings = [node] if isinstance(node, MappingNode) else []
    # The list grows as it is walked.
    for mapping in mappings:
        for key, value in mapping.value:
            if key.tag == f"{_TAG}merge":
                merged = value.value if isinstance(value, SequenceNode) else [value]
                mappings += [
                    each for each in merged if isinstance(each, MappingNode) and each not in mappings
                ]
            elif isinstance(key, ScalarNode) and (mapping is node or key.value not in found):
                found[key.value] = value
    return found


def text_of(node: Node | None) -> str:
    """Returns a scalar's text, and "" for null or for anything else."""
    return node.value.strip() if isinstance(node, ScalarNode) and node.tag != f"{_TAG}null" else ""


def overwrite(path: Path, data: bytes) -> None:
    """Gives the file these bytes, and keeps its mode, its owner and the links that lead to it."""
    real = path.resolve()
    before = real.stat()
    if before.st_nlink > 1:
        # A new file would leave the other names with the old bytes.
        with real.open("r+b") as file:
            file.write(data)
            file.truncate()
        return
    storage.write_atomically(real, data, stat.S_IMODE(before.st_mode))
    with contextlib.suppress(PermissionError):
        os.chown(real, before.st_uid, before.st_gid)
