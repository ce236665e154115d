"""One repository of a registry. Every read is hashed, and only a 404 means that something is absent."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from urllib.parse import urlencode, urljoin

import msgspec

from imagegate.reference import Reference
from imagegate.registry import transport
from imagegate.registry.manifests import (
    LARGEST_MANIFEST,
    MEDIA_TYPES,
    OCI_INDEX,
    Corrupt,
    Descriptor,
    Manifest,
    digest_of,
)

T = TypeVar("T")
R = TypeVar("R")

LARGEST_DOCUMENT = 32 << 20
_MOST_PAGES = 10_000
# With one of the four left out, a tag that exists can look free.
_ACCEPT = {"Accept": ", ".join(MEDIA_TYPES)}


class _Tags(msgspec.Struct):
    tags: list[str] | None = None


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Returns the function's result for each item, in order.

    Work that has not started is dropped at the first error.
    """
    work = list(items)
    if len(work) < 2:
        return [function(item) for item in work]
    pool = ThreadPoolExecutor(transport.CONNECTIONS)
    try:
        return list(pool.map(function, work))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Client:
    """The OCI distribution API for one repository. It is safe to use from several threads."""

    def __init__(self, repository: Reference) -> None:
        self.repository = Reference(repository.host, repository.path)
        self._http = transport.Transport(repository.host)
        self._root = f"/v2/{repository.path}"
        self._read = (f"repository:{repository.path}:pull",)
        self._write = (f"repository:{repository.path}:pull,push",)
        self._documents: dict[str, bytes] = {}

    def ping(self) -> None:
        """Raises unless the registry answers, and takes our login if it asks for one."""
        self._http.request("GET", "/v2/", self._write, expect=(200,))

    def manifest(self, name: str) -> Manifest | None:
        """Returns the manifest with this tag or digest, or None if there is none."""
        response, raw = self._http.request(
            "GET",
            f"{self._root}/manifests/{name}",
            self._read,
            expect=(200, 404),
            headers=_ACCEPT,
            limit=LARGEST_MANIFEST,
        )
        if response.status_code == 404:
            return None
        by_digest = ":" in name
        where = f"{self.repository}{'@' if by_digest else ':'}{name}"
        if by_digest and digest_of(raw) != name:
            raise Corrupt(f"{where} came with the digest {digest_of(raw)}")
        return Manifest.parse(raw, where)

    def required_manifest(self, digest: str) -> Manifest:
        """Returns a manifest that another document names. Raises Corrupt if it is absent."""
        if found := self.manifest(digest):
            return found
        raise Corrupt(f"{self.repository} has lost the manifest {digest}")

    def resolve(self, tag: str) -> str | None:
        """Returns the digest that a tag points to, or None if there is no such tag."""
        found = self.manifest(tag)
        return found.digest if found else None

    def put_manifest(self, manifest: Manifest, tag: str | None = None) -> None:
        """Stores a manifest, under `tag` if one is given. Raises Corrupt if the registry changes its digest."""
        response, _ = self._http.request(
            "PUT",
            f"{self._root}/manifests/{tag or manifest.digest}",
            self._write,
            expect=(200, 201, 202),
            headers={"Content-Type": manifest.media_type},
            body=manifest.raw,
        )
        if (stored := response.headers.get("Docker-Content-Digest", manifest.digest)) != manifest.digest:
            raise Corrupt(f"{self.repository} rewrote the manifest {manifest.digest} as {stored}")

    def tags(self) -> list[str]:
        """Returns all tags. A repository that does not exist has none."""
        try:
            pages = self._pages(f"{self._root}/tags/list", {})
            return [tag for page in pages for tag in msgspec.json.decode(page, type=_Tags).tags or ()]
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise Corrupt(f"{self.repository} did not answer with a list of tags") from error

    def referrers(self, digest: str) -> list[Descriptor] | None:
        """Returns the manifests whose subject is `digest`, or None where the registry has no referrers API."""
        pages = self._pages(f"{self._root}/referrers/{digest}", {"Accept": OCI_INDEX})
        where = f"the list of referrers of {self.repository}@{digest}"
        return [child for page in pages for child in Manifest.parse(page, where).children] if pages else None

    def _pages(self, first: str, headers: dict[str, str]) -> list[bytes]:
        pages: list[bytes] = []
        visited, target = set(), first
        while target not in visited and len(pages) < _MOST_PAGES:
            visited.add(target)
            # A later page that is missing must not pass for the end of the list.
            expect = (200,) if pages else (200, 404)
            response, page = self._http.request(
                "GET", target, self._read, expect=expect, headers=headers, limit=LARGEST_DOCUMENT
            )
            if response.status_code == 404:
                return []
            pages.append(page)
            if "next" not in response.links:
                return pages
            target = urljoin(response.url, response.links["next"]["url"])
        raise Corrupt(f"the pages of {self.repository.host}{first} do not end")

    def has_blob(self, digest: str) -> bool:
        """Returns whether the repository holds this blob."""
        response, _ = self._http.request(
            "HEAD", f"{self._root}/blobs/{digest}", self._read, expect=(200, 404)
        )
        return response.status_code == 200

    def document(self, blob: Descriptor) -> bytes:
        """Returns a blob that is small enough to hold: a config or a record, never a layer."""
        if blob.digest in self._documents:
            return self._documents[blob.digest]
        response, data = self._http.request(
            "GET", f"{self._root}/blobs/{blob.digest}", self._read, expect=(200, 404), limit=LARGEST_DOCUMENT
        )
        if response.status_code == 404:
            raise Corrupt(f"{self.repository} has lost the blob {blob.digest}")
        if digest_of(data) != blob.digest:
            raise Corrupt(f"{self.repository}: the blob {blob.digest} came with the digest {digest_of(data)}")
        self._documents[blob.digest] = data
        return data

    def stream(self, blob: Descriptor) -> Iterator[bytes]:
        """Yields a blob in pieces. Raises Corrupt in place of the last piece if it does not have its digest."""
        response, _ = self._http.request(
            "GET", f"{self._root}/blobs/{blob.digest}", self._read, expect=(200,), limit=None
        )
        digest, size = hashlib.sha256(), 0
        for chunk in transport.chunks(response):
            digest.update(chunk)
            size += len(chunk)
            if size >= blob.size and (size > blob.size or f"sha256:{digest.hexdigest()}" != blob.digest):
                raise Corrupt(f"{self.repository}: the blob {blob.digest} came with other content")
            yield chunk
        if size < blob.size:
            raise transport.Broken(f"{self.repository}: the blob {blob.digest} ended early")

    @transport.retried
    def put_blob(self, digest: str, body: transport.Body, mount_from: Reference | None = None) -> None:
        """Stores a blob. `body` is not read if the registry can mount it from its repository `mount_from`."""
        if location := self._start_upload(digest, mount_from):
            url = f"{location}{'&' if '?' in location else '?'}{urlencode({'digest': digest})}"
            kind = {"Content-Type": "application/octet-stream"}
            # An upload that broke off cannot be sent again: the next attempt starts a new one.
            self._http.request_once("PUT", url, self._write, expect=(201, 204), headers=kind, body=body)

    def _start_upload(self, digest: str, mount_from: Reference | None) -> str | None:
        uploads = f"{self._root}/blobs/uploads/"
        response = None
        if mount_from:
            query = urlencode({"mount": digest, "from": mount_from.path})
            scopes = (*self._write, f"repository:{mount_from.path}:pull")
            declined = (400, 401, 403, 404, 405)
            response, _ = self._http.request_once(
                "POST", f"{uploads}?{query}", scopes, expect=(201, 202, *declined)
            )
            # 201 is a mount. 202 is the start of an ordinary upload.
            if response.status_code == 201:
                return None
        if response is None or response.status_code != 202:
            response, _ = self._http.request_once("POST", uploads, self._write, expect=(202,))
        if "Location" not in response.headers:
            raise Corrupt(f"{self.repository} did not say where to upload")
        return urljoin(response.url, response.headers["Location"])
