"""What hosted registries do that Debian's does not, played by a proxy in front of it.

Each behaviour was read in the product's source or documents. docs/reference/registries.md lists them.
"""

import json
import threading
from dataclasses import dataclass, field

from imagegate.registry.manifests import Manifest
from tests.support.registries import Answer, Request


@dataclass
class Product:
    # The status of the referrers path, where it is not the API.
    no_referrers: int | None = None
    # The status of every read of a repository that nothing was pushed to.
    no_repository: int | None = None
    # Tag lists and referrers stay as they were when first asked for, until `thaw`.
    caches_lists: bool = False
    deletes_referrers: bool = False
    # The tag `sha256-HEX` stands for the image with that digest.
    aliases_digests: bool = False
    signed_only: bool = False
    oci_only: bool = False

    cached: dict = field(default_factory=dict)
    referrers: dict = field(default_factory=dict)
    repositories: set = field(default_factory=set)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def install(self, proxy):
        self.forward, proxy.respond = proxy.forward, self.respond
        return self

    def thaw(self):
        self.cached.clear()

    def respond(self, request):
        path = request.path.partition("?")[0]
        for kind in ("manifests", "referrers", "tags", "blobs"):
            repository, found, name = path.partition(f"/{kind}/")
            if found:
                break
        else:
            return self.forward(request)
        # An engine looks for blobs with a token for pushing, and then the repository counts as there.
        is_pull = not request.writes and request.headers["User-Agent"].startswith("imagegate")
        if self.no_repository and repository not in self.repositories and is_pull:
            return Answer(self.no_repository)
        if kind == "manifests":
            return self._manifest(request, repository, name)
        if kind == "blobs":
            return self.forward(request)
        answer = self.forward(request) if kind == "tags" else self._referrers(repository, name)
        return self.cached.setdefault(request.path, answer) if self.caches_lists else answer

    def _referrers(self, repository, digest):
        if self.no_referrers:
            return Answer(self.no_referrers, {"Location": "/rate-limited"})
        with self.lock:
            index = Manifest.index_of(list(self.referrers.get((repository, digest), {}).values()))
        return Answer(200, {"Content-Type": index.media_type}, index.raw)

    def _manifest(self, request, repository, name):
        if request.method == "PUT" and self.oci_only and "docker" in request.headers["Content-Type"]:
            return Answer(415)
        if self.aliases_digests and len(name) == len("sha256-") + 64 and not request.writes:
            request.path = f"{repository}/manifests/{name.replace('-', ':')}"
        answer = self.forward(request)
        with self.lock:
            if request.method == "PUT" and answer.status == 201:
                self.repositories.add(repository)
                if subject := json.loads(request.body).get("subject"):
                    manifest = Manifest.parse(request.body, name)
                    listed = self.referrers.setdefault((repository, subject["digest"]), {})
                    listed[manifest.digest] = manifest.as_referrer
            if request.method == "DELETE":
                for listed in self.referrers.values():
                    listed.pop(name, None)
                for digest in self.referrers.pop((repository, name), ()) if self.deletes_referrers else ():
                    self.forward(Request("DELETE", f"{repository}/manifests/{digest}", request.headers, b""))
            is_signed = self.referrers.get((repository, answer.headers.get("Docker-Content-Digest")))
        is_refused = self.signed_only and not request.writes and answer.status == 200 and not is_signed
        return Answer(412) if is_refused else answer


PRODUCTS = {
    "Docker Hub": {},
    "GHCR": {"no_referrers": 303},
    "Quay": {"caches_lists": True, "no_repository": 401},
    "Quay without referrers": {"caches_lists": True, "no_repository": 401, "no_referrers": 400},
    "Artifactory": {"no_referrers": 406, "no_repository": 403},
    "Harbor": {"deletes_referrers": True},
    "zot": {"deletes_referrers": True, "oci_only": True},
    "GitLab": {"no_referrers": 404, "aliases_digests": True},
}
