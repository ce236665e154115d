"""Where a Helm values, Kustomize or Compose file names an image, and how a digest is written there."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from yaml import Node, ScalarNode

from imagegate.config.reading.text import shown
from imagegate.errors import BadInput
from imagegate.reference import Reference
from imagegate.workflows.handoff.yaml_text import Splice, YamlText, children, text_of

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
# In the order in which they win.
_NAME_KEYS = ("newName", "repository", "repo", "image", "name")
_TAG_KEYS = ("newTag", "tag", "imageTag")
_DIGEST_KEYS = ("digest", "imageDigest")
# What stands before the tag or the digest.
_NAME = re.compile(r"(?:[^/@]+/)*[^/:@]*")


@dataclass(frozen=True)
class _Place:
    """A scalar that holds a whole reference, or a mapping that holds its parts."""

    keys: str
    node: Node
    # The image's name, as the file spells it. Empty where it leaves that to another file.
    name: str
    tag: Node | None = None
    digest: Node | None = None
    # Kustomize reads a `digest` that is added. A chart would pass it over in silence.
    takes_digest: bool = False

    @property
    def repository(self) -> str | None:
        """The repository of that name, or None where a variable stands in it."""
        with contextlib.suppress(BadInput):
            return Reference.parse(self.name).repository
        return None

    @property
    def written(self) -> tuple[Node, ...]:
        """The nodes that hold the version. Places that share them through an alias are one."""
        return tuple(filter(None, [self.tag, self.digest])) or (self.node,)

    def __str__(self) -> str:
        return f"--key={self.keys}   (line {self.node.start_mark.line + 1}: {self.name or 'no name'})"


def with_digest(path: Path, keys: Sequence[str], reference: Reference, tag: str) -> bytes:
    """Returns the file's bytes with the digest at these keys, or at the one place that names the repository.

    `tag` stands before the digest for a chart that has a key for nothing else. Raises BadInput.
    """
    file = YamlText.read(path)
    data = file.spliced(_splices(file, keys, reference, tag))
    with contextlib.suppress(BadInput):
        result = YamlText(path, data)
        if result.spliced(_splices(result, keys, reference, tag)) == data:
            return data
    raise BadInput(
        f"{shown(path)}: the image is written in a form that cannot be changed in place",
        remedy="Put each of its keys on one line with its value, and run the command again.",
    )


def _splices(file: YamlText, keys: Sequence[str], reference: Reference, tag: str) -> list[Splice]:
    places = list(_places(file))
    chosen = [_at(file, places, key, reference) for key in keys] or [_only(file, places, reference)]
    for place in chosen:
        _refuse_sharing(file, place, places)
    return [splice for place in chosen for splice in _written(file, place, reference, tag)]


def _places(file: YamlText) -> Iterator[_Place]:
    kinds = {text_of(children(root).get("kind")) for root in file.roots}
    is_kustomization = file.path.name in _KUSTOMIZATIONS or bool(kinds & {"Kustomization", "Component"})
    parts: set[str] = set()
    for keys, node in file.walk():
        if isinstance(node, ScalarNode):
            if keys.lower().endswith("image") and keys not in parts:
                yield _Place(keys, node, _name_in(text_of(node)))
            continue
        values = {key: value for key, value in children(node).items() if isinstance(value, ScalarNode)}
        tag, digest = _first(values, _TAG_KEYS), _first(values, _DIGEST_KEYS)
        takes_digest = is_kustomization and keys.split(".")[-2:-1] == ["images"] and bool(values)
        name = next(filter(None, (text_of(values.get(key)) for key in _NAME_KEYS)), "")
        # A whole reference beside a `tag` is not put together with it.
        if name == text_of(values.get("image")) != _name_in(name):
            continue
        if tag or digest or takes_digest or "repository" in values:
            parts.add(f"{keys}.image".lstrip(".") if name == text_of(values.get("image")) else "")
            name = "/".join(filter(None, [text_of(values.get("registry")), _name_in(name)]))
            yield _Place(keys, node, name, tag, digest, takes_digest)


def _first(values: Mapping[str, Node], keys: Sequence[str]) -> Node | None:
    return next((values[key] for key in keys if key in values), None)


def _name_in(reference: str) -> str:
    return found[0] if (found := _NAME.match(reference)) else ""


def _only(file: YamlText, places: Sequence[_Place], reference: Reference) -> _Place:
    ours = {place.written: place for place in reversed(places) if place.repository == reference.repository}
    if len(ours) == 1:
        return next(iter(ours.values()))
    if ours:
        raise BadInput(
            f"{shown(file.path)} names {reference.repository} in {len(ours)} places",
            details=[str(place) for place in reversed(ours.values())],
            remedy="Nothing was written. Add --key for each one that is meant.",
        )
    raise _missing(file, places, f"does not name {reference.repository}")


def _at(file: YamlText, places: Sequence[_Place], key: str, reference: Reference) -> _Place:
    parent, _, last = key.rpartition(".")
    names = [key, *([parent] if last in (*_NAME_KEYS, *_TAG_KEYS, *_DIGEST_KEYS) else []), f"{key}.image"]
    place = next((place for name in names for place in places if place.keys == name), None)
    if place is None:
        raise _missing(file, places, f"names no image at {key}")
    if (first := next(other for other in places if other.written == place.written)) is not place:
        raise BadInput(
            f"{shown(file.path)}: {key} is an alias of {first.keys}, so one cannot change without the other",
            remedy=f"Nothing was written. Give it a value of its own, or change both with --key={first.keys}",
        )
    # A mirror has the same digests under another host and path. Another image does not.
    if place.repository and place.repository.rpartition("/")[2] != reference.path.rpartition("/")[2]:
        raise BadInput(
            f"{shown(file.path)}: {key} names {place.name}, and the release is in {reference.repository}",
            remedy="Nothing was written. Correct --key, or write the release's repository there.",
        )
    return place


def _missing(file: YamlText, places: Sequence[_Place], problem: str) -> BadInput:
    return BadInput(
        f"{shown(file.path)} {problem}",
        details=[str(place) for place in places[:20]],
        remedy="Nothing was written. Add the image to the file"
        + (", or name one of these." if places else "."),
    )


def _refuse_sharing(file: YamlText, place: _Place, places: Sequence[_Place]) -> None:
    """A tag that is an alias may also be a label's value, or another image's tag."""
    own = {other.node for other in places if other.repository == place.repository}
    for keys, node in file.walk():
        for key, value in children(node).items() if node not in own else ():
            if value in (place.tag, place.digest):
                other = f"{keys}.{key}".lstrip(".")
                raise BadInput(
                    f"{shown(file.path)}:{value.start_mark.line + 1}: {place.keys} shares its version with {other}",
                    remedy="Nothing was written. Give the image a `tag` or `digest` that is no alias, and has none.",
                )


def _written(file: YamlText, place: _Place, reference: Reference, tag: str) -> Iterator[Splice]:
    digest = str(reference.digest)
    if isinstance(place.node, ScalarNode):
        # A variable may stand for the tag as well, unless it is only in what leads to the image's own name.
        is_name = place.repository or place.name.rpartition("/")[2] == reference.path.rpartition("/")[2]
        yield file.replacing(place.node, f"{place.name if is_name else reference.repository}@{digest}")
    elif place.tag and ("@" in text_of(place.tag) or not (place.digest or place.takes_digest)):
        yield file.replacing(place.tag, f"{tag}@{digest}")
        if place.digest and text_of(place.digest):
            yield file.replacing(place.digest, digest)
    elif place.digest:
        yield file.replacing(place.digest, digest)
    elif place.takes_digest:
        yield file.adding(place.node, "digest", digest)
    else:
        raise BadInput(
            f"{shown(file.path)}:{place.node.start_mark.line + 1}: {place.keys} has neither `digest` nor `tag`",
            remedy='Nothing was written. Add the one that the chart reads, as in: tag: ""',
        )
