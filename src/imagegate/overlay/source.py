"""An overlay's folder, read once into values. Everything after this works on bytes alone."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import yaml
from msgspec import structs

from imagegate.config import overlay as schema
from imagegate.config.overlay import Overlay, several
from imagegate.config.overlay_pins import OverlayPin
from imagegate.config.reading import yaml_file
from imagegate.config.reading.convert import convert, entries, fail, place
from imagegate.config.reading.text import shown
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Drift
from imagegate.overlay import contents
from imagegate.overlay.contents import AddedFiles, Content
from imagegate.overlay.diffs.files import series_by_path
from imagegate.overlay.diffs.series import Series
from imagegate.overlay.document import Unfit
from imagegate.overlay.edits.kinds import check_code
from imagegate.overlay.paths import in_image

DEFINITION = "overlay.yaml"


@dataclass(frozen=True)
class FileEdit:
    """One edit in one file, with what the edit brings: the file's new content, or its part of a diff."""

    edit: schema.Edit
    path: str
    content: Content | None = None
    diff: Series | None = None

    @property
    def is_whole(self) -> bool:
        """Returns whether it sets all of the file, and does not look for places in it."""
        return self.content is not None or (self.diff is not None and self.diff.is_whole)

    @property
    def is_scripted(self) -> bool:
        """Returns whether it is what a script made of the file."""
        return isinstance(self.edit, schema.Run)

    @property
    def sees_links(self) -> bool:
        """Returns whether it takes a link or a folder at its path for what it is, and does not look through it."""
        return self.is_scripted or (self.diff is not None and self.diff.sees_links)

    @property
    def origin(self) -> str | None:
        """Returns the file that a diff renames or copies to this one, or None."""
        return self.diff.origin if self.diff else None


@dataclass(frozen=True)
class OverlaySource:
    """An overlay's definition, with all the files and diffs that it brings."""

    name: str
    folder: Path
    definition: Overlay
    # With those for a desktop's litter, which `steps` leaves out.
    all_steps: tuple[FileEdit, ...]
    empty_folders: tuple[str, ...] = ()
    kept_litter: frozenset[str] = frozenset()
    # The folder's files, if it has a script.
    script_files: AddedFiles | None = None
    # By the id of each script that was tried: why it gave no steps, or "" if it worked.
    script_failures: Mapping[str, str] = field(default_factory=dict)

    @property
    def scripts(self) -> tuple[schema.Run, ...]:
        """Returns its `run` edits. They have no steps until `with_script` adds those."""
        return tuple(edit for edit in self.definition.edits if isinstance(edit, schema.Run))

    def up_to(self, script: schema.Run) -> "OverlaySource":
        """Returns the overlay with only the edits that stand before this script."""
        edits = self.definition.edits[: self.definition.edits.index(script)]
        ids = {edit.id for edit in edits}
        steps = tuple(step for step in self.all_steps if step.edit.id in ids)
        return replace(self, definition=structs.replace(self.definition, edits=edits), all_steps=steps)

    def with_script(
        self, script: schema.Run, results: Mapping[str, Content], failure: str = ""
    ) -> "OverlaySource":
        """Returns the overlay with what this script made of each file, in place of what it made before."""
        order = {edit.id: number for number, edit in enumerate(self.definition.edits)}
        steps = [step for step in self.all_steps if step.edit.id != script.id]
        steps += (FileEdit(script, path, content) for path, content in results.items())
        steps.sort(key=lambda step: order[step.edit.id])
        return replace(
            self, all_steps=tuple(steps), script_failures={**self.script_failures, script.id: failure}
        )

    def as_pinned(self, pins: Iterable[OverlayPin]) -> "OverlaySource":
        """Returns the overlay whose diffs keep the places that these pins gave them, even where git finds none."""
        if not any(step.diff for step in self.all_steps):
            return self
        pinned = {(edit.id, edit.file) for pin in pins if pin.name == self.name for edit in pin.edits}
        steps = (
            replace(step, diff=replace(step.diff, anchoring="none"))
            if step.diff and (step.edit.id, step.path) in pinned
            else step
            for step in self.all_steps
        )
        return replace(self, all_steps=tuple(steps))

    @cached_property
    def litter(self) -> frozenset[str]:
        """Returns the paths that a desktop's litter among its files, such as `.DS_Store`, would take."""
        return frozenset(step.path for step in self.all_steps if step.content and step.content.is_litter)

    @cached_property
    def steps(self) -> tuple[FileEdit, ...]:
        """Returns what it does to each file, without the litter that is not kept."""
        left_out = self.litter - self.kept_litter
        return tuple(step for step in self.all_steps if step.path not in left_out)

    def keeping(self, paths: Collection[str]) -> "OverlaySource":
        """Returns the overlay that brings the litter at these paths all the same."""
        kept = frozenset(path for path in self.litter if path in paths)
        return replace(self, kept_litter=kept) if kept else self

    def paths(self) -> tuple[str, ...]:
        """Returns every file that it reads or writes: absolute, or as Python imports it."""
        return tuple(dict.fromkeys(path for step in self.steps for path in (step.path, step.origin) if path))

    @property
    def origin(self) -> str:
        """Returns the path that a user edits to change it, for messages."""
        definition = self.folder / DEFINITION
        return shown(definition if definition.is_file() else self.folder)


