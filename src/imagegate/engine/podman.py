"""Pulling with Podman, where the SDK's calls will not do.

Docker speaks plain HTTP to a registry on loopback, and Podman only if it is asked to. Podman also answers a
failed pull with a status and a body on which the SDK crashes.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import docker
from docker.auth import encode_header

from imagegate.reference import Reference, is_loopback


def pull(api: docker.APIClient, image: Reference, auth: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Pulls an image, and yields the progress events in Docker's form."""
    with api.post(
        f"{api.base_url}/v4.0.0/libpod/images/pull",
        params={"reference": str(image), **({"tlsVerify": "false"} if is_loopback(image.host) else {})},
        headers={"X-Registry-Auth": encode_header(dict(auth))},
        stream=True,
        timeout=api.timeout,
    ) as answer:
        if not answer.ok:
            yield {"error": answer.text.strip() or f"status {answer.status_code}"}
        yield from map(json.loads, filter(None, answer.iter_lines()))
