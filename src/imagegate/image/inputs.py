"""An image's declared inputs, and their one hash, which serves the gate, withdrawal and rejection."""

from collections.abc import Mapping
from dataclasses import dataclass

from imagegate.config.text import read_text
from imagegate.hashing import fingerprint, sha256
from imagegate.image.context import repository_files
from imagegate.image.labels import BuildLabels
from imagegate.image.target import Target
from imagegate.image.template import template_files


@dataclass(frozen=True)
class Inputs:
    # `Pins.build_hash`: the base, the patched files, the kernels and the requirements.
    pins: str
    # A hash of the keys of image.yaml that shape the image.
    settings: str
    # The template's and the context's files, by their paths in the repository.
    files: Mapping[str, str]

    @property
    def hash(self) -> str:
        return fingerprint(self.pins, self.settings, self.files)


def inputs_of(target: Target, recorded: Mapping[str, str] | None = None) -> Inputs:
    """Returns the working tree's inputs. `recorded` stands in for the files that git ignores and this tree lacks."""
    repository, variant = target.repository, target.variant
    context = repository_files(repository, variant.context, target.described_in)
    files = {name: fingerprint(file.hash, file.mode) for name, file in context.items()}
    for path in template_files(repository, target.name, variant):
        files.setdefault(path.relative_to(repository.root).as_posix(), sha256(read_text(path).encode()))
    settings = fingerprint(variant.env, variant.entrypoint, variant.build_args)
    return Inputs(target.pins.build_hash(target.enabled), settings, {**(recorded or {}), **files})


def is_built_from(labels: BuildLabels, inputs: Inputs) -> bool:
    """Returns False if the image's labels name other inputs. The first release's images name only their pins."""
    return labels.pins in ("", inputs.pins) and labels.inputs in ("", inputs.hash)
