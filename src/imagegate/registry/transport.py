"""HTTP to one registry: logging in, redirects, bounded retries, and answers of bounded size."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from urllib.parse import urlencode, urljoin, urlsplit

import msgspec
import requests
import requests.utils
import tenacity
import urllib3

import imagegate
from imagegate.errors import Unavailable
from imagegate.reference import DOCKER_HUB, is_loopback
from imagegate.registry import credentials, tls
from imagegate.registry.manifests import Corrupt

CONNECTIONS = 8
ATTEMPTS = 4
FIRST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 60
_TIMEOUTS = (15, 300)
_MOST_REDIRECTS = 8
_TRANSIENT = (408, 429, 500, 502, 503, 504)
# A token is replaced this long before its end, so that it does not run out on the way.
_TOKEN_MARGIN_SECONDS = 10
_LARGEST_SMALL_ANSWER = 1 << 20
REMEDIES = {
    405: "The registry does not allow that. For `prune`, enable deletion there. Where only the registry's own API "
    "can delete, as on GHCR, give that the digests which `prune --dry --json` lists.",
    412: "The project serves only signed or scanned images, as Harbor can be set to. imagegate must read an image "
    "before it signs it, and its own indexes are not signed. Release to a project without that rule, and deploy "
    "by the digest that `invoke resolve` prints, or replicate the release to the signed-only project.",
    415: "The registry takes only OCI media types, and the image has Docker's, as its base has or its health check "
    'needs. In zot, set `"http": {"compat": ["docker2s2"]}`. Or pin a copy of the base that has OCI\'s.',
}

# A function gives a fresh stream for each attempt.
Body = bytes | Callable[[], Iterable[bytes]] | None


class Broken(Unavailable):
    """A connection failed, or the registry was busy: another attempt may work."""

    def __init__(self, problem: str, wait: float = 0) -> None:
        super().__init__(problem, remedy="Check the registry and the network, then run the command again.")
        # The seconds that the registry asked for.
        self.wait = wait


class _TokenAnswer(msgspec.Struct):
    token: str = ""
    access_token: str = ""
    expires_in: float = 60


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, Broken)
    backoff = tenacity.wait_exponential(FIRST_WAIT_SECONDS) + tenacity.wait_random(0, FIRST_WAIT_SECONDS)
    return error.wait or backoff(state)


# urllib3's Retry stops at the headers: it cannot repeat a body that broke off, or an upload from its first request.
retried = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda e: isinstance(e, Broken) and e.wait <= LONGEST_WAIT_SECONDS),
    stop=tenacity.stop_after_attempt(ATTEMPTS),
    wait=_pause,
    reraise=True,
)


def chunks(response: requests.Response) -> Iterator[bytes]:
    """Yields a response's body in pieces, and closes it. Raises Broken if it breaks off."""
    try:
        with response:
            yield from response.iter_content(1 << 18)
    except requests.RequestException as error:
        raise Broken(f"{_shown(response.url)} broke off: {_cause(error)}") from error


