"""What a namespace's NetworkPolicies say of a pod's network. Pure. No API tells whether they are enforced."""

from collections.abc import Mapping, Sequence
from typing import Any

Policy = Mapping[str, Any]

DENIED = "denied"


def isolation(policies: Sequence[Policy] | None, labels: Mapping[str, str]) -> str:
    """Returns a line that starts with `denied`, `open` or `unknown`. None stands for policies that cannot be read."""
    if policies is None:
        return "unknown: this account may not list the namespace's NetworkPolicies"
    own = {
        p["metadata"]["name"]: p["spec"]
        for p in policies
        if _selects(p["spec"].get("podSelector", {}), labels)
    }
    for kind, traffic in (("Egress", "outgoing"), ("Ingress", "incoming")):
        ruling = {name: spec for name, spec in own.items() if kind in spec.get("policyTypes", ())}
        if not ruling:
            return f"open: no NetworkPolicy stops the pod's {traffic} traffic"
        # Policies add up, so one that allows something undoes any that denies it.
        if allowing := [name for name, spec in ruling.items() if spec.get(kind.lower())]:
            return f"open: the NetworkPolicy {allowing[0]} allows some {traffic} traffic"
    return f"{DENIED} by the NetworkPolicy {', '.join(own)}, if the cluster's network plugin enforces it"


def _selects(selector: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(_holds(each, labels) for each in selector.get("matchExpressions", ()))


def _holds(expression: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    key, operator = expression["key"], expression["operator"]
    found = labels.get(key) in expression["values"] if operator in ("In", "NotIn") else key in labels
    return found == (operator in ("In", "Exists"))
