"""From YAML nodes to typed values, led by the schema, with file and line in every error.

msgspec converts and checks the scalars. The walk is ours because msgspec's errors name neither a line nor
the key of a mapping, and because a union is decided here by the shape of the node.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn, TypeVar

import msgspec
import yaml
from msgspec import inspect

from imagegate.errors import BadInput, suggest

T = TypeVar("T")
Entries = dict[str, tuple[yaml.Node, yaml.Node]]

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SEQUENCES = (inspect.VarTupleType, inspect.ListType)
_MAPPINGS = (inspect.StructType, inspect.DictType)
_describe: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def convert(node: yaml.Node, schema: type[T]) -> T:
    """Returns the node as a value of `schema`. Raises BadInput, with the file and line, where it is none."""
    value: T = _convert(node, _describe(schema), "")
    return value


def place(node: yaml.Node) -> str:
    """Returns where the node starts, as `file:line`."""
    return f"{node.start_mark.name}:{node.start_mark.line + 1}"


def fail(node: yaml.Node, problem: str, remedy: str) -> NoReturn:
    """Raises BadInput for a problem at this node."""
    raise BadInput(f"{place(node)}: {problem}", remedy=remedy)


def entries(node: yaml.MappingNode) -> Entries:
    """Returns (key node, value node) by the key's text, with `<<` merges applied and repeated keys refused."""
    merged: Entries = {}
    own: Entries = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            fail(key, "a key must be text", "Quote text that starts with '{' or '['.")
        if key.tag == "tag:yaml.org,2002:merge":
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(source, yaml.MappingNode):
                    fail(key, "'<<' merges only mappings", "Point the alias at a mapping.")
                merged = {**entries(source), **merged}
        elif key.value in own:
            first = own[key.value][0].start_mark.line + 1
            fail(key, f"the key '{key.value}' is already set on line {first}", "Keep one of the two.")
        else:
            own[key.value] = (key, value)
    return {**merged, **own}


def _bare(kind: inspect.Type) -> inspect.Type:
    return kind.type if isinstance(kind, inspect.Metadata) else kind


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _convert(node: yaml.Node, described: inspect.Type, key: str) -> Any:
    kind = _bare(described)
    if node.tag.startswith("!"):
        fail(node, f"the YAML tag {node.tag} is not supported", "Quote text that starts with '!'.")
    # Most of a large pin file is such text.
    if (
        type(kind) is inspect.StrType
        and not (kind.pattern or kind.min_length)
        and type(node) is yaml.ScalarNode
    ):
        return node.value
    if isinstance(kind, inspect.UnionType):
        return _convert(node, _choose(node, kind, key), key)
    if isinstance(kind, inspect.AnyType):
        return _untyped(node)
    if isinstance(kind, inspect.StructType) and isinstance(node, yaml.MappingNode):
        return _struct(node, kind, key)
    if isinstance(kind, inspect.DictType) and isinstance(node, yaml.MappingNode):
        return {
            _convert(name, kind.key_type, key): _convert(value, kind.value_type, name.value)
            for name, value in entries(node).values()
        }
    if isinstance(kind, _SEQUENCES) and isinstance(node, yaml.SequenceNode):
        if len(node.value) < (kind.min_length or 0):
            fail(node, f"'{key}' has too few items", f"List at least {kind.min_length}.")
        items = [_convert(item, kind.item_type, key) for item in node.value]
        return items if isinstance(kind, inspect.ListType) else tuple(items)
    if isinstance(node, yaml.ScalarNode):
        try:
            return _scalar(node, kind)
        except (ValueError, KeyError):
            pass
    _mismatch(node, described, key)


def _scalar(node: yaml.ScalarNode, kind: inspect.Type) -> object:
    text: str = node.value
    if isinstance(kind, inspect.NoneType) and _is_null(node):
        return None
    if isinstance(kind, inspect.StrType):
        # `$` alone would let a final line break through.
        if kind.pattern and (not re.search(kind.pattern, text) or text.endswith("\n")):
            raise ValueError(text)
        if len(text) < (kind.min_length or 0):
            raise ValueError(text)
        return text
    if isinstance(kind, inspect.BoolType):
        return _BOOLEANS[text.lower()]
    if isinstance(kind, inspect.LiteralType):
        return {str(value): value for value in kind.values}[text]
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        number = int(text, 10) if isinstance(kind, inspect.IntType) else float(text)
        within = (
            (kind.ge is None or number >= kind.ge)
            and (kind.gt is None or number > kind.gt)
            and (kind.le is None or number <= kind.le)
        )
        if within and number == number:  # NaN is no limit
            return number
    raise ValueError(text)


def _untyped(node: yaml.Node) -> object:
    """For free-form values such as a request's body: JSON's reading of what is not quoted, else text."""
    if isinstance(node, yaml.MappingNode):
        return {name: _untyped(value) for name, (_, value) in entries(node).items()}
    if isinstance(node, yaml.SequenceNode):
        return [_untyped(item) for item in node.value]
    try:
        return node.value if node.style else msgspec.json.decode(node.value)  # type: ignore[attr-defined]
    except msgspec.DecodeError:
        return node.value


