"""Writes commands.md and configuration.md of docs/reference/: `python docs/generate.py [FOLDER]`."""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from invoke.tasks import Task
from msgspec import inspect as types

from imagegate.config.reading.convert import expected
from imagegate.tasks import namespace
from imagegate.workflows.init import schemas

NOTICE = "<!-- Written by `python docs/generate.py`. Change the source, not this page. -->"

COMMANDS = """\
`invoke NAME` in a release repository and `imagegate NAME` anywhere are the same commands. Each takes
these flags:

| flag | does |
|---|---|
| `--json` | Prints one JSON object with `ok`, and on failure `error` and `status`. See also [Output](output.md). |
| `--dry` | Changes nothing. |
| `--help` | Shows the flags and an example. |

| exit status | means |
|---|---|
| 0 | done |
| 1 | Invoke's own usage error, such as an unknown flag |
| 2 | bad input or configuration |
| 3 | drift: a pin or an edit no longer matches |
| 4 | a check or the gate said no |
| 5 | something needed is unavailable: engine, registry, device, compiler |
"""

CONFIGURATION = """\
These rules hold in every file:

- A file may be UTF-8 or UTF-16, with any line ends and byte-order mark, and may use anchors and merges.
- An unknown or repeated key, or a merge-conflict marker, is an error that names the file and line.
- Keys that start with `x-` are ignored, so that they can hold anchors.
- A value is read as its key's type, so `3.10`, `0123456` and `off` need no quotes where text is meant.
- Quotes, `$`, backslashes and `{{` stay text in variables, labels, arguments and paths. A line break in a variable or
  a label is refused, because a Dockerfile cannot hold one.

`pins/VARIANT.yaml` is not listed here, because only `pin` writes it.

`invoke schema` writes a JSON Schema for each file. An editor with the YAML language server takes it from a first line
such as `# yaml-language-server: $schema=../../.schemas/image.json`, which the files of `init` and `capture` have.
"""


def pages() -> dict[str, str]:
    written = {"commands.md": _commands(), "configuration.md": _configuration()}
    return {name: "\n".join(lines).rstrip() + "\n" for name, lines in written.items()}


def _commands() -> Iterator[str]:
    tasks = dict(sorted(namespace.tasks.items()))
    yield from ("# Commands", "", NOTICE, "", COMMANDS)
    yield from _table(["command", "does"], [[f"[`{n}`](#{n})", _paragraphs(t)[0]] for n, t in tasks.items()])
    for name, task in tasks.items():
        *text, example = _paragraphs(task)
        yield from (
            f"## {name}",
            "",
            "\n\n".join(text),
            "",
            "```sh",
            example.removeprefix("Example: "),
            "```",
            "",
        )
        if flags := list(_flags(task)):
            yield from _table(["flag", "does"], flags)


def _paragraphs(task: Task[Any]) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in inspect.cleandoc(task.__doc__ or "").split("\n\n")]


def _flags(task: Task[Any]) -> Iterator[list[str]]:
    help_ = {name.replace("-", "_").rstrip("_"): text for name, text in task.help.items()}
    for name, parameter in list(inspect.signature(task.body).parameters.items())[1:]:
        if name not in ("json", "dry"):
            flag = f"--{name.rstrip('_').replace('_', '-')}{'' if parameter.default is False else '=…'}"
            default = (
                f" Default: `{parameter.default}`." if parameter.default not in ("", None, False) else ""
            )
            is_word = name in task.positional
            yield [
                f"`{name.upper() if is_word else flag}`",
                help_[name.rstrip("_")] + ("" if is_word else default),
            ]


def _configuration() -> Iterator[str]:
    yield from ("# Configuration", "", NOTICE, "", CONFIGURATION)
    tops = {kind.pattern: types.type_info(kind.settings) for kind in schemas.KINDS}
    rows = [
        [f"[`{p}`](#{_anchor(p)})", schemas.summary(top)]
        for p, top in tops.items()
        if isinstance(top, types.StructType)
    ]
    yield from _table(["file", "describes"], rows)
    seen: set[object] = set()
    for pattern, top in tops.items():
        assert isinstance(top, types.StructType)
        yield from _section(f"## `{pattern}`", schemas.summary(top), top.fields, seen)


