"""Pushing and pulling with Podman, where the SDK's calls will not do.

Docker speaks plain HTTP to a registry on loopback, and Podman only if it is asked to. Podman also answers a
failed transfer with a status and a body on which the SDK crashes.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import docker
from docker.auth import encode_header

from imagegate.reference import Reference, is_loopback


def transfer(
    api: docker.APIClient, verb: Literal["pull", "push"], image: Reference, auth: Mapping[str, str]
) -> Iterator[dict[str, Any]]:
    """Pulls or pushes an image, and yields the progress events in Docker's form."""
    if verb == "pull":
        path, query = "v4.0.0/libpod/images/pull", {"reference": str(image)}
    else:
        path, query = f"v{api.api_version}/images/{image.repository}/push", {"tag": str(image.tag)}
    with api.post(
        f"{api.base_url}/{path}",
        params={**query, **({"tlsVerify": "false"} if is_loopback(image.host) else {})},
        headers={"X-Registry-Auth": encode_header(dict(auth))},
        stream=True,
        timeout=api.timeout,
    ) as answer:
        if not answer.ok:
            yield {"error": answer.text.strip() or f"status {answer.status_code}"}
        yield from map(json.loads, filter(None, answer.iter_lines()))
