"""Which hosts may be spoken to in the clear, and which certificates the others may show."""

import os
import ssl
from pathlib import Path
from typing import Any

import requests.adapters

from imagegate.errors import BadInput
from imagegate.host.storage import docker_folder
from imagegate.reference import is_loopback

INSECURE_VARIABLE = "IMAGEGATE_INSECURE_REGISTRIES"


def allows_plain_http(host: str) -> bool:
    """Returns whether the host is on loopback, or is named in IMAGEGATE_INSECURE_REGISTRIES."""
    return is_loopback(host) or host in os.environ.get(INSECURE_VARIABLE, "").replace(",", " ").split()


def certificate_folders(host: str) -> list[Path]:
    """Returns where Docker, Docker Desktop and Podman keep a registry's authority and client certificate."""
    config = Path.home() / ".config"
    roots = (docker_folder(), config / "docker", config / "containers", "/etc/docker", "/etc/containers")
    return [Path(root, "certs.d", host) for root in roots]


class Adapter(requests.adapters.HTTPAdapter):
    """Trusts the system's authorities, `REQUESTS_CA_BUNDLE`, and those kept for one registry."""

    def __init__(self, host: str, connections: int) -> None:
        super().__init__(pool_maxsize=connections)
        self._host = host
        self._context: ssl.SSLContext | None = None

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        """Returns requests' settings for a connection pool, with this registry's TLS context."""
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        self._context = self._context or _context(self._host)
        return host, {**pool, "ssl_context": self._context}


def _context(host: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    files = [Path(bundle)] if (bundle := os.environ.get("REQUESTS_CA_BUNDLE")) else []
    for folder in certificate_folders(host):
        if os.access(folder, os.R_OK | os.X_OK):
            files += sorted([*folder.glob("*.crt"), *folder.glob("*.cert")])
    for file in files:
        try:
            if file.suffix == ".cert":
                context.load_cert_chain(file, file.with_suffix(".key"))
            else:
                context.load_verify_locations(file)
        except OSError as error:
            raise BadInput(
                f"{file} cannot be used as a certificate: {error.strerror}",
                remedy="Give an authority as NAME.crt in PEM, or a client's pair as NAME.cert and NAME.key.",
            ) from error
    return context