def _section(heading: str, text: str, fields: tuple[types.Field, ...], seen: set[object]) -> Iterator[str]:
    yield from (heading, "", text, "")
    if fields:
        yield from _table(["key", "type", "default", "meaning"], list(map(_row, fields)))
    for field in fields:
        structs = _structs(field.type)
        kinds = [struct for struct in structs if struct.tag_field and struct.cls not in seen]
        shared = _shared_fields(kinds)
        seen.update(kind.cls for kind in kinds)
        if kinds:
            links = ", ".join(f"[`{kind.tag}`](#{_anchor(_title(kind))})" for kind in kinds)
            text = (
                f"`{kinds[0].tag_field}` says which kind an item is: {links}. "
                "It may be left out where the item has a key of the kind's name. Every kind takes these keys."
            )
            yield from _section(f"### Items of {field.encode_name}", text, shared, seen)
        for struct in [*kinds, *(struct for struct in structs if not struct.tag_field)]:
            if struct.tag_field or struct.cls not in seen:
                seen.add(struct.cls)
                own = tuple(
                    f for f in struct.fields if not struct.tag_field or f.name not in {s.name for s in shared}
                )
                yield from _section(f"### {_title(struct)}", schemas.summary(struct), own, seen)


def _shared_fields(kinds: list[types.StructType]) -> tuple[types.Field, ...]:
    rows = [[_row(field) for field in kind.fields] for kind in kinds]
    return tuple(f for f in kinds[0].fields if all(_row(f) in own for own in rows)) if kinds else ()


def _structs(kind: types.Type) -> list[types.StructType]:
    if isinstance(kind, types.StructType):
        return [kind]
    inner = [getattr(kind, name) for name in ("type", "item_type", "value_type") if hasattr(kind, name)]
    return [struct for part in (*inner, *getattr(kind, "types", ())) for struct in _structs(part)]


def _row(field: types.Field) -> list[str]:
    if field.required:
        default = "required"
    elif field.default in (msgspec.NODEFAULT, None, (), ""):
        default = ""
    else:
        text = (
            field.default if isinstance(field.default, str) else msgspec.json.encode(field.default).decode()
        )
        default = f"`{text}`"
    return [f"`{field.encode_name}`", _type(field.type), default, schemas.description(field.type)]


def _type(kind: types.Type) -> str:
    if isinstance(kind, types.Metadata):
        return _type(kind.type)
    if isinstance(kind, types.StructType):
        return f"[{_title(kind)}](#{_anchor(_title(kind))})"
    if isinstance(kind, types.UnionType):
        members = [member for member in kind.types if not isinstance(member, types.NoneType)]
        if all(isinstance(member, types.StructType) and member.tag_field for member in members):
            return "items (below)"
        return " or ".join(dict.fromkeys(map(_type, members)))
    if isinstance(kind, types.VarTupleType | types.ListType):
        return f"list of {_enclosed(kind.item_type)}"
    if isinstance(kind, types.DictType):
        return f"mapping to {_enclosed(kind.value_type)}"
    if isinstance(kind, types.AnyType):
        return "anything"
    return expected(kind).replace("'", "`").removeprefix("a ")


def _enclosed(kind: types.Type) -> str:
    return f"({text})" if " or " in (text := _type(kind)) else text


def _title(struct: types.StructType) -> str:
    return f"{struct.tag_field}: {struct.tag}" if struct.tag_field else struct.cls.__name__


def _anchor(heading: str) -> str:
    """As GitHub and GitLab make them."""
    return "".join(
        letter for letter in heading.lower().replace(" ", "-") if letter.isalnum() or letter in "-_"
    )


def _table(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    yield f"| {' | '.join(header)} |"
    yield "|---" * len(header) + "|"
    for row in rows:
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
    yield ""


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "reference"
    for page, content in pages().items():
        (folder / page).write_text(content, encoding="utf-8")
