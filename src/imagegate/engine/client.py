"""An engine, and the images that it holds."""

import re
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import docker
import requests
import urllib3

from imagegate import console
from imagegate.engine import podman
from imagegate.errors import Unavailable
from imagegate.reference import Reference

Auth = Mapping[str, str] | None

# Long enough for a layer of many gigabytes to be compressed in silence. The SDK's default is 60.
READ_TIMEOUT = 3600
_NO_ANSWER = (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError)
_DIGEST_LINE = re.compile(r"[Dd]igest: (sha256:[0-9a-f]{64})")
_LOADED_LINE = re.compile(r"Loaded image(?: ID|\(s\))?: (\S+)")


@dataclass(frozen=True)
class Image:
    """An image in an engine, with the settings of its config."""

    # What results and evidence call it. For an image that imagegate wrote, that is its config's digest. For any
    # other it is the engine's ID, which in the containerd store is the digest of the manifest or index.
    id: str
    architecture: str
    size: int
    layers: tuple[str, ...]
    repo_digests: tuple[str, ...]
    env: Mapping[str, str]
    labels: Mapping[str, str]
    user: str
    workdir: str
    entrypoint: tuple[str, ...]
    command: tuple[str, ...]
    # The engine's ID, where that is not `id`.
    engine_id: str = ""

    @property
    def handle(self) -> str:
        """Returns what names exactly this image in a request to its engine."""
        return self.engine_id or self.id

    @property
    def short_id(self) -> str:
        """Returns the twelve hex digits by which `docker images` shows it."""
        return self.id.removeprefix("sha256:")[:12]