def link_paths(sources: Iterable[OverlaySource]) -> set[str]:
    """Returns the paths at which the first edit to come takes a link or a folder for what it is."""
    first: dict[str, bool] = {}
    for step in (step for source in sources for step in source.steps):
        first.setdefault(step.path, step.sees_links)
    return {path for path, sees_links in first.items() if sees_links}


def load_overlay(repository: Repository, name: str) -> OverlaySource:
    """Returns the overlay in `overlays/NAME` of the release repository."""
    return read_overlay(repository.definition("overlays", name, DEFINITION).parent)


def load_definition(repository: Repository, name: str) -> Overlay:
    """Returns what overlay.yaml says, without reading or fetching the files that it brings."""
    return convert(_composed(repository.definition("overlays", name, DEFINITION)), Overlay)


def _composed(path: Path) -> yaml.Node:
    root = yaml_file.compose(path)
    return _with_settings(root) if isinstance(root, yaml.MappingNode) else root


def read_overlay(folder: Path) -> OverlaySource:
    """Returns the overlay in a folder. Raises BadInput or Drift with the line of the edit that is at fault."""
    root = _composed(folder / DEFINITION)
    definition = convert(root, Overlay)
    assert isinstance(root, yaml.MappingNode)
    steps: list[FileEdit] = []
    empty_folders: list[str] = []
    for edit, node in zip(definition.edits, entries(root)["edits"][1].value, strict=True):
        try:
            more_steps, more_folders = _steps(edit, folder)
        except Unfit as error:
            fail(node, f"edit {edit.id}: {error}", "Correct the edit, and run the command again.")
        except (BadInput, Drift) as error:
            problem = f"{place(node)}: edit {edit.id}: {error.problem}"
            raise type(error)(problem, details=error.details, remedy=error.remedy) from error
        steps += more_steps
        empty_folders += more_folders
    source = OverlaySource(folder.absolute().name, folder, definition, tuple(steps), tuple(empty_folders))
    return replace(source, script_files=contents.of_folder(folder, folder)) if source.scripts else source


def folder_overlay(name: str, folder: Path) -> OverlaySource:
    """Returns an overlay that copies each file of `folder` to its path from there."""
    edit = schema.Copy(id=name, copy=".")
    steps, empty_folders = _placed(edit, contents.of_folder(folder, folder), [""])
    return OverlaySource(name, folder, Overlay(edits=(edit,)), tuple(steps), tuple(empty_folders))


def _with_settings(root: yaml.MappingNode) -> yaml.MappingNode:
    """`${name}` is replaced in the nodes, so that a setting can be a number, and errors keep their lines."""
    keys = entries(root)
    _, declared = keys.get("settings", (None, None))
    if "edits" not in keys or not isinstance(declared, yaml.MappingNode):
        return root
    settings = convert(declared, dict[str, str])
    unused = set(settings)

    def filled(node: yaml.Node) -> yaml.Node:
        def value(found: re.Match[str]) -> str:
            unused.discard(found[1])
            return settings.get(found[1], found[0])

        if isinstance(node, yaml.ScalarNode):
            text = re.sub(r"\$\{(\w+)\}", value, node.value)
            return yaml.ScalarNode(node.tag, text, node.start_mark, node.end_mark, node.style)
        if isinstance(node, yaml.MappingNode):
            pairs = [(key, filled(item)) for key, item in node.value]
            return yaml.MappingNode(node.tag, pairs, node.start_mark, node.end_mark)
        return yaml.SequenceNode(node.tag, list(map(filled, node.value)), node.start_mark, node.end_mark)

    keys["edits"] = (keys["edits"][0], filled(keys["edits"][1]))
    for name in sorted(unused):
        key, _ = entries(declared)[name]
        fail(key, f"no edit uses the setting '{name}'", f"Use ${{{name}}}, or remove it.")
    return yaml.MappingNode(root.tag, list(keys.values()), root.start_mark, root.end_mark)


def _steps(edit: schema.Edit, folder: Path) -> tuple[list[FileEdit], list[str]]:
    """The edit's steps, and the empty folders that it brings."""
    if isinstance(edit, schema.Run):
        return [], []
    files = tuple(dict.fromkeys(map(in_image, several(edit.file))))
    if not files and not isinstance(edit, schema.Diff | schema.Wheel):
        raise BadInput("the key 'file' is missing", remedy="Add 'file: ...' there.")
    if isinstance(edit, schema.Diff):
        diffs = series_by_path(edit, files, folder)
        return [FileEdit(edit, path, diff=diff) for path, diff in diffs.items()], []
    if isinstance(edit, schema.Copy | schema.Delete | schema.Wheel | schema.Prebuilt):
        return _placed(edit, contents.of_edit(edit, folder), files or [""])
    check_code(edit)
    return [FileEdit(edit, file) for file in files], []


def _placed(edit: schema.Edit, tree: AddedFiles, roots: Collection[str]) -> tuple[list[FileEdit], list[str]]:
    def paths(names: Iterable[str]) -> list[tuple[str, str]]:
        return [(in_image(posixpath.join(root, name)), name) for root in roots for name in names]

    steps = [FileEdit(edit, path, tree.files[name]) for path, name in paths(tree.files)]
    return steps, [path for path, _ in paths(tree.empty_folders)]
