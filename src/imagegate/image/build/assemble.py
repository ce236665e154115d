"""From a build plan to its image: our layers and settings on top of the prepared image."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from imagegate.image.build import self_description
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.dockerfile.render import render_context
from imagegate.image.build.dockerfile.settings import NeedsBuilder, configured
from imagegate.image.build.layers import layers_of
from imagegate.image.build.plan import BuildPlan
from imagegate.image.build.store import build_context, name_of
from imagegate.image.native import caches
from imagegate.image.oci.stacked import StackedImage


def assemble(plan: BuildPlan, role: str = "", afresh: bool = False) -> StackedImage:
    """Returns the planned image, with the files and settings that its rendered context would give.

    Steps after the overlays that do more than set the configuration take the builder, which then does all of it.
    `role` sets an image that is no release apart, and `afresh` keeps the builder from its cache.
    """
    prepared, variant = plan.prepared, plan.prepared.variant
    start, name = prepared.surveyor.subject, partial(name_of, variant, role=role)

    def is_folder(path: str) -> bool:
        return path == "/" or prepared.surveyor.locate([path])[path].places[0].is_directory

    try:
        steps = prepared.skeleton.finishing(_own_settings(plan))
        settings = configured(
            start.config.get("config") or {}, steps, prepared.skeleton.sets_command, is_folder
        )
    except NeedsBuilder:
        built = build_context(variant, render_context(plan), prepared.base, afresh)
        return StackedImage(built, (), built.config["config"], name)
    return StackedImage(start, layers_of(plan), settings, name)


def unfinished(plan: BuildPlan) -> BuildPlan:
    """Returns the plan without its labels and the template's `finish` block, which come after all overlays."""
    prepared = replace(plan.prepared, skeleton=replace(plan.prepared.skeleton, tail=""))
    return replace(plan, surveyed=replace(plan.surveyed, prepared=prepared), labels={})


def _own_settings(plan: BuildPlan) -> Sequence[str]:
    entrypoint = plan.prepared.variant.config.entrypoint
    return [
        *instructions.env(plan.prepared.surveyor.env),
        *instructions.env(caches.cache_variables(plan)),
        *([] if entrypoint is None else [instructions.exec_form("ENTRYPOINT", entrypoint)]),
        *instructions.labels({**self_description.labels_of(plan), **plan.labels}),
    ]
