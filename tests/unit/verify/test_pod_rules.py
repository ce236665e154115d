"""What is decided about a pod with no cluster: its address, its template, its network, and why it waits."""

import msgspec
import pytest

from imagegate.config.cluster import ClusterAddress, cluster_address
from imagegate.verify.executors.kubernetes.isolation import isolation
from imagegate.verify.executors.kubernetes.status import Event, Workload, delay, disturbance
from imagegate.verify.executors.kubernetes.template import PodTemplate

LABELS = {"app.kubernetes.io/managed-by": "imagegate"}


def policy(name, selector, **rules):
    spec = {"podSelector": selector, "policyTypes": ["Ingress", "Egress"], **rules}
    return {"metadata": {"name": name}, "spec": spec}


def workload(**status):
    return msgspec.convert({"metadata": {"name": "pod"}, "status": status}, Workload)


@pytest.mark.parametrize(
    ("runs_on", "address"),
    [
        ("kubernetes://", ClusterAddress("", "")),
        ("kubernetes://prod", ClusterAddress("prod", "")),
        ("kubernetes:///ci", ClusterAddress("", "ci")),
        (
            "kubernetes://arn:aws:eks:r:1:cluster/prod/ci",
            ClusterAddress("arn:aws:eks:r:1:cluster/prod", "ci"),
        ),
        ("ssh://user@host", None),
    ],
)
def test_an_address_names_a_context_and_a_namespace(runs_on, address):
    assert cluster_address(runs_on) == address


@pytest.mark.parametrize("runs_on", ["k8s://prod/ci", "kubernetes:prod", "kubernetes://prod/../secrets?x"])
def test_a_misspelt_address_is_not_taken_for_a_docker_context(runs_on):
    with pytest.raises(ValueError, match="names no Kubernetes namespace"):
        cluster_address(runs_on)


@pytest.mark.parametrize(
    "spec",
    [
        {"containers": [{"name": "stage", "image": "other"}]},
        {"containers": [{"name": "stage", "command": ["true"]}]},
        {"containers": [{"name": "sidecar"}]},
        {"initContainers": []},
        {"volumes": []},
        {"hostNetwork": True},
        {"automountServiceAccountToken": True},
        {"securityContext": {"runAsUser": 0}},
    ],
)
def test_a_template_cannot_change_what_runs(spec):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"spec": spec}, PodTemplate)


@pytest.mark.parametrize(
    ("policies", "verdict"),
    [
        (None, "unknown"),
        ([], "open"),
        ([policy("ours", {"matchLabels": LABELS})], "denied"),
        ([policy("all", {})], "denied"),
        ([policy("other", {"matchLabels": {"app": "web"}})], "open"),
        ([policy("all", {}), policy("dns", {}, egress=[{"ports": [{"port": 53}]}])], "open"),
        ([policy("all", {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]})], "denied"),
        ([policy("some", {"matchExpressions": [{"key": "app", "operator": "In", "values": ["a"]}]})], "open"),
    ],
)
def test_the_network_is_denied_only_if_no_policy_allows_any_of_it(policies, verdict):
    assert isolation(policies, LABELS).startswith(verdict)


def test_a_quota_is_waited_for_and_a_refusal_is_not():
    def refused(message):
        return delay(workload(), None, [Event("Warning", "FailedCreate", f"Error creating: {message}")])

    quota = refused('pods "a" is forbidden: exceeded quota: gpus')
    assert "exceeded quota" in quota.reason and not quota.is_final
    assert refused('pods "a" is forbidden: violates PodSecurity "restricted:latest"').is_final


def test_a_failed_pull_is_explained_by_its_event():
    pod = workload(
        containerStatuses=[{"name": "stage", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]
    )
    found = delay(workload(), pod, [Event("Warning", "Failed", "Failed to pull image: 401 Unauthorized")])
    assert (found.reason, found.is_stuck) == ("Failed to pull image: 401 Unauthorized", True)


def test_a_pod_that_its_node_evicted_or_lost_says_nothing_of_the_image():
    assert "low on memory" in disturbance(workload(phase="Failed", reason="Evicted", message="low on memory"))
    assert "node is lost" in disturbance(workload(phase="Unknown"))
    assert disturbance(workload(phase="Failed")) is None
