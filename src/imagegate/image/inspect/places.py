"""Where files lie in an image, as the probe `survey` says."""

import msgspec

from imagegate.overlay.file_types import Permissions


class Place(msgspec.Struct, frozen=True):
    """A file's real path, with every link resolved, and how it stands there."""

    path: str
    existing_folder: str
    uid: int
    gid: int
    # None if there is no such file yet.
    mode: int | None
    is_directory: bool
    # None also if the image's user cannot read it.
    sha256: str | None
    bytecode: tuple[str, ...]
    # If the file was reached through a link in its own place: the same, with that link left unresolved.
    link: "Place | None" = None
    is_link: bool = False
    # Where it leads, if it is such a link.
    target: str = ""


class Located(msgspec.Struct, frozen=True):
    """Where a path that an overlay or a kernel names lies in an image."""

    # The one that Python imports, then the same file in any twin of its package.
    places: tuple[Place, ...]
    has_package: bool
    # Another file that wins this one's import.
    rival: str | None
    # Where other environments have this very file, through a linked folder.
    shared_with: tuple[str, ...] = ()


class Locations(msgspec.Struct, frozen=True):
    """Some files of an image, and the folders that exist above them, by real path."""

    files: dict[str, Located] = {}
    folders: dict[str, Permissions] = {}

    def __or__(self, other: "Locations") -> "Locations":
        return Locations(self.files | other.files, self.folders | other.folders)
