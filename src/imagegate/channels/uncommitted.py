"""Whether a release rests on files that no commit holds."""

import contextlib
import os
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from imagegate.attest.records import Commit
from imagegate.config.overlay import Copy, Diff, Prebuilt, Run, Wheel
from imagegate.config.repository import POLICY_FILE
from imagegate.errors import BadInput, Reason, Refused
from imagegate.host import git
from imagegate.image.base.recipes import load_recipe
from imagegate.image.build.context import repository_files
from imagegate.image.build.dockerfile.template import template_files
from imagegate.image.variant import Variant
from imagegate.overlay.source import DEFINITION

_MOST_NAMED = 10


def uncommitted_files(variant: Variant) -> tuple[str, ...]:
    """Returns the variant's inputs, its stages' files, and the policy and pins, that differ from the commit.

    Files that git ignores do not count, and outside git none does.
    """
    root = variant.repository.root
    if not (changed := git.uncommitted(root)):
        return ()
    sources = {posixpath.normpath(name) for name in _sources(variant)}
    # A link stays the same when its target changes.
    sources |= {os.path.relpath(os.path.realpath(root / name), os.path.realpath(root)) for name in sources}
    # What is gone cannot be asked whether it was an input, so it counts by where it lay.
    homes = {*map(posixpath.normpath, variant.config.context)}
    homes |= {f"images/{member}" for member in variant.repository.lineage(variant.name)}
    return tuple(
        name
        for name in changed
        if _lies_in(name, sources)
        or (_lies_in(name, homes) and not os.path.lexists(root / name))
        # Git names a submodule as a whole.
        or ((root / name).is_dir() and any(source.startswith(f"{name}/") for source in sources))
    )


def uncommitted_policy(root: Path) -> tuple[str, ...]:
    """Returns the files that say which keys are trusted, and that differ from the commit."""
    return tuple(name for name in git.uncommitted(root) if _lies_in(name, {POLICY_FILE, "pins/keys"}))


def current_commit(root: Path, uncommitted: Sequence[str]) -> Commit | None:
    """Returns the commit as a record names it, or None if there is none."""
    head = git.head(root)
    return (
        Commit(id=head.commit, dirty=bool(uncommitted), time=head.time, remote=head.remote) if head else None
    )


def dirty_reason(files: Sequence[str]) -> Reason:
    """Returns the reason for refusing a release that rests on these uncommitted files."""
    more = f", and {len(files) - _MOST_NAMED} more" if files[_MOST_NAMED:] else ""
    message = f"these differ from the commit: {', '.join(files[:_MOST_NAMED])}{more}"
    return Reason("dirty", None, message, "commit them, or add --allow-dirty, which the release then shows")


def refuse_uncommitted(variant: Variant) -> None:
    """Raises Refused if the release would rest on uncommitted files."""
    if files := uncommitted_files(variant):
        raise Refused(f"{variant.name} has uncommitted changes", [dirty_reason(files)])


def _lies_in(name: str, places: set[str]) -> bool:
    return name in places or any(str(parent) in places for parent in PurePosixPath(name).parents)


def _sources(variant: Variant) -> Iterator[str]:
    """Files, and folders of which every file counts."""
    repository, config = variant.repository, variant.config
    yield from (POLICY_FILE, "pins")
    yield from (f"images/{member}/image.yaml" for member in repository.lineage(variant.name))
    yield from (str(p.relative_to(repository.root)) for p in template_files(repository, variant.name, config))
    present = tuple(name for name in config.context if os.path.lexists(repository.root / name))
    yield from repository_files(repository, present, variant.described_in)
    yield from (*config.source_paths, *([f"caches/{variant.name}"] if config.compile_caches else []))
    yield from filter(None, [config.kit, config.requirements, config.context and ".dockerignore"])
    for overlay in config.overlays:
        # Each of these names its file or folder under the key that is its kind.
        edits = (
            e
            for e in variant.overlay_definitions[overlay].edits
            if isinstance(e, Diff | Copy | Wheel | Prebuilt)
        )
        named = (getattr(edit, str(edit.__struct_config__.tag)) for edit in edits)
        yield from (f"overlays/{overlay}/{name}" for name in (DEFINITION, *named))
        # A script may read any file of its folder.
        if any(isinstance(edit, Run) for edit in variant.overlay_definitions[overlay].edits):
            yield f"overlays/{overlay}"
    for kernel in variant.pins.kernels:
        files = (f"{kernel.name}/kernel.yaml", "settings.yaml", f"toolchains/{kernel.toolchain}.yaml")
        yield from (f"kernels/{name}" for name in (*files, *kernel.sources, *kernel.python))
    if recipe := variant.pins.base.recipe:
        yield f"images/recipes/{recipe}"
        # A recipe that is gone or broken is for a build to complain of.
        with contextlib.suppress(BadInput):
            yield from load_recipe(repository, recipe).folders
    for stage in config.stages:
        yield from stage.repository_files()
        yield from (mount.source for mount in stage.mounts if not os.path.isabs(mount.source))
        yield from (word for word in stage.host_command if os.path.isfile(repository.root / word))
