"""From a stage to the manifest of its Job. Pure."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from docker.utils import parse_bytes

from imagegate.config.stages import BaseStage
from imagegate.config.variant import Device
from imagegate.engine.client import Image
from imagegate.engine.containers import HOST_NAME, WORK
from imagegate.verify.executors.kubernetes.mounts import PodMount
from imagegate.verify.executors.kubernetes.probes import holder
from imagegate.verify.executors.kubernetes.template import PodTemplate
from imagegate.verify.probes import gpus

Json = dict[str, Any]

# The containers. The last two run first, and only if the stage needs them.
STAGE, CLIENT, FILES, GPUS = "stage", "client", "files", "gpus"
CALLS = f"{WORK}/.calls"
# What the manual's NetworkPolicy selects.
MANAGED_BY = {"app.kubernetes.io/managed-by": "imagegate"}
# No file of the image's working folder or of `site` may stand in for a module that our own code imports.
_OWN_IMPORTS = "import sys; sys.path[:] = filter(None, sys.path)\n"
# The count comes back as the container's termination message, and too few GPUs keep the pod from going on.
_COUNT_GPUS = """
import json, os
found = run({"count_with": sys.argv[1]})
with open("/dev/termination-log", "w") as file:
    json.dump({**found, "name": found["name"][:300]}, file)
os._exit(found["count"] < int(sys.argv[2]))
"""


def own_python(python: str, code: str, *arguments: str) -> list[str]:
    """Returns the command that runs code of ours under the image's Python, and writes no bytecode."""
    return [python, "-S", "-B", "-c", _OWN_IMPORTS + code, *arguments]


@dataclass(frozen=True)
class PodPlan:
    """All that decides a stage's pod."""

    variant: str
    stage: BaseStage
    image: Image
    # By digest.
    reference: str
    python: str
    device: Device
    template: PodTemplate
    mounts: Sequence[PodMount] = ()
    # Variables that win over the stage's.
    env: Mapping[str, str] = field(default_factory=dict)
    # Whether the image's own entry point runs, with a client beside it, and then what replaces its `CMD`.
    serves: bool = False
    args: Sequence[str] | None = None
    # The node that it must run on, if any.
    node: str = ""

    @property
    def labels(self) -> dict[str, str]:
        """Returns the labels of the Job and its pod."""
        named = {"dev.imagegate.variant": self.variant, "dev.imagegate.stage": self.stage.name}
        own = {key: value[:63].rstrip("._-") for key, value in named.items()}
        return {**self.template.metadata.labels, **own, **MANAGED_BY}


def job_manifest(plan: PodPlan, suffix: str, lease: int) -> Json:
    """Returns a Job that runs one pod once. It ends after `lease` seconds unless renewed, and is then removed."""
    name = re.sub(r"[^a-z0-9]+", "-", f"imagegate-{plan.variant}-{plan.stage.name}".lower())[:48].rstrip("-")
    metadata = {"labels": plan.labels, "annotations": plan.template.metadata.annotations}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": f"{name}-{suffix}", **metadata},
        "spec": {
            "backoffLimit": 0,
            # Else a pod that is being deleted is replaced, before it counts as the one failure.
            "podReplacementPolicy": "Failed",
            "activeDeadlineSeconds": lease,
            "ttlSecondsAfterFinished": lease,
            "template": {"metadata": metadata, "spec": _pod(plan)},
        },
    }


def _pod(plan: PodPlan) -> Json:
    given = msgspec.json.decode(msgspec.json.encode(plan.template.spec))
    if plan.node:
        _require_node(given, plan.node)
    platform = {"kubernetes.io/os": "linux", "kubernetes.io/arch": plan.image.architecture}
    first = [_files(plan)] if any(mount.shipped for mount in plan.mounts) else []
    first += [_gpu_count(plan)] if plan.stage.needs else []
    containers = [_stage(plan), _holder(plan, CLIENT, "work")] if plan.serves else [_stage(plan)]
    used = {mount["name"] for each in (*first, *containers) for mount in each.get("volumeMounts", ())}
    return {
        **given,
        "nodeSelector": {**given.get("nodeSelector", {}), **platform},
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}, **given.get("securityContext", {})},
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        # A Service named vllm would set VLLM_PORT.
        "enableServiceLinks": False,
        "hostname": HOST_NAME,
        # A look-up fails at once, as with no network, and does not wait for packets that a policy drops.
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": ["127.0.0.1"]},
        "initContainers": first,
        "containers": containers,
        "volumes": [{"name": name, **source} for name, source in _volumes(plan).items() if name in used],
    }


def _require_node(spec: Json, node: str) -> None:
    """Not by `nodeName`, which passes the scheduler by, and fails where it would have to wait for a GPU."""
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault("matchFields", []).append(
            {"key": "metadata.name", "operator": "In", "values": [node]}
        )


