"""Everything that goes into a variant's image, gathered once, and the build context made of it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, cached_property

from imagegate import console
from imagegate.config.pins import Pins
from imagegate.engine.client import Engine, Image
from imagegate.errors import BadInput
from imagegate.host.blobs import Contents, unread
from imagegate.image.base.resolve import Base, obtain_base
from imagegate.image.build import links, packages, placement
from imagegate.image.build.context import Context, File, repository_files
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.dockerfile.template import Skeleton, render_template
from imagegate.image.build.kernel_target import kernel_target
from imagegate.image.build.store import build_context
from imagegate.image.inspect.survey import Located, Surveyor
from imagegate.image.labels import BuildLabels
from imagegate.image.variant import Variant
from imagegate.kernels.build import BuiltKernel, build_kernels
from imagegate.overlay.stack import Patched, apply_stack

OCI = "org.opencontainers.image."
_ORIGIN_LABELS = ("created", "revision", "source", "version", "description", "base.digest")


class Assembly:
    def __init__(self, variant: Variant, engine: Engine) -> None:
        self.variant = variant
        self.engine = engine
        config = variant.config
        if config.kit_required and config.kit is None and not variant.pins.base.stand_in:
            raise BadInput(
                f"{variant.described_in}: this base needs the site's kit, and `kit` is not set",
                remedy="Set `kit:` to the folder that holds it, or rehearse: "
                f"invoke pin --variant={variant.name} --stand-in",
            )

    @cached_property
    def base(self) -> Base:
        return obtain_base(self.variant.repository, self.engine, self.variant.pins.base, self.variant.name)

    @cached_property
    def skeleton(self) -> Skeleton:
        variant = self.variant
        return render_template(variant.repository, variant.name, variant.config, self.base.name)

    @cached_property
    def context_files(self) -> dict[str, File]:
        return repository_files(
            self.variant.repository, self.variant.config.context, self.variant.described_in
        )

    @cached_property
    def _prepared(self) -> Image:
        """The base, after the template's own steps if it has any."""
        if not self.skeleton.has_steps:
            return self.base.image
        steps = self.skeleton.up_to_additions(
            instructions.env(self.variant.config.environment(self.base.image.env))
        )
        context = Context(steps, self.context_files)
        return build_context(self.engine, self.variant, context, self.base.image, role="setup")

    @cached_property
    def _packages(self) -> placement.Steps:
        return packages.install_steps(self.variant, self._surveyor_of(self._prepared))

    @cached_property
    def unpatched(self) -> Image:
        """What the overlays meet: the base, the template's own steps, and the variant's `requirements`."""
        if not self._packages.lines:
            return self._prepared
        steps = replace(self.skeleton, tail="").completed(
            instructions.env(self.environment), self._packages.lines
        )
        context = Context(steps, {**self.context_files, **self._packages.files})
        return build_context(self.engine, self.variant, context, self.base.image, role="setup")

    @cached_property
    def environment(self) -> dict[str, str]:
        set_on = self.base.image if self.skeleton.sets_environment else self._prepared
        return self.variant.config.environment(set_on.env)

    @cached_property
    def surveyor(self) -> Surveyor:
        return self._surveyor_of(self.unpatched)

    def _surveyor_of(self, image: Image) -> Surveyor:
        already_set = self.skeleton.has_steps and self.skeleton.sets_environment
        return Surveyor(
            self.engine, image, self.variant.config.python, {} if already_set else self.environment
        )

    @cached_property
    def kernels(self) -> tuple[BuiltKernel, ...]:
        variant = self.variant
        return build_kernels(variant.repository, variant.config, kernel_target(variant, self.engine))

    @cached_property
    def kernel_files(self) -> dict[str, bytes]:
        return {path: data for kernel in self.kernels for path, data in kernel.files.items()}

    @cached_property
    def _stored_pins(self) -> Pins | None:
        """The pins that stand for this base. While `pin` runs, the target has none yet."""
        variant = self.variant
        if variant.pins.locations:
            return variant.pins
        try:
            stored = variant.repository.pins_if_any(variant.name)
        except BadInput:
            return None
        return stored if stored and stored.base == variant.pins.base else None

    @cached_property
    def _found(self) -> Mapping[str, Located]:
        paths = {*self._overlay_paths, *self.kernel_files}
        return self.surveyor.survey(paths).files if paths else {}

    @cached_property
    def _followed(self) -> set[str]:
        """The paths whose edits go through links."""
        linked = {
            path: found
            for path, found in self._found.items()
            if found.shared_with or any(place.link for place in found.places)
        }
        stored = self._stored_pins if linked else None
        return links.followed(self.variant.overlays, linked, stored.locations if stored else {})

    @cached_property
    def located(self) -> Mapping[str, Located]:
        """Where each file of the overlays and kernels goes."""
        return {
            path: found if path in self._followed else links.without_links(found)
            for path, found in self._found.items()
        }

    @cached_property
    def originals(self) -> Contents:
        """Each file that an overlay touches, as it finds it."""
        return self.surveyor.contents({path: self._found[path] for path in self._overlay_paths})

    @cached_property
    def _overlay_paths(self) -> set[str]:
        """Litter is among them only while the pins name it: pins that stand are built as they are."""
        litter = {path for overlay in self.variant.overlays for path in overlay.litter}
        pinned = sorted(litter & self._stored_pins.locations.keys()) if litter and self._stored_pins else []
        if pinned:
            console.warn(
                f"the pins name a desktop's litter, so the image has it: {', '.join(pinned[:10])}. "
                f"Delete those files, and run: invoke pin --variant={self.variant.name}"
            )
        return {*pinned, *(path for overlay in self.variant.overlays for path in overlay.paths())}

    @property
    def locations(self) -> dict[str, tuple[str, ...]]:
        return {
            path: tuple(place.path for place in self.located[path].places)
            for path in sorted(self._overlay_paths)
        }

    def packages(self) -> dict[str, str]:
        return self.surveyor.survey(packages=True).packages

    def patched(self, on: Collection[str], pinned: bool) -> Patched:
        variant = self.variant
        pins = variant.pins.overlays if pinned else None
        patched = apply_stack(
            variant.overlays, self.originals, on=on, pins=pins, variant=variant.name, remember=True
        )
        placement.check_targets(patched.files, self.located)
        placement.check_removals(variant.overlays, self.located)
        placement.check_folders(self._folders(patched))
        links.check_shared_folders([p for p in patched.files if p not in self._followed], self.located)
        return patched

    def _folders(self, patched: Patched) -> Mapping[str, Located]:
        return self.surveyor.survey(patched.empty_folders).files if patched.empty_folders else {}

    def _replacing_links(self, patched: Patched) -> Patched:
        """A link gives way to its file whichever overlays are on, since the pins hold one place for it."""
        unchanged = {
            path: self.originals.data[path]
            for path in sorted(self._overlay_paths)
            if any(place.is_link for place in self.located[path].places)
        }
        return replace(patched, files=Contents({**unchanged, **unread(patched.files)}))

    def context(self, patched: Patched, labels: BuildLabels) -> Context:
        config = self.variant.config
        patched = self._replacing_links(patched)
        changes = {**self.kernel_files, **unread(patched.files)}
        # From what changes least to what changes most, so that a small edit makes a small layer.
        removal = placement.removal(changes, self.located, config.python, self.unpatched.user)
        kernels = placement.copies(Patched(self.kernel_files), self.located)
        folders = [found.places[0] for found in self._folders(patched).values()]
        overlays = placement.copies(patched, self.located, folders)
        additions = [
            *self._packages.lines,
            *_section("Kernels", kernels.lines),
            *_section("Deleted files, and bytecode that could win over a patched source", removal.lines),
            *_section("Overlays", overlays.lines),
            *([] if config.entrypoint is None else [instructions.exec_form("ENTRYPOINT", config.entrypoint)]),
            *instructions.labels({**self._standard_labels(), **config.labels, **labels.written()}),
        ]
        text = self.skeleton.completed(instructions.env(self.environment), additions)
        return Context(
            text,
            {
                **self.context_files,
                **self._packages.files,
                **removal.files,
                **kernels.files,
                **overlays.files,
            },
        )

    def _standard_labels(self) -> dict[str, str]:
        """No time or commit: either would give an unchanged image a new digest. Provenance holds both."""
        pin = self.variant.pins.base
        values = {
            "title": self.variant.name,
            "description": " ".join(self.variant.config.description.split()),
            "base.name": self.base.name,
            "base.digest": pin.digest or "",
        }
        inherited, present = self.base.image.labels, self._prepared.labels
        # What the base says of its own origin is not true of this image. What the template says stands.
        written = {OCI + name: "" for name in _ORIGIN_LABELS if inherited.get(OCI + name)}
        written |= {OCI + name: value for name, value in values.items() if value}
        return {key: value for key, value in written.items() if present.get(key) == inherited.get(key)}


@cache
def assemble(variant: Variant, engine: Engine) -> Assembly:
    """Shared between a build and its controls."""
    return Assembly(variant, engine)


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"# {title}", *lines] if lines else []
