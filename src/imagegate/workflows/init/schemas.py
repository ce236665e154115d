"""JSON Schemas of the YAML files, from the classes that read them.

msgspec describes what msgspec reads. `config.reading.convert` also takes any scalar as text, an item's kind from
its keys, and keys that start with `x-`, so each schema is widened to match.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from imagegate.config.channels import ReleaseConfig
from imagegate.config.kernel import Kernel, KernelSettings
from imagegate.config.overlay import Overlay
from imagegate.config.reading.text import shown
from imagegate.config.recipe import Recipe
from imagegate.config.repository import Repository
from imagegate.config.toolchain import Toolchain
from imagegate.config.variant import VariantConfig
from imagegate.host import storage
from imagegate.workflows.results import Result

FOLDER = ".schemas"
Schema = dict[str, Any]
_REFERENCE = "#/definitions/"


@dataclass(frozen=True)
class FileKind:
    """One kind of YAML file, and the class that reads it."""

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


class WrittenSchemas(Result):
    """The path of each schema, by the glob of the files that it describes."""

    schemas: dict[str, Path]

    def rows(self) -> list[tuple[str, str]]:
        """Returns each glob with its schema's path, as messages name it."""
        return [(pattern, shown(path)) for pattern, path in self.schemas.items()]


def write(out: str, dry: bool) -> WrittenSchemas:
    """Writes every schema into the folder `out`, or else into the repository's own."""
    folder = Path(out).expanduser().absolute() if out else Repository.find().root / FOLDER
    for name, data in () if dry else files().items():
        storage.write_atomically(folder / name, data)
    return WrittenSchemas({kind.pattern: folder / f"{kind.name}.json" for kind in KINDS})


def files() -> dict[str, bytes]:
    """Returns the JSON of every schema, by its file's name."""
    return {f"{kind.name}.json": (json.dumps(schema_of(kind), indent=1) + "\n").encode() for kind in KINDS}


def schema_of(kind: FileKind) -> Schema:
    """Returns the JSON Schema, in draft 7, of one kind of file."""
    _, definitions = msgspec.json.schema_components([kind.settings], ref_template=_REFERENCE + "{name}")
    for definition in definitions.values():
        _widen(definition, definitions, has_settings=kind.settings is Overlay)
    top = definitions.pop(kind.settings.__name__)
    if kind.settings is VariantConfig:
        # What a variant must have, it may inherit.
        top["anyOf"] = [{"required": top.pop("required")}, {"required": ["extends"]}]
    draft = "http://json-schema.org/draft-07/schema#"
    return {"$schema": draft, **top, "title": kind.pattern, "definitions": definitions}


def description(kind: inspect.Type) -> str:
    """Returns the help text that a key's annotation holds, or nothing."""
    if not isinstance(kind, inspect.Metadata):
        return ""
    return str((kind.extra_json_schema or {}).get("description", ""))


def summary(kind: inspect.StructType) -> str:
    """Returns a settings class's docstring on one line."""
    return " ".join((kind.cls.__doc__ or "").split())


def _widen(schema: Schema, definitions: dict[str, Schema], has_settings: bool) -> None:
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for part in filter(None, [*inner, schema.get("items"), schema.get("additionalProperties")]):
        _widen(part, definitions, has_settings)
    if "$ref" in schema and len(schema) > 1:
        # Draft 7 ignores whatever stands beside a reference.
        schema["allOf"] = [{"$ref": schema.pop("$ref")}]
    if "properties" in schema:
        schema.update(patternProperties={"^x-": {}}, additionalProperties=False)
    elif schema.get("type") == "string":
        schema["type"] = ["string", "number", "boolean"]
    elif has_settings and schema.get("type") in ("boolean", "integer", "number"):
        # In an overlay, `${name}` may stand for a value of any type.
        schema.update(type=[schema["type"], "string"], pattern=r"\$\{\w+\}")
    union = schema.pop("discriminator", {})
    for tag, reference in union.get("mapping", {}).items():
        member, key = definitions[reference.removeprefix(_REFERENCE)], union["propertyName"]
        member["properties"][key]["description"] = member.get("description", "")
        # A key of the kind's name, such as `script:`, may stand for the tag.
        member["required"] = [name for name in member["required"] if name != key]
        member["anyOf"] = [{"required": [name]} for name in (key, tag) if name in member["properties"]]