class Transport:
    """Sends requests to one registry, and logs in when it is asked to. It is safe to use from several threads."""

    def __init__(self, host: str) -> None:
        self.host = host
        self._api_host = "registry-1.docker.io" if host == DOCKER_HUB else host
        self._scheme = "http" if tls.allows_plain_http(host) else "https"
        self._has_answered = False
        self._session = requests.Session()
        # Else requests would put a login from ~/.netrc in the place of ours.
        self._session.trust_env = False
        self._session.headers["User-Agent"] = f"imagegate/{imagegate.__version__}"
        self._session.headers["Accept-Encoding"] = "identity"
        self._session.mount("https://", tls.Adapter(host, CONNECTIONS))
        self._lock = threading.Lock()
        self._challenge: dict[str, str] = {}
        self._tokens: dict[tuple[str, ...], tuple[str, float]] = {}

    def request_once(
        self,
        method: str,
        target: str,
        scopes: tuple[str, ...],
        *,
        expect: tuple[int, ...],
        headers: Mapping[str, str] | None = None,
        body: Body = None,
        limit: int | None = _LARGEST_SMALL_ANSWER,
    ) -> tuple[requests.Response, bytes]:
        """Returns the answer at a path or URL, and its body. With no `limit`, that is left for `chunks` to read."""
        response = self._authorized(method, target, scopes, headers or {}, body)
        if response.status_code not in expect:
            raise self._refusal(method, response)
        return response, b"" if limit is None else _read(response, limit)

    request = retried(request_once)

    def _authorized(
        self, method: str, target: str, scopes: tuple[str, ...], headers: Mapping[str, str], body: Body
    ) -> requests.Response:
        authorization = self._authorization(scopes)
        response = self._first_contact(method, target, headers, body, authorization)
        # Storage that a redirect led to has no claim on our login.
        if response.status_code != 401 or _origin(response.url) != _origin(self._url("/")):
            return response
        _read(response, _LARGEST_SMALL_ANSWER)
        scheme, _, parameters = response.headers.get("WWW-Authenticate", "").partition(" ")
        given = requests.utils.parse_dict_header(parameters).items()
        self._challenge = {**{name.lower(): value or "" for name, value in given}, "scheme": scheme.lower()}
        renewed = self._authorization(scopes, rejected=authorization)
        return self._first_contact(method, target, headers, body, renewed)

    def _url(self, target: str) -> str:
        return urljoin(f"{self._scheme}://{self._api_host}", target)

    def _first_contact(
        self, method: str, target: str, headers: Mapping[str, str], body: Body, authorization: str | None
    ) -> requests.Response:
        """A host that may be spoken to in the clear can still want TLS, and says so with a 400."""
        url = self._url(target)
        response = self._follow(method, url, headers, body, authorization, self._url("/"))
        if response.status_code != 400:
            self._has_answered = True
        elif url.startswith("http:") and self._wants_tls():
            response.close()
            self._scheme = "https"
            return self._follow(method, self._url(target), headers, body, authorization, self._url("/"))
        return response

    def _wants_tls(self) -> bool:
        if self._scheme == "https" or self._has_answered:
            return self._scheme == "https"
        with self._send("GET", f"http://{self._api_host}/v2/", {}, None) as response:
            return response.status_code == 400

    def _follow(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: Body,
        authorization: str | None,
        owner: str,
    ) -> requests.Response:
        """`authorization` goes to the origin of `owner`, and nowhere else."""
        for _ in range(_MOST_REDIRECTS):
            login = (
                {"Authorization": authorization} if authorization and _origin(url) == _origin(owner) else {}
            )
            response = self._send(method, url, {**headers, **login}, body)
            # GHCR sends the referrers path to a page that is rate-limited, and no list.
            if not response.is_redirect or (response.status_code == 303 and "/referrers/" in url):
                return response
            response.close()
            url = urljoin(url, response.headers["Location"])
        raise Unavailable(f"{self.host} redirects in a circle", remedy="Check the proxy in front of it.")

    def _send(self, method: str, url: str, headers: Mapping[str, str], body: Body) -> requests.Response:
        scheme, host = _origin(url)
        if scheme != "https" and (self._scheme == "https" or not tls.allows_plain_http(host)):
            raise Unavailable(
                f"{self.host} points to {_shown(url)}, which is not HTTPS",
                remedy="Correct the registry's external URL, or its proxy's X-Forwarded-Proto.",
            )
        try:
            data = body() if callable(body) else body
            request = self._session.prepare_request(requests.Request(method, url, dict(headers), data=data))
            proxies = {} if is_loopback(host) else requests.utils.get_environ_proxies(url)
            # The adapter, not the session, which would read the whole body of a redirect.
            adapter = self._session.get_adapter(url)
            return adapter.send(request, stream=True, timeout=_TIMEOUTS, proxies=proxies)
        except requests.exceptions.SSLError as error:
            if "EOF" in str(error):
                raise Broken(f"{host} broke off: {_cause(error)}") from error
            raise Unavailable(
                f"no trusted TLS connection to {host}: {_cause(error)}",
                remedy=f"Put its authority's certificate in {tls.certificate_folders(self.host)[0]}/ca.crt. "
                f"If it speaks plain HTTP, name it in {tls.INSECURE_VARIABLE}.",
            ) from error
        except requests.RequestException as error:
            raise Broken(f"cannot reach the registry {host}: {_cause(error)}") from error

    @cached_property
    def _login(self) -> credentials.Credentials | None:
        return credentials.find(self.host)

    def _authorization(self, scopes: tuple[str, ...], rejected: str | None = None) -> str | None:
        with self._lock:
            if self._challenge.get("scheme") == "basic":
                return self._login.basic if self._login else None
            if self._challenge.get("scheme") != "bearer":
                return None
            token, ends = self._tokens.get(scopes, ("", 0.0))
            if token == rejected or time.monotonic() >= ends:
                self._tokens[scopes] = self._fetch_token(scopes)
            return self._tokens[scopes][0]

    def _fetch_token(self, scopes: tuple[str, ...]) -> tuple[str, float]:
        realm, login, asked = self._challenge.get("realm", ""), self._login, time.monotonic()
        service = [("service", self._challenge.get("service", ""))]
        if login and login.identity_token:
            grant = [("grant_type", "refresh_token"), ("refresh_token", login.identity_token)]
            form = urlencode([*grant, *service, ("client_id", "imagegate"), ("scope", " ".join(scopes))])
            # No redirect is followed, since the secret is in the body.
            kind = {"Content-Type": "application/x-www-form-urlencoded"}
            response = self._send("POST", realm, kind, form.encode())
        else:
            query = urlencode([*service, *(("scope", scope) for scope in scopes)])
            url = f"{realm}{'&' if '?' in realm else '?'}{query}"
            response = self._follow("GET", url, {}, None, login.basic if login else None, realm)
        if response.status_code != 200:
            raise self._refusal("the login at", response)
        try:
            answer = msgspec.json.decode(_read(response, _LARGEST_SMALL_ANSWER), type=_TokenAnswer)
        except (ValueError, RecursionError, msgspec.DecodeError):
            answer = _TokenAnswer()
        if not re.fullmatch(r"[!-~]+", token := answer.token or answer.access_token):
            raise Corrupt(f"{_shown(realm)} gave no token")
        lifetime = max(answer.expires_in - _TOKEN_MARGIN_SECONDS, answer.expires_in / 2)
        return f"Bearer {token}", asked + lifetime

    def _refusal(self, action: str, response: requests.Response) -> Unavailable:
        status = response.status_code
        with response:
            said = " ".join(next(chunks(response), b"")[:300].decode(errors="replace").split())
        said = "".join(filter(str.isprintable, said))
        problem = f"{action} {_shown(response.url)} answered {status} {said}".rstrip()
        # A registry can miss a blob for a moment while another client writes the same one.
        if status in _TRANSIENT or (status == 400 and "BLOB_UNKNOWN" in said):
            return Broken(problem, _retry_after(response.headers.get("Retry-After", "")))
        if status in (401, 403):
            return Unavailable(problem, remedy=f"Log in as a user who may do this: docker login {self.host}")
        return Unavailable(
            problem, remedy=REMEDIES.get(status) or "Check the registry's name, settings and log."
        )


def _read(response: requests.Response, limit: int) -> bytes:
    data = bytearray()
    for chunk in chunks(response):
        data += chunk
        if len(data) > limit:
            raise Corrupt(f"{_shown(response.url)} is larger than the limit of {limit:,} bytes")
    return bytes(data)


def _origin(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise Corrupt(f"a registry points to {url[:100]!r}, which is no URL") from error
    default_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, parts.netloc.lower().removesuffix(default_port)


def _shown(url: str) -> str:
    """Without the query, in which storage services carry their signatures."""
    return url.partition("?")[0]


def _cause(error: BaseException) -> str:
    """The innermost error: those around it repeat the URL, query and all."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(getattr(error, "strerror", None) or error)[:200]


def _retry_after(text: str) -> float:
    try:
        return urllib3.Retry().parse_retry_after(text)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0
