"""One repository of a registry. Every read is hashed, and only a 404 means that something is absent."""

import hashlib
import re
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

# How registries say that they have no referrers API: GHCR by a 303, Quay by 400, and Artifactory by 406.
_NOT_OFFERED = (303, 400, 401, 403, 404, 405, 406, 415, 501)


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
        self._manifests: dict[str, Manifest] = {}
        self._is_new = False

    def ping(self) -> None:
        """Raises unless the registry answers, and takes our login if it asks for one."""
        self._http.request("GET", "/v2/", self._write, expect=(200,))

    def prepare_push(self) -> None:
        """Raises unless a push could work, and lets a repository that does not exist yet read as empty.

        Quay answers 401 for one, and Artifactory 403. Only a login that may start an upload gets that benefit
        of the doubt, and only until a manifest is stored or `pushed` is called.
        """
        self.ping()
        if self.first_tags() is None:
            self._start_upload("", None)
            self._is_new = True

    def first_tags(self) -> list[str] | None:
        """Returns a few of the repository's tags, or None if the registry refuses to show them."""
        target, expect = f"{self._root}/tags/list?n=1", (200, 401, 403, 404)
        response, page = self._http.request("GET", target, self._read, expect=expect, limit=LARGEST_DOCUMENT)
        if response.status_code in (401, 403):
            return None
        return self._tags_of([page] if response.status_code == 200 else [])

    def pushed(self) -> None:
        """Ends what `prepare_push` allowed: from here on, a refusal to read is an error."""
        self._is_new = False

    def manifest(self, name: str) -> Manifest | None:
        """Returns the manifest with this tag or digest, or None if there is none.

        Docker Hub counts each GET of a manifest as a pull, and no HEAD. So each is fetched once, by its digest.
        """
        is_known = ":" not in name or name in self._manifests
        digest = self.resolve(name) if is_known else name
        return (self._manifests.get(digest) or self.fetch_manifest(digest)) if digest else None

    def fetch_manifest(self, name: str) -> Manifest | None:
        """Returns the manifest with this tag or digest by one GET, or None if there is none."""
        if self._is_new:
            return None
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
        manifest = Manifest.parse(raw, where)
        self._manifests[manifest.digest] = manifest
        return manifest

    def required_manifest(self, digest: str) -> Manifest:
        """Returns a manifest that another document names. Raises Corrupt if it is absent."""
        if found := self._manifests.get(digest) or self.manifest(digest):
            return found
        raise Corrupt(f"{self.repository} has lost the manifest {digest}")

    def resolve(self, name: str) -> str | None:
        """Returns the digest that a tag points to, or this digest if it is there, or else None."""
        if self._is_new:
            return None
        response, _ = self._http.request(
            "HEAD", f"{self._root}/manifests/{name}", self._read, expect=(200, 404), headers=_ACCEPT
        )
        if response.status_code == 404:
            return None
        # The specification lets a registry leave the digest out.
        if re.fullmatch("sha256:[0-9a-f]{64}", digest := response.headers.get("Docker-Content-Digest", "")):
            return name if ":" in name else digest
        return found.digest if (found := self.fetch_manifest(name)) else None

    def delete_manifest(self, digest: str) -> None:
        """Deletes a manifest, and so all its tags. One that is absent already is no error."""
        scope = (f"repository:{self.repository.path}:pull,push,delete",)
        self._http.request("DELETE", f"{self._root}/manifests/{digest}", scope, expect=(200, 202, 204, 404))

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
        self._manifests[manifest.digest] = manifest
        self.pushed()

    def tags(self) -> list[str]:
        """Returns all tags. A repository that does not exist has none."""
        return self._tags_of(self._pages(f"{self._root}/tags/list", {}))

    def _tags_of(self, pages: Iterable[bytes]) -> list[str]:
        try:
            return [tag for page in pages for tag in msgspec.json.decode(page, type=_Tags).tags or ()]
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise Corrupt(f"{self.repository} did not answer with a list of tags") from error

    def referrers(self, digest: str) -> list[Descriptor] | None:
        """Returns the manifests whose subject is `digest`, or None where the registry has no referrers API."""
        pages = self._pages(f"{self._root}/referrers/{digest}", {"Accept": OCI_INDEX}, _NOT_OFFERED)
        where = f"the list of referrers of {self.repository}@{digest}"
        # A proxy may answer a path that it does not know with a web page.
        if not pages or not pages[0].lstrip().startswith(b"{"):
            return None
        return [child for page in pages for child in Manifest.parse(page, where).children]

    def _pages(self, first: str, headers: dict[str, str], absent: tuple[int, ...] = (404,)) -> list[bytes]:
        if self._is_new:
            return []
        pages: list[bytes] = []
        visited, target = set(), first
        while target not in visited and len(pages) < _MOST_PAGES:
            visited.add(target)
            # A later page that is missing must not pass for the end of the list.
            expect = (200,) if pages else (200, *absent)
            response, page = self._http.request(
                "GET", target, self._read, expect=expect, headers=headers, limit=LARGEST_DOCUMENT
            )
            if response.status_code != 200:
                return []
            pages.append(page)
            if "next" not in response.links:
                return pages
            target = urljoin(response.url, response.links["next"]["url"])
        raise Corrupt(f"the pages of {self.repository.host}{first} do not end")

    def has_blob(self, digest: str) -> bool:
        """Returns whether the repository holds this blob."""
        if self._is_new:
            return False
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

    def put_document(self, data: bytes) -> None:
        """Stores a blob that is small enough to hold."""
        self.put_blob(digest_of(data), data)
        self._documents[digest_of(data)] = data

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
