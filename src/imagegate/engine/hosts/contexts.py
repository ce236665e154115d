"""Docker contexts, read from their files. The SDK finds none unless a config.json lies beside them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from docker.tls import TLSConfig

from imagegate.errors import BadInput
from imagegate.hashing import sha256
from imagegate.host.storage import docker_folder


@dataclass(frozen=True)
class Endpoint:
    """The address of a context's engine, and its TLS settings."""

    host: str
    tls: TLSConfig | None = None
    # What tells another program the same. Not DOCKER_CONTEXT: any DOCKER_HOST beats it, and few read it.
    tls_env: Mapping[str, str] = field(default_factory=dict)


def endpoint(name: str) -> Endpoint:
    """Returns the endpoint of a Docker context. Raises BadInput if there is none of that name."""
    store, key = docker_folder() / "contexts", sha256(name.encode())
    try:
        described = json.loads((store / "meta" / key / "meta.json").read_bytes())["Endpoints"]["docker"]
        host = described["Host"]
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise BadInput(
            f"there is no Docker context '{name}' in {store}",
            remedy="Create it with `docker context create`, or give a URL such as ssh://user@host.",
        ) from error
    folder = store / "tls" / key / "docker"
    files = {path.stem: str(path) for path in folder.glob("*.pem")}
    if not files:
        return Endpoint(host)
    own = (files["cert"], files["key"]) if {"cert", "key"} <= files.keys() else None
    verify = not described.get("SkipTLSVerify")
    env = {"DOCKER_CERT_PATH": str(folder), "DOCKER_TLS_VERIFY" if verify else "DOCKER_TLS": "1"}
    return Endpoint(host, TLSConfig(own, files.get("ca"), verify), env)
