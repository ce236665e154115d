"""YAML files as trees of nodes, in which every scalar is still text and knows its file and line.

PyYAML's own typing is no use for configuration: it reads 3.10 as 3.1, `off` as false and 12:30 as 750,
and lets the last of two equal keys win.
"""

import gc
import io
import re
from pathlib import Path
from typing import TypeVar

import msgspec
import yaml

from imagegate.config.reading.convert import convert, entries, fail
from imagegate.config.reading.text import read_text, shown
from imagegate.errors import BadInput

T = TypeVar("T")

DEEPEST_NESTING = 32
# Counted with every alias written out, which is what a file of nested aliases multiplies.
MOST_NODES = 500_000
# Pins may be larger than other files, and may then have one value for this many characters.
_SHORTEST_LINE = 9
NEWEST_FORMAT = 1

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def load(path: Path, schema: type[T]) -> T:
    """Returns the file as a value of `schema`. Raises BadInput with the line of the first mistake."""
    # A large file makes millions of objects and no garbage, and looking for some would take most of the time.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return convert(compose(path), schema)
    finally:
        if was_enabled:
            gc.enable()


def compose(path: Path) -> yaml.Node:
    """Returns the root node of the file's one document. An empty file gives an empty mapping."""
    text = read_text(path)
    try:
        _check_limits(path, text)
        stream = io.StringIO(text)
        stream.name = shown(path)
        # An editor's stray `---` at the end opens a second, empty document.
        documents = [node for node in yaml.compose_all(stream, _Loader) if node.value != ""]
    except yaml.YAMLError as error:
        raise _syntax_error(path, text, error) from error
    if len(documents) > 1:
        fail(documents[1], "a second YAML document starts here", "Remove the '---' before it.")
    if not documents:
        mark = yaml.Mark(shown(path), 0, 0, 0, None, 0)
        return yaml.MappingNode("tag:yaml.org,2002:map", [], mark, mark)
    _check_format(documents[0])
    return documents[0]


def dump(value: object) -> str:
    """Returns a struct or a plain value as YAML, with its keys in their own order."""
    return yaml.dump(
        msgspec.to_builtins(value), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=200
    )


def _check_format(root: yaml.Node) -> None:
    """Before anything else, since a newer format would otherwise show as unknown keys."""
    if isinstance(root, yaml.MappingNode) and (entry := entries(root).get("format")):
        version = convert(entry[1], int)
        if version > NEWEST_FORMAT:
            fail(entry[1], f"format {version} is newer than this imagegate reads", "Upgrade imagegate.")


def _check_limits(path: Path, text: str) -> None:
    """Works on events, so that it stops before a deep or multiplied tree is built."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    count, most = 0, max(MOST_NODES, len(text) // _SHORTEST_LINE)
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            refers_to_itself = any(anchor == event.anchor for anchor, _ in opened)
            count += most + 1 if refers_to_itself else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        else:
            count += 1
        if len(opened) > DEEPEST_NESTING or count > most:
            nesting = f"{DEEPEST_NESTING} levels of nesting"
            limit = f"{most:,} values, with aliases written out" if count > most else nesting
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise BadInput(
                f"{shown(path)}:{line}: past the limit of {limit}",
                remedy="Flatten the file, and let no alias refer to itself.",
            )


def _syntax_error(path: Path, text: str, error: yaml.YAMLError) -> BadInput:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return BadInput(
            f"{shown(path)}: not valid YAML: {str(error).splitlines()[0]}", remedy="Remove that character."
        )
    number = error.problem_mark.line
    line = "".join(text.split("\n")[number : number + 1])
    return BadInput(
        f"{shown(path)}:{number + 1}: not valid YAML: {error.problem} {error.context or ''}".rstrip(),
        details=[line[:200]],
        remedy=_syntax_remedy(text, line),
    )


def _syntax_remedy(text: str, line: str) -> str:
    if "\t" in line:
        return "Indent with spaces, not tabs."
    if line.startswith("```"):
        return "Remove the lines with ```, which belong to the page that this was copied from."
    # The parser may stumble lines later, and the character cannot be seen.
    if pasted := re.search(r"(?m)^[ -]*(\w+:)?\u00a0", text):
        number = text.count("\n", 0, pasted.start()) + 1
        return f"Line {number} holds a no-break space, as text copied from a web page does. Type a plain one."
    return "Check the indentation, and quote text that holds ': ' or starts with a symbol."
