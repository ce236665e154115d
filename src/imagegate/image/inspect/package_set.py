"""What is wrong with a Python environment's set of packages, and was not so in the base. No I/O."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version


class Distribution(msgspec.Struct, frozen=True):
    """One `dist-info` or `egg-info`, named `entry`, in `folder`."""

    folder: str
    entry: str
    # Normalised, as PEP 503 has it.
    name: str
    version: str
    requires: tuple[str, ...]
    tags: tuple[str, ...]
    # The base has no distribution of this name and version in this folder.
    is_new: bool
    # Whether any file of its RECORD is beside it, and the CPUs of its libraries. Read only if something is new.
    has_files: bool = True
    processors: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Environment(msgspec.Struct, frozen=True):
    """What one Python finds. Folders and distributions are in the order of its search path."""

    folders: tuple[str, ...]
    markers: dict[str, str]
    processor: str
    distributions: tuple[Distribution, ...]
    # Two positions in `distributions`, and a file that both install with different contents.
    shared_files: tuple[tuple[int, int, str], ...]

    def clashes(self) -> Iterator[tuple[Distribution, Distribution, str]]:
        """Yields each pair that shares a file, in the order of their names, and that file."""
        for *positions, file in self.shared_files:
            first, second = sorted((self.distributions[at] for at in positions), key=lambda each: each.name)
            yield first, second, file


@dataclass(frozen=True)
class Flaw:
    """One thing that is wrong. Accepting any of `names` accepts it."""

    names: tuple[str, ...]
    message: str


def known_flaws(base: Environment) -> list[str]:
    """Returns the keys of the flaws that a base has, which `introduced_flaws` takes as `known`."""
    keys = {f"{first.name}&{second.name}" for first, second, _ in base.clashes()}
    anywhere = _winners(base.distributions)
    for folder in base.folders:
        beside = [each for each in base.distributions if each.folder == folder]
        installed = anywhere | _winners(beside)
        for each in beside:
            keys |= {f"{each.name}>{_name(need)}" for need in _unmet(each, installed, base.markers)}
            keys |= {f"{each.name}@"} if _foreign_build(each, base) else set()
    return sorted(keys)


def introduced_flaws(
    environment: Environment, base: Mapping[str, Collection[str]], known: Collection[str]
) -> list[Flaw]:
    """Returns the flaws that the base did not have. `base` lists its `name==version`s by folder."""
    found = _Comparison(environment, base, known)
    return [*found.replaced(), *found.doubled(), *found.unmet(), *found.shared(), *found.foreign()]


@dataclass(frozen=True)
class _Comparison:
    environment: Environment
    base: Mapping[str, Collection[str]]
    known: Collection[str]

    @cached_property
    def now(self) -> dict[str, Distribution]:
        return _winners(self.environment.distributions)

    @cached_property
    def before(self) -> dict[str, str]:
        """The versions that the same search path finds in the base."""
        return self._versions(self.environment.folders)

    def _versions(self, folders: Collection[str]) -> dict[str, str]:
        pairs = [each.partition("==") for folder in folders for each in self.base.get(folder, ())]
        return {name: version for name, _, version in reversed(pairs)}

    def replaced(self) -> Iterator[Flaw]:
        # A new virtual environment hides the vendor's build as well as an install over it does.
        hidden = {n: v for n, v in self._versions(self.base).items() if n in self.now and self.now[n].is_new}
        for name, old in (hidden | self.before).items():
            local, new = old.partition("+")[2], self.now.get(name)
            if local and (new is None or (new.is_new and new.version.partition("+")[2] != local)):
                fate = f"replaced by {new.version}" if new else "removed"
                yield Flaw((name,), f"{name} {old}, the base's own build, was {fate}")

    def doubled(self) -> Iterator[Flaw]:
        for other in self.environment.distributions:
            first = self.now[other.name]
            if first.version == other.version or not (first.is_new or other.is_new):
                continue
            # pip leaves a system's copy alone, and puts a whole new one ahead of it.
            is_ahead = first.folder != other.folder and first.is_new
            if not (is_ahead and (first.has_files or not other.has_files)):
                places = " and ".join(f"{each.folder}/{each.entry}" for each in (first, other))
                yield Flaw((first.name,), f"{first.name} is installed twice: {places}")

    def unmet(self) -> Iterator[Flaw]:
        if {name: each.version for name, each in self.now.items()} == self.before:
            return
        for each in self.now.values():
            for need in _unmet(each, self.now, self.environment.markers):
                name = _name(need)
                if each.is_new:
                    was_unmet = each.name in self.before and f"{each.name}>{name}" in self.known
                else:
                    was_unmet = not _meets(self.before.get(name), need)
                if not was_unmet:
                    found = self.now.get(name) or f"no {name}"
                    message = f"{each} needs {need.name}{need.specifier}, and the image has {found}"
                    yield Flaw((each.name, name), message)

    def shared(self) -> Iterator[Flaw]:
        for first, second, file in self.environment.clashes():
            names = (first.name, second.name)
            had = "&".join(names) in self.known and all(name in self.before for name in names)
            # A release that a newer one hides may list files that have since moved to another package.
            both_win = self.now[first.name] is first and self.now[second.name] is second
            if both_win and not had and (first.is_new or second.is_new):
                yield Flaw(names, f"{first} and {second} both install {file}, with different contents")

    def foreign(self) -> Iterator[Flaw]:
        environment = self.environment
        for each in self.now.values():
            had = each.name in self.before and f"{each.name}@" in self.known
            python = environment.markers["python_version"]
            if not had and (build := _foreign_build(each, environment)):
                message = f"{each} is built for {build}, and the image is for {environment.processor}"
                yield Flaw((each.name,), message)
            elif each.is_new and each.tags and not any(_suits_python(tag, python) for tag in each.tags):
                message = f"{each} is built for {each.tags[0]}, and the image has Python {python}"
                yield Flaw((each.name,), message)


def _winners(distributions: Collection[Distribution]) -> dict[str, Distribution]:
    winners: dict[str, Distribution] = {}
    for each in distributions:
        winners.setdefault(each.name, each)
    return winners


def _unmet(
    root: Distribution, installed: Mapping[str, Distribution], markers: Mapping[str, str]
) -> Iterator[Requirement]:
    """Its requirements that are not met, with those of the extras that it asks for."""
    asked = [(root, "")]
    # The list grows as it is walked.
    for distribution, extra in asked:
        for need in _requirements(distribution, extra, markers):
            found = installed.get(_name(need))
            if found is None or not _meets(found.version, need):
                yield need
            else:
                asked += [(found, name) for name in sorted(need.extras) if (found, name) not in asked]


def _requirements(
    distribution: Distribution, extra: str, markers: Mapping[str, str]
) -> Iterator[Requirement]:
    for line in distribution.requires:
        if bool(extra) != bool(re.search(r";.*\bextra\b", line)):
            continue
        # Old metadata holds lines that no installer reads any more.
        try:
            need = Requirement(line)
            applies = need.marker is None or need.marker.evaluate({**markers, "extra": extra})
        except (InvalidRequirement, InvalidVersion, UndefinedComparison, UndefinedEnvironmentName):
            continue
        if applies:
            yield need


def _name(need: Requirement) -> str:
    return canonicalize_name(need.name)


def _meets(version: str | None, need: Requirement) -> bool:
    try:
        return version is not None and need.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        # Such a version cannot be ordered, so nothing shows that it is the wrong one.
        return True


def _foreign_build(distribution: Distribution, environment: Environment) -> str | None:
    """What it was built for, if neither its tags nor its libraries suit the image's processor."""
    # NVIDIA's wheels call ARM servers `sbsa`.
    platforms = [p.replace("sbsa", "aarch64") for t in distribution.tags for p in t.split("-")[-1].split(".")]
    own = environment.processor
    if platforms and not any(p == "any" or ("linux" in p and p.endswith(own)) for p in platforms):
        return platforms[0]
    return (
        distribution.processors[0] if distribution.processors and own not in distribution.processors else None
    )


def _suits_python(tag: str, python: str) -> bool:
    bound = re.findall(r"-cp(\d+)[a-z]*-", tag)
    return not bound or bound[0] == python.replace(".", "")
