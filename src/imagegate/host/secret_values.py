"""The values of declared secrets: their spellings, and fingerprints by which a value is found after it is gone.

A builder keeps a step's layer when the step's secret changes. So a layer can hold a value that the environment no
longer has, and each build leaves fingerprints of its values for the scan before a push.
"""

import base64
import json
import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

import msgspec

from imagegate.hashing import sha256
from imagegate.host import storage
from imagegate.host.credentials import PRIVATE_KEY, find_credentials

_VALUES_REMEMBERED = 20
_ANCHOR_SIZE = 4
# A shorter value is a switch or a number, such as `false`.
_SHORTEST = 6


class Fingerprint(msgspec.Struct, frozen=True):
    """Enough to find one spelling of a secret in a file, and too little to read it back."""

    variable: str
    size: int
    digest: str
    # A few bytes to search for, and where they stand. A value that could be any word has none, and counts
    # only as a whole file.
    anchor: bytes
    offset: int

    def is_in(self, data: bytes) -> bool:
        """Returns whether the data holds the secret."""
        at = data.find(self.anchor, self.offset) if self.anchor else -1
        while at >= 0:
            if sha256(data[at - self.offset : at - self.offset + self.size]) == self.digest:
                return True
            at = data.find(self.anchor, at + 1)
        return False

    def is_all_of(self, data: bytes) -> bool:
        """Returns whether the data is the secret, but for white space around it."""
        return len(data) <= self.size + 8 and sha256(data.strip()) == self.digest


def is_distinctive(value: str) -> bool:
    """Returns False for a value that ordinary text could hold by chance."""
    return len(value) >= 12 or (len(value) >= 8 and not value.isalpha() and not value.isdigit())


def spellings(value: str) -> list[str]:
    """Returns the value and each password inside it: as it is, in a URL, in JSON and in base64."""
    inner = (c.value for c in find_credentials(value, in_login_file=True) if c.kind != PRIVATE_KEY)
    found = [value.strip()]
    for part in filter(is_distinctive, [value.strip(), *inner]):
        data = os.fsencode(part)
        found += [part, quote(data, safe=""), json.dumps(part)[1:-1]]
        # Base64 writes three bytes at a time, so the spelling depends on what stands before the value.
        whole_groups = (data[skip : len(data) - (len(data) - skip) % 3] for skip in range(3))
        found += filter(is_distinctive, (base64.b64encode(group).decode() for group in whole_groups))
    return list(filter(None, dict.fromkeys(found)))


def remember(secrets: Mapping[str, str]) -> None:
    """Keeps fingerprints of the present values. `secrets` maps each id to its variable."""
    for name, variable in secrets.items():
        with storage.lock(_path(name), "noting a build's secrets"):
            present = _fingerprints(variable)
            values = [*(known for known in _remembered(name) if known != present), present]
            storage.write_atomically(_path(name), msgspec.json.encode(values[-_VALUES_REMEMBERED:]), 0o600)


def fingerprints(secrets: Mapping[str, str]) -> frozenset[Fingerprint]:
    """Returns those of the present values, and of the values that builds on this machine were given."""
    return frozenset(
        fingerprint
        for name, variable in secrets.items()
        for value in (*_remembered(name), _fingerprints(variable))
        for fingerprint in value
    )


def _fingerprints(variable: str) -> list[Fingerprint]:
    found = []
    for spelling in spellings(os.environ.get(variable, "")):
        if len(data := os.fsencode(spelling)) < _SHORTEST:
            continue
        size = min(_ANCHOR_SIZE, len(data) // 4) if is_distinctive(spelling) else 0
        # Dashes or spaces in a row would be found at every turn.
        offset = next((at for at in range(len(data)) if len(set(data[at : at + size])) == size), 0)
        found.append(Fingerprint(variable, len(data), sha256(data), data[offset : offset + size], offset))
    return found


def _remembered(name: str) -> list[list[Fingerprint]]:
    try:
        return msgspec.json.decode(_path(name).read_bytes(), type=list[list[Fingerprint]])
    except (FileNotFoundError, msgspec.DecodeError):
        return []


def _path(name: str) -> Path:
    return storage.state_dir() / "secrets" / f"{sha256(name.encode())[:16]}.json"