def _volumes(plan: PodPlan) -> dict[str, Json]:
    volumes: dict[str, Json] = {name: {"emptyDir": {}} for name in ("work", "tmp", "shipped")}
    volumes["shm"] = {"emptyDir": {"medium": "Memory", "sizeLimit": str(_bytes(plan.stage.shm_size))}}
    return volumes | {f"mount-{index}": mount.volume for index, mount in enumerate(plan.mounts)}


def _stage(plan: PodPlan) -> Json:
    stage = plan.stage
    container = _container(plan, STAGE) if plan.serves else _holder(plan, STAGE, "work")
    if plan.serves and plan.args is not None:
        # Kubernetes takes no arguments for "those of the image", unless the command is given too.
        container |= {"command": _verbatim(plan.image.entrypoint), "args": _verbatim(plan.args)}
    needs_tmp = stage.read_only and not any(mount.target.rstrip("/") == "/tmp" for mount in plan.mounts)
    mounts = container["volumeMounts"]
    mounts += [{"name": "tmp", "mountPath": "/tmp"}] if needs_tmp else []
    mounts += [{"name": "shm", "mountPath": "/dev/shm"}] if _bytes(stage.shm_size) else []
    for index, mount in enumerate(plan.mounts):
        source = {"name": "shipped", "subPath": str(index)} if mount.shipped else {"name": f"mount-{index}"}
        mounts.append({**source, "mountPath": mount.target, "readOnly": True})
    container["securityContext"]["readOnlyRootFilesystem"] = stage.read_only
    if memory := _bytes(stage.memory):
        _reserve(container, "memory", memory)
    return _with_gpus(plan, container, {**stage.env, **plan.env}) if stage.needs else container


def _files(plan: PodPlan) -> Json:
    return _holder(plan, FILES, "shipped")


def _gpu_count(plan: PodPlan) -> Json:
    """The kubelet gives the later containers the devices that this one had."""
    code = inspect.getsource(gpus) + _COUNT_GPUS
    command = [plan.python, "-c", code, plan.device.count_with, str(plan.stage.gpus)]
    return _with_gpus(plan, _container(plan, GPUS) | {"command": _verbatim(command)}, {})


def _with_gpus(plan: PodPlan, container: Json, env: Mapping[str, str]) -> Json:
    _reserve(container, str(plan.device.resource), plan.stage.gpus)
    return container | {"env": _variables(env)}


def _holder(plan: PodPlan, name: str, volume: str) -> Json:
    command = own_python(plan.python, inspect.getsource(holder), WORK, CALLS)
    mounts = [{"name": volume, "mountPath": WORK}]
    return _container(plan, name) | {"command": _verbatim(command), "volumeMounts": mounts}


def _container(plan: PodPlan, name: str) -> Json:
    resources: dict[str, object] = {each.name: each.resources for each in plan.template.spec.containers}
    # CUDA's images ask for every GPU, and NVIDIA's runtime would hand over those that other pods hold.
    visible = plan.device.visible_variable
    env = {visible: "void"} if visible and visible in plan.image.env else {}
    return {
        "name": name,
        "image": plan.reference,
        "imagePullPolicy": "IfNotPresent",
        "env": _variables({**env, **plan.stage.env, **plan.env} if name == STAGE else env),
        "resources": msgspec.to_builtins(resources.get(CLIENT if name == CLIENT else STAGE, {})),
        "securityContext": _security(plan.stage.user, plan.image.user),
        "volumeMounts": [],
    }


def _security(stage_user: str | None, image_user: str) -> Json:
    """Root keeps the usual capabilities, as on Docker. Any other user meets the `restricted` level."""
    numbers = map(int, stage_user.split(":")) if stage_user else ()
    context: Json = dict(zip(("runAsUser", "runAsGroup"), numbers, strict=False))
    user = (stage_user or image_user).partition(":")[0]
    if user.lstrip("0") in ("", "root"):
        return context
    # The kubelet can tell only of a number that it is not root.
    known = {"runAsNonRoot": True} if user.isdigit() else {}
    return {**context, **known, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def _reserve(container: Json, resource: str, amount: int) -> None:
    for kind in ("requests", "limits"):
        container["resources"].setdefault(kind, {})[resource] = str(amount)


def _bytes(size: str | None) -> int:
    return int(parse_bytes(size or "0"))


def _variables(env: Mapping[str, str]) -> list[Json]:
    return [
        {"name": name, "value": value} for name, value in zip(env, _verbatim([*env.values()]), strict=True)
    ]


def _verbatim(words: Sequence[str]) -> list[str]:
    """The kubelet expands `$(NAME)` in commands and variables, and turns `$$` into `$`."""
    return [word.replace("$", "$$") for word in words]
