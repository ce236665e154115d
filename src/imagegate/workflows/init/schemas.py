"""JSON Schemas of the YAML files, from the classes that read them.

msgspec's own generator describes what msgspec reads. These follow `config.convert`, which also takes any
scalar as text, an item's kind from its keys, and keys that start with `x-`.
"""

import json
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import inspect

from imagegate.config.channels import ReleaseConfig
from imagegate.config.kernel import Kernel, KernelSettings
from imagegate.config.overlay import Overlay
from imagegate.config.recipe import Recipe
from imagegate.config.toolchain import Toolchain
from imagegate.config.variant import VariantConfig

FOLDER = ".schemas"
Schema = dict[str, Any]


@dataclass(frozen=True)
class FileKind:
    name: str
    # A glob, from the repository's root.
    pattern: str
    settings: type[msgspec.Struct]


KINDS = (
    FileKind("imagegate", "imagegate.yaml", ReleaseConfig),
    FileKind("image", "images/*/image.yaml", VariantConfig),
    FileKind("overlay", "overlays/*/overlay.yaml", Overlay),
    FileKind("recipe", "images/recipes/*/recipe.yaml", Recipe),
    FileKind("kernel", "kernels/*/kernel.yaml", Kernel),
    FileKind("toolchain", "kernels/toolchains/*.yaml", Toolchain),
    FileKind("kernel-settings", "kernels/settings.yaml", KernelSettings),
)


def files() -> dict[str, bytes]:
    return {f"{kind.name}.json": (json.dumps(schema_of(kind), indent=1) + "\n").encode() for kind in KINDS}


def schema_of(kind: FileKind) -> Schema:
    writer = _Writer(has_settings=kind.settings is Overlay)
    writer.describe(inspect.type_info(kind.settings))
    top = writer.definitions.pop(kind.settings.__name__)
    if kind.settings is VariantConfig:
        # What a variant must have, it may inherit.
        top["anyOf"] = [{"required": top.pop("required")}, {"required": ["extends"]}]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": kind.pattern,
        **top,
        "definitions": writer.definitions,
    }


def description(kind: inspect.Type) -> str:
    if not isinstance(kind, inspect.Metadata):
        return ""
    return str((kind.extra_json_schema or {}).get("description", ""))


def summary(kind: inspect.StructType) -> str:
    return " ".join((kind.cls.__doc__ or "").split())


class _Writer:
    def __init__(self, has_settings: bool) -> None:
        self.definitions: dict[str, Schema] = {}
        # In an overlay, `${name}` may stand for a value of any type.
        self._has_settings = has_settings

    def describe(self, kind: inspect.Type) -> Schema:
        if isinstance(kind, inspect.Metadata):
            inner = self.describe(kind.type)
            if not (text := description(kind)):
                return inner
            # Draft 7 ignores whatever stands beside a reference.
            return {"description": text, **({"allOf": [inner]} if "$ref" in inner else inner)}
        if isinstance(kind, inspect.StructType):
            if (name := kind.cls.__name__) not in self.definitions:
                self.definitions[name] = self._struct(kind)
            return {"$ref": f"#/definitions/{name}"}
        if isinstance(kind, inspect.UnionType):
            return {"anyOf": [self.describe(member) for member in kind.types]}
        if isinstance(kind, inspect.DictType):
            names = self.describe(kind.key_type)
            limited = {key: names[key] for key in ("pattern", "enum") if key in names}
            values = {"type": "object", "additionalProperties": self.describe(kind.value_type)}
            return values | ({"propertyNames": limited} if limited else {})
        if isinstance(kind, inspect.VarTupleType | inspect.ListType):
            return _given(type="array", items=self.describe(kind.item_type), minItems=kind.min_length)
        return self._scalar(kind)

    def _scalar(self, kind: inspect.Type) -> Schema:
        if isinstance(kind, inspect.AnyType):
            return {}
        if isinstance(kind, inspect.NoneType):
            return {"type": "null"}
        if isinstance(kind, inspect.StrType):
            return _given(
                type=["string", "number", "boolean"], pattern=kind.pattern, minLength=kind.min_length
            )
        if isinstance(kind, inspect.LiteralType):
            return {"enum": list(kind.values)}
        if isinstance(kind, inspect.BoolType):
            plain: Schema = {"type": "boolean"}
        elif isinstance(kind, inspect.IntType | inspect.FloatType):
            name = "integer" if isinstance(kind, inspect.IntType) else "number"
            plain = _given(type=name, minimum=kind.ge, exclusiveMinimum=kind.gt, maximum=kind.le)
        else:
            raise NotImplementedError(f"no schema is written for {kind}")
        return (
            {"anyOf": [plain, {"type": "string", "pattern": r"\$\{\w+\}"}]} if self._has_settings else plain
        )

    def _struct(self, kind: inspect.StructType) -> Schema:
        properties = {field.encode_name: self.describe(field.type) for field in kind.fields}
        required = [field.encode_name for field in kind.fields if field.required]
        for field in kind.fields:
            if field.default not in (msgspec.NODEFAULT, None, (), ""):
                properties[field.encode_name]["default"] = msgspec.to_builtins(field.default)
        told: Schema = {}
        if kind.tag_field:
            # A key of the kind's name, such as `script:`, may stand for the tag.
            told = {
                "anyOf": [
                    {"required": [key]}
                    for key in (kind.tag_field, kind.tag)
                    if key in (kind.tag_field, *properties)
                ]
            }
            properties[kind.tag_field] = {"const": kind.tag, "description": summary(kind)}
        return {
            "description": summary(kind),
            "type": "object",
            "properties": properties,
            **({"required": required} if required else {}),
            **told,
            "patternProperties": {"^x-": {}},
            "additionalProperties": False,
        }


def _given(**keys: object) -> Schema:
    return {name: value for name, value in keys.items() if value is not None}
