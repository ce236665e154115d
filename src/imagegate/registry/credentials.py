"""Registry credentials, found as Docker finds them: `credHelpers`, then `credsStore`, then `auths`.

The Docker SDK's look-up is not used. It waits for ever on a helper that hangs, raises for one that is broken, drops
a `username` and `password` in `auths`, and reads ~/.docker where DOCKER_CONFIG names a folder with no logins.
"""

import base64
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from imagegate import console
from imagegate.config.reading.text import decode
from imagegate.errors import BadInput
from imagegate.host.storage import docker_folder
from imagegate.reference import DOCKER_HUB

# Docker Hub's credentials are kept under this, which is neither its name nor its API's host.
_HUB_KEY = "https://index.docker.io/v1/"
_HELPER_SECONDS = 60
# A helper's way to say that the secret is an identity token.
_TOKEN_USER = "<token>"


@dataclass(frozen=True)
class Credentials:
    """A login for one registry."""

    username: str = ""
    password: str = field(default="", repr=False)
    # An OAuth2 refresh token, in place of the other two.
    identity_token: str = field(default="", repr=False)

    @property
    def basic(self) -> str:
        """Returns the value of an `Authorization` header for Basic authentication."""
        return "Basic " + base64.b64encode(f"{self.username}:{self.password}".encode()).decode()


class _Entry(msgspec.Struct):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""


class _DockerConfig(msgspec.Struct, rename="camel"):
    auths: dict[str, _Entry] | None = None
    creds_store: str | None = None
    cred_helpers: dict[str, str] | None = None


class _HelperAnswer(msgspec.Struct, rename="pascal"):
    secret: str
    username: str = ""


def find(host: str) -> Credentials | None:
    """Returns the login for a registry, or None.

    Only this host's helper runs. If it is broken, that is a warning: the registry may need no login.
    """
    path = docker_folder() / "config.json"
    config = _read_config(path)
    key = _HUB_KEY if host == DOCKER_HUB else host
    helpers = {_host_of(name): helper for name, helper in (config.cred_helpers or {}).items()}
    if (helper := helpers.get(host) or config.creds_store) and (found := _ask_helper(helper, key)):
        return found
    auths = config.auths or {}
    entry = auths.get(key) or next((auths[name] for name in auths if _host_of(name) == host), None)
    return _from_entry(entry, path, host) if entry else None


def engine_auth(host: str) -> dict[str, str] | None:
    """Returns the login for a registry as the engine's API takes it for a pull or a push, or None."""
    if (found := find(host)) is None:
        return None
    server = {"serveraddress": _HUB_KEY if host == DOCKER_HUB else host}
    if found.identity_token:
        return {**server, "identitytoken": found.identity_token}
    return {**server, "username": found.username, "password": found.password}


def _read_config(path: Path) -> _DockerConfig:
    try:
        return msgspec.json.decode(decode(path.read_bytes()).strip() or "{}", type=_DockerConfig)
    except (FileNotFoundError, NotADirectoryError):
        return _DockerConfig()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        console.warn(f"{path} cannot be read, so no registry login is used: {error}")
        return _DockerConfig()


def _host_of(key: str) -> str:
    host = key.rpartition("://")[2].partition("/")[0]
    return DOCKER_HUB if host in ("index.docker.io", "registry-1.docker.io") else host


def _from_entry(entry: _Entry, path: Path, host: str) -> Credentials | None:
    username, password = entry.username, entry.password
    if entry.auth:
        try:
            username, password = base64.b64decode(entry.auth).decode().split(":", 1)
        except ValueError:
            raise BadInput(
                f"{path}: the login for {host} is not USER:PASSWORD in base64",
                remedy=f"Run: docker login {host}",
            ) from None
    return Credentials(username, password, entry.identitytoken) if password or entry.identitytoken else None


def _ask_helper(helper: str, key: str) -> Credentials | None:
    # Not through host.process: the answer is a secret, and must stay apart from what is shown.
    program = f"docker-credential-{helper}"
    try:
        done = subprocess.run(
            [program, "get"], input=key.encode(), capture_output=True, timeout=_HELPER_SECONDS, check=False
        )
        if done.returncode == 0:
            answer = msgspec.json.decode(done.stdout, type=_HelperAnswer)
            if answer.username == _TOKEN_USER:
                return Credentials(identity_token=answer.secret)
            return Credentials(answer.username, answer.secret) if answer.secret else None
        if b"credentials not found" in done.stdout.lower() + done.stderr.lower():
            return None
        cause = f"exit status {done.returncode}"
    except OSError as error:
        cause = str(error.strerror)
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_HELPER_SECONDS} s"
    except (ValueError, msgspec.DecodeError):
        cause = "its answer is not the JSON of a login"
    console.warn(f"the credential helper {program} failed for {key} ({cause}); going on without it")
    return None