def _struct(node: yaml.MappingNode, kind: inspect.StructType, key: str) -> object:
    fields = {field.encode_name: field for field in kind.fields}
    values = {}
    for name, (name_node, value) in entries(node).items():
        if name in fields:
            # `overlays:` with nothing after it, as is left when every item is commented out.
            if fields[name].required or not (_is_null(value) and value.value == ""):
                values[fields[name].name] = _convert(value, fields[name].type, name)
        # Keys that start with x- hold anchors for the rest of the file.
        elif name != kind.tag_field and not name.startswith("x-"):
            fail(name_node, f"unknown key '{name}'", suggest(name, fields))
    if missing := [name for name, field in fields.items() if field.required and field.name not in values]:
        where = f" in '{key}'" if key else ""
        fail(node, f"the key '{missing[0]}' is missing{where}", f"Add '{missing[0]}: ...' there.")
    try:
        return kind.cls(**values)
    except ValueError as error:
        problem, _, remedy = str(error).partition("\n")
        fail(node, problem, remedy or "Correct it, and run the command again.")
    except BadInput as error:
        fail(node, error.problem, error.remedy)


def _choose(node: yaml.Node, union: inspect.UnionType, key: str) -> inspect.Type:
    for member in union.types:
        if isinstance(_bare(member), inspect.NoneType) and _is_null(node):
            return member
    members = [member for member in union.types if not isinstance(_bare(member), inspect.NoneType)]
    if isinstance(node, yaml.MappingNode):
        structs = [kind for kind in map(_bare, members) if isinstance(kind, inspect.StructType)]
        if len(structs) > 1:
            return _choose_struct(node, structs)
    for member in members:
        if len(members) == 1 or _fits(node, _bare(member)):
            return member
    _mismatch(node, union, key)


def _fits(node: yaml.Node, kind: inspect.Type) -> bool:
    if not isinstance(node, yaml.ScalarNode):
        return isinstance(kind, _MAPPINGS if isinstance(node, yaml.MappingNode) else _SEQUENCES)
    try:
        _scalar(node, kind)
    except (ValueError, KeyError):
        return False
    return True


def _choose_struct(node: yaml.MappingNode, structs: list[inspect.StructType]) -> inspect.StructType:
    """By the tag (`check: files`), or else by a key that is named as the tag is (`script: a.py`)."""
    given = entries(node)
    by_tag = {str(struct.tag): struct for struct in structs}
    tag_field = str(structs[0].tag_field)
    if tag_field in given:
        tag = given[tag_field][1]
        if not isinstance(tag.value, str) or tag.value not in by_tag:
            fail(tag, f"unknown {tag_field} {_found(tag)}", suggest(str(tag.value), by_tag))
        return by_tag[tag.value]
    keyed = [tag for tag, struct in by_tag.items() if any(f.encode_name == tag for f in struct.fields)]
    if chosen := [tag for tag in keyed if tag in given]:
        return by_tag[chosen[0]]
    deciding = keyed if len(keyed) == len(by_tag) else [tag_field, *keyed]
    known = {field.encode_name for struct in structs for field in struct.fields}
    for name, (name_node, _) in given.items():
        if name not in known:
            fail(name_node, f"unknown key '{name}'", suggest(name, {*known, *deciding}))
    fail(node, "nothing says what kind of item this is", f"Add one of the keys: {', '.join(deciding)}.")


def _mismatch(node: yaml.Node, kind: inspect.Type, key: str) -> NoReturn:
    subject = f"'{key}'" if key else "the file"
    remedy = f"Give {subject} {expected(kind)}."
    if isinstance(choices := _bare(kind), inspect.LiteralType):
        remedy = suggest(str(node.value), map(str, choices.values))
    fail(node, f"expected {expected(kind)} for {subject}, found {_found(node)}", remedy)


def _found(node: yaml.Node) -> str:
    if isinstance(node, yaml.ScalarNode):
        return repr(node.value[:80]) if node.value else "nothing"
    return "a mapping" if isinstance(node, yaml.MappingNode) else "a list"


def expected(described: inspect.Type) -> str:
    """Returns the type in words, such as "a whole number (at least 1)"."""
    if isinstance(described, inspect.Metadata) and described.extra and "expected" in described.extra:
        return str(described.extra["expected"])
    kind = _bare(described)
    if isinstance(kind, inspect.UnionType):
        members = (member for member in kind.types if not isinstance(member, inspect.NoneType))
        return " or ".join(dict.fromkeys(map(expected, members)))
    if isinstance(kind, inspect.LiteralType):
        return " or ".join(f"'{value}'" for value in kind.values)
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        bounds = {"at least": kind.ge, "above": kind.gt, "at most": kind.le}
        limits = " and ".join(f"{words} {bound}" for words, bound in bounds.items() if bound is not None)
        noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
        return f"{noun} ({limits})" if limits else noun
    if isinstance(kind, inspect.BoolType):
        return "true or false"
    return (
        "a list" if isinstance(kind, _SEQUENCES) else "a mapping" if isinstance(kind, _MAPPINGS) else "text"
    )
