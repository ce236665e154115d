"""An image that only an engine has: a local base, a recipe's, or what a builder made of a template."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from imagegate.engine.client import Engine, Image
from imagegate.engine.store.loading import history_step
from imagegate.image.oci.image import EngineAccess, OciImage
from imagegate.image.oci.layer import Layer
from imagegate.registry.manifests import DOCKER_MANIFEST, OCI_MANIFEST

# An engine adds keys of its own, which belong to containers.
_SETTINGS = (
    *("User", "ExposedPorts", "Env", "Entrypoint", "Cmd", "Volumes", "WorkingDir", "Labels", "StopSignal"),
    *("Healthcheck", "Shell", "OnBuild"),
)
_MAKES_LAYER = re.compile(r"(?!.*#\(nop\) +(?!ADD|COPY)).*(RUN|COPY|ADD|WORKDIR|/bin/sh -c)", re.DOTALL)


class HeldImage(OciImage):
    """No engine gives a config's own bytes short of an export, so it is put together from what `inspect` says."""

    def __init__(self, engine: Engine, image: Image, name: str = "", below: OciImage | None = None) -> None:
        """`below` is the image that it was built on, whose layers and history it keeps as they are."""
        self.access, self.summary, self.name, self._below = EngineAccess.to(engine), image, name, below
        lower = below.layers if below else ()
        self.layers = [*lower, *map(Layer, image.layers[len(lower) :])]

    @cached_property
    def config(self) -> Mapping[str, Any]:
        """It holds no time of this build, which would give the same layers another digest."""
        found, below = self.engine.details(self.summary), self._below
        steps = self._steps()[len(below.layers) if below else 0 :]
        platform = {key.lower(): found[key] for key in ("Architecture", "Os", "Variant") if found.get(key)}
        lower = below.config if below else {**platform, "created": found.get("Created") or None}
        return {
            **lower,
            "config": {key: value for key in _SETTINGS if (value := (found.get("Config") or {}).get(key))},
            "rootfs": {"type": "layers", "diff_ids": list(self.summary.layers)},
            "history": [*(history_of(below) if below else ()), *map(history_step, steps)],
        }

    @property
    def media_type(self) -> str:
        return media_type_on(self._below, self.config["config"])

    def is_at_hand(self) -> bool:
        return True

    def _obtain(self) -> Image:
        return self.summary

    def _steps(self) -> list[str]:
        """The text of the step that made each layer. An engine does not say which steps made an empty one."""
        steps, count = self.engine.history(self.summary)[::-1], len(self.layers)
        likely = sorted(
            range(len(steps)), key=lambda n: (not steps[n][1], not _MAKES_LAYER.match(steps[n][0]))
        )
        texts = [steps[n][0] for n in sorted(likely[:count])]
        return [""] * (count - len(texts)) + texts


def media_type_on(below: OciImage | None, settings: Mapping[str, Any]) -> str:
    """Returns the media type for an image with these settings. On a base from a registry, it is the base's."""
    if below and below.layers and below.layers[0].stored:
        return below.media_type
    # Some registries take only OCI's types, and Podman drops the health check of an image that has those.
    return DOCKER_MANIFEST if "Healthcheck" in settings else OCI_MANIFEST


def history_of(image: OciImage) -> list[Any]:
    """Returns the image's history, filled up so that it has a step for each layer and later ones can follow."""
    steps = list(image.config.get("history") or ())
    return steps + [history_step("")] * (
        len(image.layers) - sum(not step.get("empty_layer") for step in steps)
    )
