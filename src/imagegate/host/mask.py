"""Replacing secrets in another program's output by stars."""

import os
import re
from collections.abc import Iterable, Iterator

from imagegate import console
from imagegate.host import storage
from imagegate.host.credentials import PRIVATE_KEY, docker_password, find_credentials
from imagegate.host.secret_values import is_distinctive, spellings

STARS = "***"
_SHORTEST = 4
# A piece of a secret of this length is masked wherever it stands: a program may cut or wrap its lines.
_PIECE = 16
# A text this long may be what was kept of a longer one, and start or end inside a secret.
_MAY_BE_CUT = 1000
_SECRET_NAME = re.compile(
    r"(?i)(?:TOKEN|SECRET|PASS(?:WORD|WD|PHRASE)?|_PWD|_PAT|KEY|CREDENTIALS?|_AUTH|JWT)(?:_V?\d+)?$"
)
_END_OF_A_KEY = re.compile(r"\A[A-Za-z0-9+/=\s]+(?=-----END [A-Z ]*PRIVATE KEY)")
_KEY_VARIABLE = "IMAGEGATE_KEY"


class Mask:
    """A function from text to that text without the secrets."""

    def __init__(self, declared: Iterable[str] = ()) -> None:
        """Hides the values of the `declared` variables, and the other secrets that a child process can reach."""
        values = [os.environ.get(variable, "") for variable in declared]
        lines = [line.strip() for value in values for line in value.splitlines()]
        values += [*filter(is_distinctive, lines), *_ambient_secrets()]
        self._secrets = {found for value in values for found in spellings(value) if len(found) >= _SHORTEST}
        self._pieces = {
            secret[at : at + _PIECE]
            for secret in self._secrets
            # Each piece costs a pass over the text, so a long secret gives fewer.
            for at in range(0, len(secret) - _PIECE + 1, 1 if len(secret) < 100 else _SHORTEST)
        }

    def __call__(self, text: str) -> str:
        """Returns the text without the known values, and without what has the form of a credential."""
        # A colour may start in the middle of a secret, as in the output of grep.
        text = console.without_escapes(text)
        spans = [*self._spans(text), *(credential.span for credential in find_credentials(text))]
        spans += [key.span() for key in [_END_OF_A_KEY.match(text)] if key]
        return _starred(text, spans)

    def known_values(self, text: str) -> str:
        """Returns the text without the known values, and otherwise unchanged."""
        return _starred(text, [span for secret in self._secrets for span in _occurrences(secret, text)])

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for part in (*self._secrets, *self._pieces):
            if part in text:
                yield from _occurrences(part, text)
        for secret in self._secrets if len(text) >= _MAY_BE_CUT else ():
            for size in range(_SHORTEST, len(secret)):
                if text.startswith(secret[-size:]):
                    yield 0, size
                if text.endswith(secret[:size]):
                    yield len(text) - size, len(text)


def signing_key() -> str:
    """Returns the text of the key that IMAGEGATE_KEY holds or names, or ""."""
    value = os.environ.get(_KEY_VARIABLE, "")
    return value if "-----BEGIN" in value else _text_of(os.path.expanduser(value))


def _ambient_secrets() -> Iterator[str]:
    for name, value in os.environ.items():
        if (
            _SECRET_NAME.search(name)
            and is_distinctive(value)
            and not os.path.exists(os.path.expanduser(value))
        ):
            yield value
    yield from (found.value for found in find_credentials(signing_key()) if found.kind == PRIVATE_KEY)
    for found in find_credentials(_text_of(str(storage.docker_folder() / "config.json")), in_login_file=True):
        yield from filter(is_distinctive, (found.value, docker_password(found.value)))


def _text_of(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(1 << 20)
    except OSError:
        return ""


def _occurrences(part: str, text: str) -> Iterator[tuple[int, int]]:
    return (found.span() for found in re.finditer(re.escape(part), text))


def _starred(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Spans that touch or overlap become one group of stars."""
    pieces, position = [], -1
    for start, end in sorted(spans):
        if start > position:
            pieces += [text[max(position, 0) : start], STARS]
        position = max(position, end)
    return "".join([*pieces, text[max(position, 0) :]])
