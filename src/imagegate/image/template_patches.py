"""The patches that a team's own Dockerfile makes: the Python files of the base's packages that its steps change."""

from dataclasses import replace

from imagegate.config.overlay_pins import FilePin
from imagegate.config.pins import Pins
from imagegate.errors import BadInput, Drift
from imagegate.image.build.dockerfile.template import is_plain
from imagegate.image.build.prepare import PreparedImage
from imagegate.overlay.pinned import pin_command

_MOST_SHOWN = 20


def pin_template(prepared: PreparedImage, earlier: Pins | None) -> tuple[FilePin, ...] | None:
    """Returns the pins of those files, or None if they are not watched. Pins without them stay so on their base."""
    variant = prepared.variant
    stands = earlier is not None and earlier.template is None and earlier.base == variant.pins.base
    return None if stands or not is_plain(variant.config) else _patched_files(prepared)


def check_template(prepared: PreparedImage) -> None:
    """Raises Drift unless the Dockerfile's steps change exactly the pinned files, to the pinned bytes."""
    variant = prepared.variant
    if variant.pins.template is None:
        return
    pinned, found = (
        {file.path: file for file in files} for files in (variant.pins.template, _patched_files(prepared))
    )
    details = [
        f"{path}: {'is not pinned' if path not in pinned else 'is not changed' if path not in found else 'differs'}"
        for path in sorted({*pinned, *found})
        if pinned.get(path) != found.get(path)
    ]
    if details:
        raise Drift(
            "the template's steps do not change the base's Python files as they are pinned",
            details=details[:_MOST_SHOWN],
            remedy=f"If the change is meant, run: {pin_command(variant.name)}",
        )


def _patched_files(prepared: PreparedImage) -> tuple[FilePin, ...]:
    """A package that the steps install or upgrade is no patch, but an edit of its files afterwards is."""
    if (base := prepared.base) is prepared.stepped:
        return ()
    try:
        was = replace(
            prepared.surveyor, subject=base, env=prepared.variant.config.environment(base.summary.env)
        ).sources()
    except BadInput:
        # The steps install Python itself, so the base has no packages.
        return ()
    now = prepared.surveyor.sources()
    replaced = {
        path
        for one, other in ((was, now), (now, was))
        for name, paths in one.installed.items()
        if name not in other.installed
        for path in paths
        if one is now or path not in now.hashes
    }
    packages = {path.partition("/")[0] for path in was.hashes}
    return tuple(
        FilePin(path=path, before=was.hashes.get(path), after=now.hashes.get(path))
        for path in sorted({*was.hashes, *now.hashes} - replaced)
        if was.hashes.get(path) != now.hashes.get(path) and path.partition("/")[0] in packages
    )
