"""What we need to know of an image before patching it. Asked once for each image, and remembered."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.engine.containers import Job
from imagegate.engine.files import ImageFiles
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint
from imagegate.host import blobs, storage
from imagegate.host.blobs import Contents, Data
from imagegate.image.inspect.cached_files import cached_files
from imagegate.image.inspect.probing import probe_files, run_probe

T = TypeVar("T")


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


class Survey(msgspec.Struct, frozen=True):
    """An image's versions of Python and glibc, and the packages and files that were asked for."""

    python: str
    glibc: str
    packages: dict[str, str]
    files: dict[str, Located]


class PackageSources(msgspec.Struct, frozen=True):
    """The Python files of an image's installed packages."""

    # Each one's SHA-256, by its path as Python imports it.
    hashes: dict[str, str]
    # By the name of each `.dist-info`: its files that are as they were installed.
    installed: dict[str, list[str]]


@dataclass(frozen=True)
class Surveyor:
    """Asks an image's own Python about the image. Each answer is kept in the cache, by the image's ID."""

    engine: Engine
    image: Image
    python: str
    # Added to the image's own environment.
    env: Mapping[str, str]

    def survey(self, paths: Collection[str] = (), packages: bool = False) -> Survey:
        """Returns where `paths` lie, and with `packages` the version of each Python and Debian package."""
        return self._ask("survey", {"paths": sorted(paths), "packages": packages}, Survey)

    def locate(self, paths: Collection[str]) -> dict[str, Located]:
        """Returns where each of these files is, or would go. With no paths, no container is started."""
        return self.survey(paths).files if paths else {}

    def sources(self) -> PackageSources:
        """Returns the hash of every Python file of the image's packages."""
        return self._ask("sources", {}, PackageSources)

    def cxx11_abi(self) -> bool | None:
        """Returns whether the image's torch has the C++11 ABI, or None if it has no torch."""
        return self._ask("torch_abi", {}, bool | None)  # type: ignore[arg-type]

    def contents(self, located: Mapping[str, Located]) -> Contents:
        """Returns each file's content, or None where there is none. Memory does not grow with their size."""
        contents: dict[str, Data | None] = dict.fromkeys(located)
        allowance, cached = (
            blobs.Allowance(),
            cached_files(found.places[0].sha256 for found in located.values()),
        )
        with ImageFiles(self.engine, self.image) as files:
            for path, found in located.items():
                if (place := found.places[0]).mode is None:
                    continue
                blob = cached.get(place.sha256)
                if blob is None:
                    blob = download(files, place.path)
                contents[path] = (
                    blobs.read_all(blob) if blob is not None and allowance.take(len(blob)) else blob
                )
        return Contents(contents)

    def _ask(self, probe: str, request: object, schema: type[T]) -> T:
        code = [data for name, data in probe_files().items() if name.startswith("imagegate/image/")]
        key = fingerprint(self.image.id, self.python, self.env, probe, request, code)
        remembered = storage.cache_dir() / "surveys" / f"{key}.json"
        try:
            return msgspec.json.decode(remembered.read_bytes(), type=schema)
        except (FileNotFoundError, msgspec.DecodeError):
            pass
        with console.step(f"Looking into the image {self.image.short_id}"):
            job = Job(self.image, None, env=self.env)
            run = run_probe(self.engine, job, self.python, f"imagegate.image.inspect.probes.{probe}", request)
        if not run.answered:
            raise BadInput(
                f"the image {self.image.short_id} cannot run `{self.python}`",
                details=run.finished.log.splitlines()[-10:],
                remedy="Set `python:` in the variant's image.yaml to the image's Python, 3.10 or later.",
            )
        storage.write_atomically(remembered, msgspec.json.encode(run.answer))
        return msgspec.convert(run.answer, schema)


def download(files: ImageFiles, path: str) -> blobs.Blob | None:
    """Returns a file of an image as a blob of the cache, or None if the image has no such file."""
    with blobs.draft() as draft:
        return blobs.keep(draft) if files.download(path, draft) else None
