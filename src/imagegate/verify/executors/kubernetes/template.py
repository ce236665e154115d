"""A team's pod template. It says where a pod runs and what it may draw on, and never what runs in it."""

import re
from typing import Any, Literal

import msgspec
import yaml

from imagegate.config.reading import yaml_file
from imagegate.config.reading.text import read_text, shown
from imagegate.errors import BadInput
from imagegate.image.variant import Variant


class _Part(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    pass


class _Metadata(_Part, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Resources(_Part, frozen=True):
    requests: dict[str, str | int | float] = {}
    limits: dict[str, str | int | float] = {}


class _Container(_Part, frozen=True):
    name: Literal["stage", "client"]
    resources: _Resources = _Resources()


class _Security(_Part, frozen=True):
    fs_group: int | None = None
    supplemental_groups: tuple[int, ...] = ()
    se_linux_options: dict[str, str] = {}
    seccomp_profile: dict[str, str] = {}


class _Terms(_Part, frozen=True):
    node_selector_terms: tuple[dict[str, list[Any]], ...] = ()


class _NodeAffinity(_Part, frozen=True):
    required_during_scheduling_ignored_during_execution: _Terms | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[Any, ...] = ()


class _Affinity(_Part, frozen=True):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: Any = None
    pod_anti_affinity: Any = None


class _Spec(_Part, frozen=True):
    node_selector: dict[str, str] = {}
    affinity: _Affinity | None = None
    tolerations: tuple[Any, ...] = ()
    topology_spread_constraints: tuple[Any, ...] = ()
    image_pull_secrets: tuple[Any, ...] = ()
    service_account_name: str = ""
    priority_class_name: str = ""
    runtime_class_name: str = ""
    scheduler_name: str = ""
    security_context: _Security | None = None
    containers: tuple[_Container, ...] = ()


class PodTemplate(_Part, frozen=True):
    """The keys that a template may have. The API server judges what is left untyped here."""

    api_version: Literal["v1"] = "v1"
    kind: Literal["Pod"] = "Pod"
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()


def load_template(variant: Variant) -> PodTemplate:
    """Returns the variant's template, which is empty if it names none. Raises BadInput for any other key."""
    if not (name := variant.config.kubernetes.pod_template):
        return PodTemplate()
    path = variant.repository.file(name, f"{variant.described_in}: `pod_template`")
    # That reader words mistakes of syntax and bounds the size, but leaves numbers as text.
    yaml_file.compose(path)
    try:
        return msgspec.convert(next(filter(None, yaml.safe_load_all(read_text(path))), {}), PodTemplate)
    except (msgspec.ValidationError, yaml.YAMLError) as error:
        problem = re.sub(
            r"Object contains unknown field (`.*?`)", r"a pod template cannot set \1", str(error)
        )
        keys = ", ".join(each.encode_name for each in msgspec.structs.fields(_Spec))
        raise BadInput(
            f"{shown(path)}: {problem.replace(' - at `$.', ', at `')}",
            details=[f"It takes labels and annotations, and in `spec`: {keys}."],
            remedy="Give the containers `stage` and `client` only `resources`. "
            "The user, variables and mounts are keys of the stage.",
        ) from error
