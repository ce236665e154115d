"""Which of two releases is the older. No I/O."""

import re

from packaging import version as pep440

from imagegate.attest.records import Version

_STAGE = r"(?:[._-]?(?:alpha|beta|preview|pre|rc|a|b|c|post|dev)[._-]?[0-9]*(?![a-z0-9]))*"
# A bare number may be the start of a commit's hash, so it takes a `v` or a dot to make a version.
_VERSION = re.compile(rf"(?:(?<![a-z0-9])v[0-9]+|(?<![0-9.])[0-9]+\.[0-9]+)(?:\.[0-9]+)*{_STAGE}", re.I)
# As in `release-12`. Git shortens no hash to fewer than seven digits.
_SERIAL = re.compile(r"(?<=[a-z][._-])[0-9]{1,6}(?![a-z0-9])", re.I)


def version_numbers(tag: str | None) -> dict[tuple[str, str], pep440.Version]:
    """Returns each version in the tag, under the text that stands before it and after it."""
    tag = tag or ""
    spans = [found.span() for pattern in (_VERSION, _SERIAL) for found in pattern.finditer(tag)]
    if spans and spans[0][0] == 0:
        spans.insert(0, (0, len(tag)))
    numbers = {}
    for start, end in spans:
        try:
            numbers[tag[:start], tag[end:]] = pep440.Version(tag[start:end])
        except pep440.InvalidVersion:
            continue
    return numbers


def why_older(one: Version, other: Version) -> str | None:
    """Returns why `one` is the older, or None: by their tags' versions, else their commits, else their pushes."""
    others = version_numbers(other.tag)
    for frame, number in version_numbers(one.tag).items():
        if others.get(frame, number) != number:
            return "has a lower version" if number < others[frame] else None
    if one.committed and other.committed and one.committed != other.committed:
        return "is from an earlier commit" if one.committed < other.committed else None
    return "was pushed earlier" if one.pushed < other.pushed else None
