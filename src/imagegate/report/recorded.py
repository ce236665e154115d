"""What a build record says that an image is made of."""

import re

import msgspec

from imagegate.attest.records import Build
from imagegate.config.pins import BasePin, Pins

_METADATA = re.compile(r"(?:.*/)?([^/]+)-([^/-]+)\.dist-info/METADATA")


def recorded_pins(build: Build | None) -> Pins | None:
    """Returns the pins that a push recorded, or None if there are none that this imagegate can read."""
    try:
        return msgspec.convert(build.pins, Pins) if build else None
    except msgspec.ValidationError:
        return None


def recorded_packages(build: Build | None) -> dict[str, str] | None:
    """Returns the image's packages: the base's, with those that overlays brought or took away."""
    if build is None or build.base is None:
        return None
    packages = dict(build.base.packages)
    for patch in sorted(build.patches, key=lambda patch: patch.after is not None):
        if found := _METADATA.fullmatch(patch.path):
            name = _project(f"pypi/{found[1]}")
            known = next((key for key in packages if _project(key) == name), name)
            packages.pop(known, None)
            if patch.after:
                packages[known] = found[2]
    return packages


def _project(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def base_title(pin: BasePin) -> str:
    """Returns a base's name, with what tells two states of one tag or recipe apart."""
    mark = (pin.digest or pin.id or pin.hash or "").removeprefix("sha256:")[:12]
    name = f"recipe {pin.recipe}" if pin.recipe else str(pin.reference).partition("@")[0]
    return f"{name} ({mark}{', local' * bool(pin.id)}{', stand-in' * pin.stand_in})"