@dataclass(eq=False)
class Engine:
    """A connection to Docker or Podman. Whatever fails in it is raised as Unavailable."""

    api: docker.APIClient
    host: str
    version: Mapping[str, Any]
    # What points the `docker` command at this engine.
    cli_env: Mapping[str, str]
    private: bool

    @contextmanager
    def doing(self, action: str) -> Iterator[None]:
        """Turns whatever the SDK raises in the block into Unavailable. `action` completes "could not ..."."""
        try:
            yield
        except docker.errors.APIError as error:
            raise Unavailable(
                f"the engine could not {action}",
                details=[str(error.explanation or error)],
                remedy="Mend the cause, and run the command again. `imagegate doctor` checks the engine.",
            ) from error
        except _NO_ANSWER as error:
            raise Unavailable(
                f"the engine at {self.host} stopped answering when asked to {action}",
                details=[str(error)],
                remedy="Start it again, and repeat the command.",
            ) from error

    def url(self, endpoint: str) -> str:
        """Returns the URL of an endpoint of the engine's API, for a request that the SDK has no call for."""
        return f"{self.api.base_url}/v{self.api.api_version}/{endpoint}"

    @contextmanager
    def tar_stream(self, endpoint: str, **query: str) -> Iterator[tarfile.TarFile]:
        """Yields the archive that an endpoint sends, to be read once and in order."""
        # The engine would otherwise spend its time on gzip.
        headers = {"Accept-Encoding": "identity"}
        url = self.url(endpoint)
        with self.api.get(url, params=query, headers=headers, stream=True, timeout=READ_TIMEOUT) as answer:
            answer.raise_for_status()
            with tarfile.open(fileobj=answer.raw, mode="r|", bufsize=1 << 20) as archive:
                yield archive

    @cached_property
    def info(self) -> Mapping[str, Any]:
        """Returns what `docker info` says."""
        with self.doing("describe itself"):
            return dict(self.api.info())

    @property
    def architecture(self) -> str:
        """Returns the processor that the engine runs natively, as OCI names it."""
        return str(self.version["Arch"])

    @property
    def is_podman(self) -> bool:
        """Returns whether the engine is Podman."""
        return any("Podman" in part["Name"] for part in self.version.get("Components", ()))

    @cached_property
    def lacks_bridge(self) -> bool:
        """Returns whether Docker has no bridge, like the private engine, and so can offer only the host's network."""
        with self.doing("list its networks"):
            return not self.is_podman and not any(n["Name"] == "bridge" for n in self.api.networks())

    def inspect(self, name: str) -> Image | None:
        """Returns the local image with this name or ID, or None."""
        with self.doing(f"inspect {name}"):
            try:
                found = self.api.inspect_image(name)
            except docker.errors.NotFound:
                return None
        config = found.get("Config") or {}
        return Image(
            id="sha256:" + found["Id"].removeprefix("sha256:"),
            architecture=found["Architecture"],
            size=found.get("Size", 0),
            layers=tuple(found["RootFS"].get("Layers") or ()),
            repo_digests=tuple(found.get("RepoDigests") or ()),
            env=dict(entry.partition("=")[::2] for entry in config.get("Env") or ()),
            labels=config.get("Labels") or {},
            user=config.get("User") or "",
            workdir=config.get("WorkingDir") or "",
            entrypoint=tuple(config.get("Entrypoint") or ()),
            command=tuple(config.get("Cmd") or ()),
        )

    def details(self, image: Image) -> Mapping[str, Any]:
        """Returns what `docker inspect` says of the image."""
        with self.doing(f"inspect {image.short_id}"):
            return dict(self.api.inspect_image(image.handle))

    def history(self, image: Image) -> list[tuple[str, int]]:
        """Returns the text that each step of the build left in the image, and the bytes that it added, newest first."""
        with self.doing(f"read the history of {image.short_id}"):
            return [(step["CreatedBy"], step["Size"]) for step in self.api.history(image.handle)]

    def tag(self, image: Image, name: Reference) -> None:
        """Gives the image this name, taking it from any image that had it."""
        with self.doing(f"tag {name}"):
            self.api.tag(image.handle, name.repository, name.tag, force=True)

    def remove(self, name: str) -> bool:
        """Removes a tag, and the image with its last one. Returns False if it is in use, or gone already."""
        with self.doing(f"remove {name}"):
            try:
                self.api.remove_image(name)
            except docker.errors.APIError as error:
                if error.status_code in (404, 409):
                    return False
                raise
        return True

    def load(self, archive: bytes | IO[bytes] | Iterator[bytes], what: str) -> list[str]:
        """Loads what `docker save` writes, and returns the name or else the ID of each image in it."""
        with self.doing(f"load {what}"):
            events = list(self.api.load_image(archive))
        said = [str(event.get("stream", "")).strip() for event in events]
        loaded = [found[1] for line in said if (found := _LOADED_LINE.match(line))]
        # The containerd store keeps an image that it could not unpack, and reports no error.
        broken = [line for line in said if line.startswith("Error unpacking")]
        if errors := [*broken, *(event["error"] for event in events if "error" in event)]:
            for name in loaded if broken else ():
                self.remove(name)
            raise Unavailable(
                f"the engine at {self.host} could not load {what}",
                details=errors,
                remedy="Check the engine's free disk space, and run the command again.",
            )
        return loaded

    def pull(self, reference: Reference, auth: Auth = None) -> Image:
        """Returns the image that the registry has under this name now, never an older local one."""
        digest = self.pull_digest(reference, auth)
        return self.expect(str(reference.with_digest(digest) if digest else reference), "pull")

    def pull_digest(self, reference: Reference, auth: Auth = None) -> str | None:
        """Pulls an image, and returns its digest. Podman names none for a tag."""
        # Given no credentials at all, the SDK would ask every helper, and stop at a broken one.
        credentials, wanted = dict(auth or {}), reference.digest or reference.tag or "latest"
        with self.doing(f"pull {reference}"), console.step(f"Pulling {reference}") as step:
            if self.is_podman:
                exact = reference.with_digest(wanted) if reference.digest else reference.with_tag(wanted)
                events = podman.pull(self.api, exact, credentials)
            else:
                events = self.api.pull(
                    reference.repository, wanted, stream=True, decode=True, auth_config=credentials
                )
            return _follow(events, step, f"pull {reference}") or reference.digest

    def expect(self, name: str, action: str) -> Image:
        """Returns the image that a pull or a load has just reported, or raises Unavailable."""
        if image := self.inspect(name):
            return image
        raise Unavailable(
            f"the {action} of {name} reported success, and the engine has no such image",
            remedy="Check the engine's free disk space, and run the command again.",
        )


def _follow(events: Iterator[dict[str, Any]], step: console.Step, action: str) -> str | None:
    """Shows a pull's progress, and returns its digest. Failure comes inside the 200 stream."""
    digest = None
    layers: dict[str, tuple[int, int]] = {}
    for event in events:
        if error := event.get("error") or (event.get("errorDetail") or {}).get("message"):
            raise Unavailable(
                f"could not {action}",
                details=[error],
                remedy="Check the registry's address and your `docker login`, then run the command again.",
            )
        if found := _DIGEST_LINE.search(event.get("status", "")):
            digest = found[1]
        if done := (progress := event.get("progressDetail") or {}).get("current"):
            layers[event.get("id", "")] = done, max(progress.get("total", 0), done)
            step.progress(*map(sum, zip(*layers.values(), strict=True)))
    return digest
