"""Reading what the cluster says of a Job and its pod: why it waits, and whether it was disturbed. Pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")

# Waiting mends these only if a registry or a disk had a bad moment.
_STUCK_STATES = re.compile(r"ErrImage|ImagePullBackOff|InvalidImageName|Error$")
_STUCK_EVENTS = ("FailedMount", "FailedCreatePodSandBox")
_MISSING_CLAIM = re.compile(r'persistentvolumeclaim "[^"]*" not found')
# A quota frees up, and a new namespace soon gets its account. No other refusal of a pod passes by itself.
_PASSING_REFUSALS = re.compile(
    r'exceeded quota|status unknown for quota|serviceaccount "default" not found|^Internal'
)


class _Object(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Listed(msgspec.Struct, Generic[T], frozen=True):
    """The answer to a request for all objects of a kind."""

    items: tuple[T, ...] = ()


class Condition(_Object, frozen=True):
    """One line of an object's `status.conditions`."""

    type: str
    status: str
    reason: str = ""
    message: str = ""


class State(_Object, frozen=True):
    """Why a container waits, or how it ended."""

    reason: str = ""
    message: str = ""
    exit_code: int = 0


class _States(_Object, frozen=True):
    waiting: State | None = None
    running: State | None = None
    terminated: State | None = None


class ContainerStatus(_Object, frozen=True):
    """What the kubelet says of one container."""

    name: str
    state: _States = _States()
    image_id: str = msgspec.field(default="", name="imageID")

    @property
    def has_started(self) -> bool:
        """Returns whether it runs, has run, or has failed to start for good."""
        return bool(self.state.running or self.state.terminated)

    @property
    def digest(self) -> str:
        """Returns the digest of the image that it runs. Runtimes put a repository or a scheme before it."""
        return "".join(re.findall(r"sha256:[0-9a-f]{64}$", self.image_id))


class _Metadata(_Object, frozen=True):
    name: str = ""
    deletion_timestamp: str | None = None


class _Spec(_Object, frozen=True):
    node_name: str = ""
    suspend: bool = False


class _Status(_Object, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    pod_ip: str = msgspec.field(default="", name="podIP")
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Workload(_Object, frozen=True):
    """A pod or a Job, as far as it is read here."""

    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def containers(self) -> tuple[ContainerStatus, ...]:
        """Returns a pod's containers, in the order of their start."""
        return (*self.status.init_container_statuses, *self.status.container_statuses)

    def container(self, name: str) -> ContainerStatus:
        """Returns one container's status, which is empty until the kubelet reports it."""
        return next((each for each in self.containers if each.name == name), ContainerStatus(name))

    def condition(self, kind: str, status: str = "True") -> Condition | None:
        """Returns the condition of this type, if it has that status."""
        return next((c for c in self.status.conditions if (c.type, c.status) == (kind, status)), None)


class Event(_Object, frozen=True):
    """Something that a controller or the kubelet noted of an object."""

    type: str = "Normal"
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None
    event_time: str | None = None


@dataclass(frozen=True)
class Delay:
    """Why a pod has not started."""

    # Empty while all goes as it should.
    reason: str = ""
    # Whether more waiting is unlikely to help, and whether it cannot.
    is_stuck: bool = False
    is_final: bool = False


def disturbance(pod: Workload) -> str | None:
    """Returns what the cluster did to the pod, if that makes whatever it reports worthless."""
    name, status = pod.metadata.name, pod.status
    if target := pod.condition("DisruptionTarget"):
        return f"the pod {name} was disrupted: {target.reason}: {target.message}"
    # The kubelet gives a pod a reason of its own only when it evicts or rejects it.
    if status.reason or status.phase == "Unknown":
        return f"the pod {name} was stopped: {status.reason or 'its node is lost'}: {status.message}".rstrip(
            ": "
        )
    return f"the pod {name} was deleted" if pod.metadata.deletion_timestamp else None


def delay(job: Workload, pod: Workload | None, events: Sequence[Event]) -> Delay:
    """Returns why the pod has not started. `events` are the pod's, or the Job's while it has none."""
    newest = sorted(events, key=lambda event: event.last_timestamp or event.event_time or "")[::-1]
    if failure := job.condition("Failed") or job.condition("FailureTarget"):
        return Delay(f"its Job has ended: {failure.reason}: {failure.message}", is_final=True)
    if pod is None:
        if job.spec.suspend:
            return Delay("its Job is suspended, as by a queue that has not admitted it")
        refusal = next((event.message for event in newest if event.reason == "FailedCreate"), "")
        refusal = refusal.removeprefix("Error creating: ")
        return Delay(refusal, is_final=bool(refusal) and not _PASSING_REFUSALS.search(refusal))
    if unscheduled := pod.condition("PodScheduled", "False"):
        reason = unscheduled.message.partition(" preemption: ")[0] or unscheduled.reason
        return Delay(f"not scheduled: {reason}", is_stuck=bool(_MISSING_CLAIM.search(reason)))
    for waiting in filter(None, (container.state.waiting for container in pod.containers)):
        if _STUCK_STATES.search(waiting.reason):
            # While it backs off, only an event still has the cause.
            pull = next((e.message for e in newest if e.message.startswith("Failed to pull")), None)
            return Delay(pull or f"{waiting.reason}: {waiting.message}", is_stuck=True)
    last = next((event for event in newest if event.reason != "Scheduled"), None)
    if last and (last.type == "Warning" or last.reason == "Pulling") and last.reason != "FailedScheduling":
        return Delay(last.message, is_stuck=last.reason in _STUCK_EVENTS)
    return Delay()
