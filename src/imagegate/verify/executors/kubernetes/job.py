"""The life of one Job: submitted, renewed while it is needed, waited for, and removed."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from imagegate import console
from imagegate.config.cluster import ClusterSettings
from imagegate.engine.containers import LONGEST_LOG
from imagegate.errors import BadInput, Unavailable
from imagegate.verify.executors.kubernetes import status
from imagegate.verify.executors.kubernetes.api import Cluster, Denied, Patience
from imagegate.verify.executors.kubernetes.status import Delay, Event, Listed, Workload
from imagegate.verify.executors.protocol import NotRun

# An interruption is noticed between two watches.
_WATCH_SECONDS = 2
_LONGEST_SILENCE = 10
_STUCK_SECONDS = 60
_RENEWALS_A_LEASE = 4


class Job:
    """A Job with one pod. Whatever the cluster does to either is raised as `NotRun`."""

    def __init__(
        self, cluster: Cluster, name: str, title: str, settings: ClusterSettings, stopping: threading.Event
    ) -> None:
        self.cluster, self.name, self.title = cluster, name, title
        self.patience = Patience(settings.lease, stopping)
        # Empty until the pod is seen.
        self.pod_name = ""
        self._settings, self._created = settings, time.monotonic()
        self._path, self._selector = cluster.path(f"jobs/{name}"), f"batch.kubernetes.io/job-name={name}"

    @contextlib.contextmanager
    def submitted(self, manifest: dict[str, Any]) -> Iterator[None]:
        """Creates the Job, and removes it when the block ends. If that fails, it expires with its lease."""
        released = threading.Event()
        try:
            self._create(manifest)
            threading.Thread(target=self._renew, args=(released,), daemon=True).start()
            yield
        finally:
            released.set()
            with contextlib.suppress(NotRun):
                self.cluster.request("DELETE", self._path, {"propagationPolicy": "Background"})

    def pod(self) -> Workload:
        """Returns the pod as it is now."""
        if (pod := self._pod_if_any()) is None:
            raise self._gone()
        return pod

    def await_start(self, containers: Sequence[str]) -> Workload:
        """Returns the pod once these containers have started, or it has failed. Says why it waits."""
        deadline, shown = self._created + self._settings.queue_timeout, Delay()
        stuck_since = next_look = time.monotonic()

        def is_settled(pod: Workload) -> bool:
            return pod.status.phase == "Failed" or all(pod.container(name).has_started for name in containers)

        while True:
            self.heed_interruption()
            for data in self.cluster.watch(
                self.cluster.path("pods"), _WATCH_SECONDS, labelSelector=self._selector
            ):
                if is_settled(seen := self._undisturbed(msgspec.json.decode(data, type=Workload))):
                    return seen
            if (now := time.monotonic()) < min(next_look, deadline):
                continue
            next_look = now + min((now - self._created) / 4, _LONGEST_SILENCE)
            if (pod := self._pod_if_any()) and is_settled(pod):
                return pod
            delay = self._delay(pod)
            stuck_since = stuck_since if delay.is_stuck and shown.is_stuck else now
            if delay.is_final or now - stuck_since > _STUCK_SECONDS or now > deadline:
                raise self._never_started(delay, now > deadline)
            if delay.reason and delay.reason != shown.reason:
                console.note(f"{self.title} waits: {delay.reason}", "dim")
            shown = delay

    def log(self, container: str) -> str:
        """Returns the end of a container's output, as far as its node still has it."""
        try:
            data = self._get(
                self.cluster.path(f"pods/{self.pod_name}/log"), container=container, tailLines=5000
            )
        except Denied as error:
            return f"(its log cannot be read: {error.problem})"
        return data[-LONGEST_LOG:].decode(errors="replace")

    def heed_interruption(self) -> None:
        """Raises `Unavailable`, which leaves no result, once the command is to stop."""
        if self.patience.stopping.is_set():
            raise Unavailable("interrupted")

    def _create(self, manifest: dict[str, Any]) -> None:
        self.heed_interruption()
        try:
            self.cluster.request(
                "POST", self.cluster.path("jobs"), manifest, self.patience, fieldValidation="Strict"
            )
        except Denied as error:
            if error.code in (400, 422):
                remedy = "Correct the pod template, or the stage's settings that this names."
                raise BadInput(
                    f"{self.title} makes no valid Job", details=[error.problem], remedy=remedy
                ) from error
            # The name is random, so a Job that has it comes from a try whose answer was lost.
            if error.code != 409:
                raise

    def _renew(self, released: threading.Event) -> None:
        """Moves the Job's deadline on, so that the cluster itself ends what a killed client leaves."""
        lease = self._settings.lease
        while not released.wait(lease / _RENEWALS_A_LEASE):
            body = {"spec": {"activeDeadlineSeconds": math.ceil(time.monotonic() - self._created) + lease}}
            try:
                self.cluster.request("PATCH", self._path, body, Patience(lease / _RENEWALS_A_LEASE, released))
            except NotRun as error:
                if isinstance(error, Denied) and error.code == 403:
                    console.warn(
                        f"the Job {self.name} cannot be renewed, and will end early: {error.problem}"
                    )
                    return

    def _get(self, path: str, **query: object) -> bytes:
        return self.cluster.request("GET", path, None, self.patience, **query)

    def _pod_if_any(self) -> Workload | None:
        data = self._get(self.cluster.path("pods"), labelSelector=self._selector)
        pods = [self._undisturbed(pod) for pod in msgspec.json.decode(data, type=Listed[Workload]).items]
        if self.pod_name and not pods:
            raise self._gone()
        return next(iter(pods), None)

    def _undisturbed(self, pod: Workload) -> Workload:
        self.pod_name = self.pod_name or pod.metadata.name
        if pod.metadata.name != self.pod_name:
            raise self._gone()
        if problem := status.disturbance(pod):
            raise NotRun(problem, details=self._causes())
        return pod

    def _gone(self) -> NotRun:
        return NotRun(f"the pod {self.pod_name} was deleted", details=self._causes())

    def _causes(self) -> list[str]:
        """The warnings of the Job and the pod, but for those that only follow from the pod's end or its wait."""
        events = [event for name in (self.name, self.pod_name) for event in self._events(name)]
        telling = (
            e for e in events if e.type == "Warning" or e.reason in ("Preempted", "TaintManagerEviction")
        )
        plain = ("BackoffLimitExceeded", "FailedScheduling")
        return [*dict.fromkeys(f"{e.reason}: {e.message}" for e in telling if e.reason not in plain)]

    def _events(self, name: str) -> tuple[Event, ...]:
        """They only explain, so to lack them is no error."""
        try:
            data = self.cluster.request(
                "GET", self.cluster.path("events"), fieldSelector=f"involvedObject.name={name}"
            )
        except NotRun:
            return ()
        return msgspec.json.decode(data, type=Listed[Event]).items

    def _delay(self, pod: Workload | None) -> Delay:
        job = msgspec.json.decode(self._get(self._path), type=Workload)
        return status.delay(job, pod, self._events(self.pod_name or self.name))

    def _never_started(self, delay: Delay, is_late: bool) -> NotRun:
        within = f" within {self._settings.queue_timeout:g} s (`queue_timeout`)" if is_late else ""
        return NotRun(f"its pod did not start{within}: {delay.reason or 'the cluster gives no reason'}")
