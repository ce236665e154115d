"""Edits that meet a symbolic link in the image. Other environments may share what the link leads to."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from imagegate import console
from imagegate.errors import Drift
from imagegate.image.inspect.places import Located
from imagegate.overlay.file_types import FOLDER, Link, Special
from imagegate.overlay.source import OverlaySource

_MOST_SHOWN = 10


@cache
def warn_once(text: str) -> None:
    """Warns, unless this command has said the same already, since each script makes it look at the files again."""
    console.warn(text)


def followed(
    overlays: Sequence[OverlaySource], found: Mapping[str, Located], pinned_at: Mapping[str, Sequence[str]]
) -> set[str]:
    """Returns the paths whose edits go through their links: where an overlay says so, or else where the pins do."""
    said: dict[str, bool] = {}
    for overlay in overlays:
        if (wish := overlay.definition.follow_links) is not None:
            said |= {path: wish or said.get(path, False) for path in overlay.paths()}
    as_pinned = {
        path: others
        for path, located in found.items()
        if path not in said
        and (others := also_changed(located))
        and tuple(pinned_at.get(path, ())) == tuple(place.path for place in located.places)
    }
    for path, others in list(as_pinned.items())[:_MOST_SHOWN]:
        warn_once(
            f"{path} is pinned through a link, so its edit also changes {', '.join(others)}. "
            "Give its overlay `follow_links: true` if that is meant, or `false`, and pin again."
        )
    return {*as_pinned, *(path for path, wish in said.items() if wish)}


def without_links(located: Located) -> Located:
    """Returns where a file goes if it takes the place of a link, and leaves the link's target alone."""
    return replace(located, places=tuple(place.link or place for place in located.places))


def as_it_stands(located: Located) -> tuple[Located, Special | None]:
    """Returns the places of an edit that may replace a link or a folder, and the one that stands there now."""
    places = without_links(located).places
    special = Link.to(places[0].target) if places[0].is_link else FOLDER if places[0].is_directory else None
    if special:
        places = tuple(replace(place, is_directory=False, mode=None) for place in places)
    return replace(located, places=places), special


def check_shared_folders(paths: Collection[str], located: Mapping[str, Located]) -> None:
    """Raises Drift if one of `paths` lies in a linked folder that another environment has too.

    Such a link cannot be replaced by the one file that changes.
    """
    shared = [
        f"{path}: is {located[path].places[0].path}, so {', '.join(others)} would change too"
        for path in paths
        if (others := located[path].shared_with)
    ]
    if shared:
        raise Drift(
            "an edit goes through a link, into a folder that other environments share",
            details=shared[:_MOST_SHOWN],
            remedy="If they are meant to change, give the overlay `follow_links: true`. "
            "Otherwise replace the link with a copy of the folder, in the template's `setup` block.",
        )


def also_changed(located: Located) -> list[str]:
    """Returns the other paths that an edit of this file would change, if it went through its links."""
    return [*(place.path for place in located.places if place.link), *located.shared_with]
