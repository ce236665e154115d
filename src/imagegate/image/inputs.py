"""An image's declared inputs, and their one hash, which serves the gate, withdrawal and rejection."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import msgspec

from imagegate.config.reading.text import read_text
from imagegate.hashing import fingerprint, sha256
from imagegate.host import git
from imagegate.image.build.context import EMPTY_FOLDER, repository_files
from imagegate.image.build.dockerfile.template import template_files
from imagegate.image.labels import BuildLabels
from imagegate.image.variant import Variant

# Every other key of image.yaml is an input, so that a new key counts until it is listed here.
_NO_INPUTS = {
    # These say nothing of what runs in the image.
    *("format", "description", "extends", "labels", "stages", "device", "runs_on", "builder", "platforms"),
    "kubernetes",
    # These count by what they come to in the pins.
    *("base", "stand_in", "kit", "kit_required", "requirements", "overlays", "kernels", "toolchain"),
    "source_wheels",
    # These count by their files.
    *("template", "context"),
}


@dataclass(frozen=True)
class Inputs:
    """Hashes of everything that a variant declares about its image."""

    # `Pins.build_hash`: the base, the patched files, the kernels and the requirements.
    pins: str
    # A hash of the keys of image.yaml that shape the image.
    settings: str
    # The hashes of the templates, and of the context's files, by their paths in the repository.
    templates: Mapping[str, str]
    context: Mapping[str, str]

    @property
    def hash(self) -> str:
        """Returns the one hash of these inputs."""
        # A template counts by its text, so that a variant's folder can be renamed or inherited from.
        return fingerprint(self.pins, self.settings, sorted(self.templates.values()), self.context)


def inputs_of(variant: Variant) -> Inputs:
    """Returns the inputs that the working tree gives the image."""
    return _inputs(variant, variant.config.context)


def inputs_as_pushed(variant: Variant, labels: BuildLabels, ignored: Mapping[str, str]) -> Inputs:
    """Returns the tree's inputs, for comparing with an image whose push recorded these files that git ignores.

    A recorded file that this tree lacks counts as recorded, and an ignored file that was not recorded is left out.
    """
    root = variant.repository.root
    recorded = {parent for name in ignored for parent in (PurePosixPath(name), *PurePosixPath(name).parents)}
    present = (
        n for n in variant.config.context if os.path.lexists(root / n) or PurePosixPath(n) not in recorded
    )
    own = _inputs(variant, tuple(present))
    if labels.inputs in ("", own.hash):
        return own
    extra = _not_in_git(root, own.context) - {*ignored}
    kept = {name: digest for name, digest in own.context.items() if name not in extra}
    return replace(own, context={**ignored, **kept})


def ignored_inputs(variant: Variant) -> dict[str, str]:
    """Returns the hash of each file of the context that git ignores."""
    context = inputs_of(variant).context
    return {name: context[name] for name in sorted(_not_in_git(variant.repository.root, context))}


def is_built_from(labels: BuildLabels, inputs: Inputs) -> bool:
    """Returns False if the image's labels name other inputs. The first release's images name only their pins."""
    return labels.pins in ("", inputs.pins) and labels.inputs in ("", inputs.hash)


def _not_in_git(root: Path, names: Collection[str]) -> set[str]:
    """Git keeps no empty folder either."""
    return git.ignored(root, names) | {name for name in names if PurePosixPath(name).name == EMPTY_FOLDER}


def _inputs(variant: Variant, context: tuple[str, ...]) -> Inputs:
    repository, config = variant.repository, variant.config
    settings = {key: value for key, value in msgspec.to_builtins(config).items() if key not in _NO_INPUTS}
    context += repository.cache_archives(variant.name, config)
    files = repository_files(repository, context, variant.described_in)
    return Inputs(
        variant.pins.build_hash(variant.enabled),
        # Which of the host's variables holds a secret is that host's own business.
        fingerprint({**settings, "secrets": sorted(config.secrets)}),
        {
            path.relative_to(repository.root).as_posix(): sha256(read_text(path).encode())
            for path in template_files(repository, variant.name, config)
        },
        {name: fingerprint(file.hash, file.mode) for name, file in files.items()},
    )
