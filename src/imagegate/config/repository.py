"""A release repository: the folder that a team owns, and the way to each file in it."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from imagegate.config.channels import ReleaseConfig
from imagegate.config.kernel import KernelSettings
from imagegate.config.pins import Pins
from imagegate.config.reading import yaml_file
from imagegate.config.reading.convert import convert, entries, fail
from imagegate.config.reading.text import shown
from imagegate.config.variant import VariantConfig
from imagegate.errors import BadInput, Drift, suggest
from imagegate.reference import Reference

POLICY_FILE = "imagegate.yaml"
DEFAULT_VARIANT = "cpu"
_MERGED_MAPPINGS = ("env", "labels", "build_args", "secrets")


@dataclass(frozen=True)
class Repository:
    """The folder that holds imagegate.yaml. Each method reads its files anew."""

    root: Path

    @classmethod
    def find_if_any(cls) -> "Repository | None":
        """Returns the repository at or above the working folder, or None."""
        start = Path.cwd()
        return next((cls(top) for top in (start, *start.parents) if (top / POLICY_FILE).is_file()), None)

    @classmethod
    def find(cls) -> "Repository":
        """Returns the repository as `find_if_any` does. Raises BadInput if there is none."""
        if found := cls.find_if_any():
            return found
        raise BadInput(
            f"no {POLICY_FILE} in {Path.cwd()} or above it",
            remedy="Change to a release repository, or make one: imagegate init DIR",
        )

    def config(self) -> ReleaseConfig:
        """Returns the settings of imagegate.yaml."""
        return yaml_file.load(self.root / POLICY_FILE, ReleaseConfig)

    def kernel_settings(self) -> KernelSettings:
        """Returns the settings of kernels/settings.yaml, or the defaults if there is no such file."""
        path = self.root / "kernels" / "settings.yaml"
        return yaml_file.load(path, KernelSettings) if path.exists() else KernelSettings()

    def names(self, folder: str, file_name: str) -> list[str]:
        """Returns the subfolders of `folder` that hold `file_name`: `names("overlays", "overlay.yaml")`."""
        return sorted(path.parent.name for path in (self.root / folder).glob(f"*/{file_name}"))

    def definition(self, folder: str, name: str, file_name: str) -> Path:
        """Returns the path `folder/name/file_name`. Raises BadInput, with the names that exist, if it is missing."""
        path = self.root / folder / name / file_name
        if Path(name).name != name or name == ".." or not path.is_file():
            raise BadInput(
                f"{shown(path)} does not exist", remedy=suggest(name, self.names(folder, file_name))
            )
        return path

    def file(self, relative: str, named_by: str) -> Path:
        """Returns the file or folder that a setting names. Raises BadInput unless it exists inside the repository."""
        path = self.root / relative
        if not path.resolve().is_relative_to(self.root.resolve()):
            raise BadInput(
                f"{named_by} names {relative}, which is outside the release repository",
                remedy="Move it inside, and name it by its path from there.",
            )
        if not path.exists():
            raise BadInput(
                f"{named_by} names {relative}, which does not exist",
                remedy=f"Create it, or correct the path, which starts at {self.root}",
            )
        return path

    def variant_names(self) -> list[str]:
        """Returns the names of the variants, sorted."""
        return self.names("images", "image.yaml")

    def choose_variant(self, name: str) -> str:
        """Returns `name` if one was given, or else the only variant's name, or else `cpu`."""
        if name:
            return name
        names = self.variant_names()
        if len(names) == 1:
            return names[0]
        if DEFAULT_VARIANT in names:
            return DEFAULT_VARIANT
        raise BadInput("no variant was named", remedy=f"Add --variant=NAME. {suggest('', names)}")

    def variant_path(self, name: str) -> Path:
        """Returns the path of the variant's image.yaml, which must exist."""
        return self.definition("images", name, "image.yaml")

    def variant(self, name: str) -> VariantConfig:
        """Returns the variant's image.yaml, merged with those that it extends."""
        node = self._inherited(name, ())
        try:
            Reference.parse(f"localhost/{name}")
        except BadInput as error:
            raise BadInput(
                f"images/{name}: a variant's name is part of its image's, and this one cannot be",
                remedy="Rename the folder, with lower-case letters, digits and '-' alone.",
            ) from error
        return convert(node, VariantConfig)

    def lineage(self, name: str) -> list[str]:
        """Returns the variant's name, then those of the variants that it extends, nearest first."""
        parent = _fields(yaml_file.compose(self.variant_path(name))).get("extends")
        return [name, *(self.lineage(parent[1].value) if parent and parent[1].value else [])]

    def cache_archives(self, name: str, config: VariantConfig) -> tuple[str, ...]:
        """Returns the files that `warm-up` wrote for the variant, if it ships them, by their paths from the root."""
        found = (self.root / "caches" / name).glob("[!.]*.*.*.tar") if config.compile_caches else ()
        return tuple(sorted(path.relative_to(self.root).as_posix() for path in found))

    def pins_path(self, name: str) -> Path:
        """Returns the path of the variant's pin file, which need not exist."""
        return self.root / "pins" / f"{name}.yaml"

    def pins_if_any(self, name: str) -> Pins | None:
        """Returns the variant's pins, or None if it has no pin file."""
        path = self.pins_path(name)
        return yaml_file.load(path, Pins) if path.exists() else None

    def pins(self, name: str) -> Pins:
        """Returns the variant's pins. Raises Drift if it has no pin file."""
        self.variant_path(name)
        if pins := self.pins_if_any(name):
            return pins
        raise Drift(
            f"the variant {name} is not pinned: {shown(self.pins_path(name))} does not exist",
            remedy=f"Run: invoke pin --variant={name}   (add --base=REF to use another image as its base)",
        )

    def _inherited(self, name: str, descendants: tuple[str, ...]) -> yaml.Node:
        """Merged as nodes, so that an error still names the file that holds the line."""
        node = yaml_file.compose(self.variant_path(name))
        own = _fields(node)
        if "extends" not in own or not (parent_name := convert(own["extends"][1], str)):
            return node
        if parent_name in (name, *descendants):
            fail(own["extends"][1], f"'{parent_name}' extends itself", "Remove one `extends` of the circle.")
        merged = _fields(self._inherited(parent_name, (*descendants, name)))
        for key, (key_node, value) in own.items():
            merged[key] = (key_node, _merge(key, merged[key][1], value) if key in merged else value)
        return yaml.MappingNode(node.tag, list(merged.values()), node.start_mark, node.end_mark)


def _fields(node: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """Empty for what is no mapping: that mistake is reported when the node is converted."""
    return entries(node) if isinstance(node, yaml.MappingNode) else {}


def _merge(key: str, inherited: yaml.Node, own: yaml.Node) -> yaml.Node:
    match inherited, own:
        case yaml.MappingNode(), yaml.MappingNode() if key in _MERGED_MAPPINGS:
            pairs = list({**_fields(inherited), **_fields(own)}.values())
            return yaml.MappingNode(own.tag, pairs, own.start_mark, own.end_mark)
        case yaml.SequenceNode(), yaml.SequenceNode() if key == "stages":
            replaced = [_stage_name(stage) for stage in own.value]
            kept = [stage for stage in inherited.value if _stage_name(stage) not in replaced]
            return yaml.SequenceNode(own.tag, [*kept, *own.value], own.start_mark, own.end_mark)
    return own


def _stage_name(stage: yaml.Node) -> object:
    return named[1].value if (named := _fields(stage).get("name")) else stage
