"""Whether this account may do all that stages need in a namespace."""

import msgspec

from imagegate.verify.executors.kubernetes.api import Cluster

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
# The manual's Role: (API group, resource, verbs). A WebSocket starts as a GET, and newer servers ask for both.
ROLE = (
    ("batch", "jobs", ("create", "get", "patch", "delete")),
    ("", "pods", ("list", "watch")),
    ("", "pods/exec", ("get", "create")),
    ("", "pods/log", ("get",)),
    ("", "events", ("list",)),
    ("networking.k8s.io", "networkpolicies", ("list",)),
)


def missing_permissions(cluster: Cluster) -> list[str]:
    """Returns each `VERB RESOURCE` of the Role that the API server would refuse. It creates nothing."""
    missing = []
    for group, path, verbs in ROLE:
        resource, _, part = path.partition("/")
        asked = {
            "namespace": cluster.address.namespace,
            "group": group,
            "resource": resource,
            "subresource": part,
        }
        for verb in verbs:
            answer = cluster.request(
                "POST", _REVIEWS, {"spec": {"resourceAttributes": {**asked, "verb": verb}}}
            )
            if not msgspec.json.decode(answer)["status"]["allowed"]:
                missing.append(f"{verb} {path}")
    return missing
