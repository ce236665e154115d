"""Image references and digests, by the grammar of the distribution specification."""

import re
from dataclasses import dataclass, replace

from imagegate.errors import BadInput

DOCKER_HUB = "docker.io"

_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_PATH = re.compile(rf"{_COMPONENT}(?:/{_COMPONENT})*")
_HOST = re.compile(r"(?:[a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?")
_LOOPBACK = re.compile(r"(?:localhost|127(?:\.[0-9]{1,3}){3}|\[::1\])(?::[0-9]+)?")
_TAG = re.compile(r"[a-zA-Z0-9_][a-zA-Z0-9._-]{0,127}")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
DIGEST_START = re.compile(r"(?:sha256:)?([0-9a-f]{12,64})")
_LONGEST_NAME = 255


def checked_tag(tag: str) -> str:
    """Returns the tag. Raises BadInput if a registry would not take it."""
    if not _TAG.fullmatch(tag):
        raise BadInput(
            f"{tag!r} is not a valid tag",
            remedy="Use up to 128 letters, digits, '_', '.' and '-', and do not start with '.' or '-'.",
        )
    return tag


def checked_digest(digest: str) -> str:
    """Returns the digest. Raises BadInput unless it is a whole SHA-256 digest."""
    if not _DIGEST.fullmatch(digest):
        raise BadInput(
            f"{digest!r} is not a valid digest", remedy="Write 'sha256:' and 64 lower-case hex digits."
        )
    return digest


def checked_digest_start(text: str) -> str:
    """Returns a digest, or as much of one as the commands print, with its `sha256:`."""
    if not (found := DIGEST_START.fullmatch(text)):
        raise BadInput(
            f"{text!r} is not a valid digest",
            remedy="Write 12 to 64 lower-case hex digits, with or without 'sha256:' before them.",
        )
    return f"sha256:{found[1]}"


def is_loopback(host: str) -> bool:
    """Returns whether a host, with or without a port, is a loopback address or `localhost`."""
    return bool(_LOOPBACK.fullmatch(host))


@dataclass(frozen=True)
class Reference:
    """`host/path:tag@digest`. A reference with neither tag nor digest names a repository."""

    host: str
    path: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """Returns the reference that the text names, with Docker Hub's defaults filled in. Raises BadInput."""
        name, at, digest = text.partition("@")
        first, slash, rest = name.partition("/")
        # A first component is a host only before a slash, and only with a dot or colon, or as localhost.
        has_host = slash and ("." in first or ":" in first or first == "localhost")
        host, name = (first, rest) if has_host else (DOCKER_HUB, name)
        path, colon, tag = name.partition(":")
        if host == "index.docker.io":
            host = DOCKER_HUB
        if host == DOCKER_HUB and "/" not in path:
            path = f"library/{path}"
        if len(path) > _LONGEST_NAME or not _HOST.fullmatch(host) or not _PATH.fullmatch(path):
            raise BadInput(
                f"{text!r} is not a valid image reference",
                remedy="Write [HOST/]NAME[:TAG][@sha256:DIGEST], with NAME in lower case and no https://.",
            )
        return cls(host, path, checked_tag(tag) if colon else None, checked_digest(digest) if at else None)

    @property
    def repository(self) -> str:
        """Returns `host/path`, without tag or digest."""
        return f"{self.host}/{self.path}"

    def with_tag(self, tag: str) -> "Reference":
        """Returns the reference to this tag in the same repository."""
        return replace(self, tag=checked_tag(tag), digest=None)

    def with_digest(self, digest: str) -> "Reference":
        """Returns the reference to this digest in the same repository."""
        return replace(self, tag=None, digest=checked_digest(digest))

    def __str__(self) -> str:
        tag, digest = f":{self.tag}" if self.tag else "", f"@{self.digest}" if self.digest else ""
        return self.repository + tag + digest
