"""What we need to know of an image before patching it. Asked once for each image, and remembered."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeVar

import msgspec

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.engine.containers import Job
from imagegate.engine.emulation import lacks_emulator, no_emulator
from imagegate.engine.files import ImageFiles
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint
from imagegate.host import blobs
from imagegate.host.blobs import Blob, Contents, Data
from imagegate.image import facts
from imagegate.image.inspect import file_index
from imagegate.image.inspect.cached_files import cached_files
from imagegate.image.inspect.places import Located, Locations, Place
from imagegate.image.inspect.probing import probe_files, probes_under, run_probe
from imagegate.image.oci.held import HeldImage
from imagegate.image.oci.image import OciImage
from imagegate.image.oci.streaming import read_files
from imagegate.overlay.file_types import Permissions

T = TypeVar("T")


class Survey(msgspec.Struct, frozen=True):
    """An image's versions of Python and glibc, and its packages if they were asked for."""

    python: str
    glibc: str
    packages: dict[str, str]


class PackageSources(msgspec.Struct, frozen=True):
    """The Python files of an image's installed packages."""

    # Each one's SHA-256, by its path as Python imports it.
    hashes: dict[str, str]
    # By the name of each `.dist-info`: its files that are as they were installed.
    installed: dict[str, list[str]]


@dataclass(frozen=True)
class Surveyor:
    """Asks an image's own Python about the image. An answer that is among the image's `facts` takes no engine."""

    subject: OciImage
    python: str
    # Added to the image's own environment.
    env: Mapping[str, str]

    @classmethod
    def of(cls, engine: Engine, image: Image, python: str, env: Mapping[str, str]) -> "Surveyor":
        """Returns the surveyor of an image that the engine has."""
        return cls(HeldImage(engine, image), python, env)

    @property
    def engine(self) -> Engine:
        """Returns the engine in which the image runs."""
        return self.subject.engine

    @property
    def image(self) -> Image:
        """Returns the image in that engine, which may take a pull."""
        return self.subject.in_engine()

    def survey(self, packages: bool = False) -> Survey:
        """Returns the image's Python and glibc, and with `packages` the version of each Python and Debian package."""
        return self._ask("survey", {"paths": [], "packages": packages}, Survey)

    def locate(self, paths: Collection[str]) -> dict[str, Located]:
        """Returns where each of these files is, or would go. With no paths, no container is started."""
        files = self._locations(paths).files if paths else {}
        return {path: files[path] for path in sorted(paths)}

    def folders(self, paths: Collection[str]) -> Mapping[str, Permissions]:
        """Returns /etc, and at least the folders that exist above these files and their bytecode."""
        return self._locations(paths).folders

    def sources(self) -> PackageSources:
        """Returns the hash of every Python file of the image's packages."""
        return self._ask("sources", {}, PackageSources)

    def cxx11_abi(self) -> bool | None:
        """Returns whether the image's torch has the C++11 ABI, or None if it has no torch."""
        return self._ask("torch_abi", {}, bool | None)  # type: ignore[arg-type]

    def index(self) -> Blob | None:
        """Returns the list of all the image's files, by which one can be located later with no engine."""
        if known := file_index.recall(self.subject, self._index_name):
            return known
        if not self.subject.is_at_hand():
            return None
        return file_index.note(self.subject, self._index_name, self._run("file_index", {}))

    def stored_index(self) -> str | None:
        """Returns the digest of that list if it has been made, on this machine or another."""
        return facts.recall(self.subject.summary.id, self._index_name, str)

    def contents(self, located: Mapping[str, Located]) -> Contents:
        """Returns each file's content, or None where there is none. Memory does not grow with their size."""
        places = {
            path: found.places[0] for path, found in located.items() if found.places[0].mode is not None
        }
        cached, allowance = cached_files(place.sha256 for place in places.values()), blobs.Allowance()
        read = self._read([place for place in places.values() if place.sha256 not in cached])
        contents: dict[str, Data | None] = dict.fromkeys(located)
        for path, place in places.items():
            blob = cached[place.sha256] if place.sha256 in cached else read[place.path]
            contents[path] = blobs.read_all(blob) if blob is not None and allowance.take(len(blob)) else blob
        return Contents(contents)

    def _read(self, places: Collection[Place]) -> Mapping[str, Blob | None]:
        if not places:
            return {}
        if not self.subject.is_at_hand():
            read = read_files(self.subject, {place.path for place in places})
            if all(place.path in read and read[place.path].sha256 == place.sha256 for place in places):
                return read
        with ImageFiles(self.engine, self.image) as files:
            return {place.path: download(files, place.path) for place in places}

    def _locations(self, paths: Collection[str]) -> Locations:
        """One fact holds every file that was ever asked for, so that an edit of one more asks for that one alone."""
        image, name = self.subject.summary.id, self._name("locations")
        known = self._known.get(name) or facts.recall(image, name, Locations)
        if (lacking := sorted({*paths} - {*(known.files if known else ())})) or known is None:
            index = None if self.subject.is_at_hand() else file_index.recall(self.subject, self._index_name)
            found = file_index.locate(self.subject, index, lacking) if index else None
            request = {"paths": lacking, "packages": False}
            known = (known or Locations()) | (
                found or msgspec.convert(self._run("survey", request), Locations)
            )
            facts.note(image, name, known)
        self._known[name] = known
        return known

    @cached_property
    def _known(self) -> dict[str, Locations]:
        return {}

    @property
    def _index_name(self) -> str:
        return self._name("index")

    def _name(self, *question: object) -> str:
        return fingerprint(self.python, self.env, question, _probes_hash())

    def _ask(self, probe: str, request: object, schema: type[T]) -> T:
        image, name = self.subject.summary.id, self._name(probe, request)
        # In a list, since None is an answer too.
        if known := facts.recall(image, name, list[schema]):  # type: ignore[valid-type]
            return known[0]
        answer = self._run(probe, request)
        facts.note(image, name, [answer])
        return msgspec.convert(answer, schema)

    def _run(self, probe: str, request: object) -> object:
        job = Job(self.image, None, env=self.env)
        with console.step(f"Looking into the image {self.image.short_id}"):
            run = run_probe(self.engine, job, self.python, f"imagegate.image.inspect.probes.{probe}", request)
        if lacks_emulator(self.engine, self.image, run.finished):
            raise no_emulator(self.engine, self.image)
        if not run.answered:
            raise BadInput(
                f"the image {self.image.short_id} cannot run `{self.python}`",
                details=run.finished.log.splitlines()[-10:],
                remedy="Set `python:` in the variant's image.yaml to the image's Python, 3.10 or later.",
            )
        return run.answer


def download(files: ImageFiles, path: str) -> Blob | None:
    """Returns a file of an image as a blob of the cache, or None if the image has no such file."""
    with blobs.draft() as draft:
        return blobs.keep(draft) if files.download(path, draft) else None


@cache
def _probes_hash() -> str:
    """An answer stands only while the code that gave it does."""
    files = probe_files(*probes_under("image")).items()
    return fingerprint(sorted(each for each in files if each[0].startswith("imagegate/image/")))
