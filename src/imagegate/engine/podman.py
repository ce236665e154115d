"""Pushing and pulling with Podman, where the SDK's calls will not do.

Docker speaks plain HTTP to a registry on loopback, and Podman only if it is asked to. Podman also answers a
failed transfer with a status and a body on which the SDK crashes.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import docker
from docker.auth import encode_header

from imagegate.reference import Reference, is_loopback

Events = Iterator[dict[str, Any]]


def push(api: docker.APIClient, destination: Reference, auth: Mapping[str, str]) -> Events:
    """Pushes an image, and returns the progress events in Docker's form."""
    path = f"v{api.api_version}/images/{destination.repository}/push"
    return _events(api, path, {"tag": str(destination.tag)}, destination, auth)


def pull(api: docker.APIClient, source: Reference, auth: Mapping[str, str]) -> Events:
    """Pulls an image, and returns the progress events in Docker's form."""
    return _events(api, "v4.0.0/libpod/images/pull", {"reference": str(source)}, source, auth)


def _events(
    api: docker.APIClient, path: str, query: Mapping[str, str], image: Reference, auth: Mapping[str, str]
) -> Events:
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
