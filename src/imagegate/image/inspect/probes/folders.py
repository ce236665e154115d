"""A walk over an image's folders, for what no one Python's search path shows."""

import os
from collections.abc import Collection, Iterator

SITE_FOLDERS = ("site-packages", "dist-packages")
_NOT_THE_IMAGES = ("/proc", "/sys", "/dev", "/.imagegate")


def walk(mounts: Collection[str] = (), into_sites: bool = False) -> Iterator[tuple[str, list[str]]]:
    """Yields each real folder with the names in it, in order. It skips caches and `mounts`."""
    for folder, folders, files in os.walk("/"):
        yield folder, sorted([*folders, *files])
        # conda unpacks each package into `pkgs` before it links it into an environment.
        caches = (".cache", ".git", "__pycache__", *(["pkgs"] if "conda-meta" in folders else []))
        folders[:] = sorted(
            name
            for name in (folders if into_sites or os.path.basename(folder) not in SITE_FOLDERS else [])
            if name not in caches
            and name.isprintable()
            and os.path.join(folder, name) not in (*_NOT_THE_IMAGES, *mounts)
        )


def names_in(folder: str) -> list[str]:
    """Returns the sorted names in a folder, and none if it cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
