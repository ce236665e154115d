"""The address of a Kubernetes namespace in `runs_on`, and a variant's settings for it."""

import re
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from imagegate.config.schema import Settings, doc

SCHEME = "kubernetes://"
_NAMESPACE = re.compile(r"([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?")


class ClusterSettings(Settings, frozen=True, kw_only=True):
    """How stages with `runs_on: kubernetes://CONTEXT/NAMESPACE` are submitted."""

    pod_template: Annotated[
        str | None, doc("A file of the repository with node selectors, tolerations, pull secrets and labels.")
    ] = None
    at_once: Annotated[
        int, Meta(ge=1, le=500), doc("How many stages and controls are submitted at once.")
    ] = 20
    queue_timeout: Annotated[
        float,
        Meta(gt=0, le=604800),
        doc("Seconds that a pod may take to start, before its stage is `not-run`."),
    ] = 1800
    lease: Annotated[
        int,
        Meta(ge=5, le=86400),
        doc("Seconds after which a Job ends, once imagegate has stopped renewing it."),
    ] = 120


@dataclass(frozen=True)
class ClusterAddress:
    """A context of the kubeconfig and a namespace. Each is empty where the current one is meant."""

    context: str
    namespace: str

    def __str__(self) -> str:
        return f"{SCHEME}{self.context}/{self.namespace}"


def cluster_address(runs_on: str | None) -> ClusterAddress | None:
    """Returns the namespace that `runs_on` names, or None if it names an engine. Raises ValueError for a bad one."""
    if not runs_on or not re.match(r"(?i)(kubernetes|kube|k8s):", runs_on):
        return None
    # A context's name may hold slashes, as Amazon's do.
    context, slash, namespace = runs_on.removeprefix(SCHEME).rpartition("/")
    address = ClusterAddress(context, namespace) if slash else ClusterAddress(namespace, "")
    if not runs_on.startswith(SCHEME) or not _NAMESPACE.fullmatch(address.namespace):
        raise ValueError(
            f"'{runs_on}' names no Kubernetes namespace\nWrite {SCHEME}CONTEXT/NAMESPACE, or {SCHEME} alone."
        )
    return address
