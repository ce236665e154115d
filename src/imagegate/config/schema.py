"""What the classes that describe YAML files have in common."""

from typing import Annotated

import msgspec
from msgspec import Meta


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A mapping in a YAML file. Raise `ValueError` in `__post_init__` for a rule that spans keys.

    Defaults are left out when encoding, so a new key changes neither a pin nor the hash of a stage.
    """


def doc(text: str) -> Meta:
    """Returns a key's description, for the reference pages and for editors."""
    return Meta(description=text)


def shaped(pattern: str, in_words: str) -> Meta:
    """Returns the rule that text matches `pattern`; `in_words` completes the error "expected ..."."""
    return Meta(pattern=pattern, extra={"expected": in_words})


Name = Annotated[
    str, shaped(r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$", "a name of letters, digits, '.', '_' and '-'")
]
AbsolutePath = Annotated[str, shaped(r"^/", "an absolute path")]
Sha256 = Annotated[str, shaped(r"^[0-9a-f]{64}$", "a SHA-256 of 64 lower-case hex digits")]
VariableName = Annotated[
    str, shaped(r"^[A-Za-z_][A-Za-z0-9_]*$", "a variable name of letters, digits and '_'")
]
Format = Annotated[int, Meta(ge=1, description="The version of this file's format.")]
