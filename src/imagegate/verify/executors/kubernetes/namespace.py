"""The first contact with a namespace, and what all of a variant's stages there share."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import msgspec

from imagegate import console
from imagegate.config.cluster import ClusterAddress
from imagegate.errors import Unavailable
from imagegate.image.variant import Variant
from imagegate.verify.executors.kubernetes import api
from imagegate.verify.executors.kubernetes.isolation import DENIED, Policy, isolation
from imagegate.verify.executors.kubernetes.status import Listed
from imagegate.verify.executors.kubernetes.template import PodTemplate, load_template

_FIRST_CONTACT = api.Patience(3)


class Namespace:
    """One namespace, for one variant. Each part is read once."""

    def __init__(self, variant: Variant, address: ClusterAddress) -> None:
        self._variant, self._address = variant, address
        self._warned: set[str] = set()
        self._policies: Sequence[Policy] | None = None

    @cached_property
    def template(self) -> PodTemplate:
        """Returns the variant's pod template."""
        return load_template(self._variant)

    @property
    def cluster(self) -> api.Cluster:
        """Returns the connection."""
        return api.connect(self._address)

    @cached_property
    def problem(self) -> str | None:
        """Returns why no stage can run there, or None once the API server has answered."""
        try:
            self._policies = read_policies(self.cluster)
        except Unavailable as error:
            return error.in_lines
        return None

    def network(self, labels: Mapping[str, str]) -> str:
        """Returns what is known of the network of a pod with these labels, and warns once unless it has none."""
        found = isolation(self._policies, labels)
        if not found.startswith(DENIED) and found not in self._warned:
            self._warned.add(found)
            console.warn(f"the network of stages on {self.cluster.address} is {found}.")
        return found


def read_policies(cluster: api.Cluster) -> Sequence[Policy] | None:
    """Returns the namespace's NetworkPolicies, or None if this account may not list them."""
    try:
        data = cluster.request("GET", cluster.path("networkpolicies"), patience=_FIRST_CONTACT)
        return msgspec.json.decode(data, type=Listed[Policy]).items
    except api.Denied as error:
        if error.code != 403:
            raise
        return None
    except msgspec.DecodeError as error:
        raise Unavailable(f"what answers for {cluster.address} is no Kubernetes API server") from error
