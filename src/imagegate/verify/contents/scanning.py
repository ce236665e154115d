"""Reading a set of files once, in blocks, for the secrets that they hold and for their sizes."""

import base64
import codecs
import gzip
import hashlib
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

import msgspec
import zstandard

from imagegate.config.reading.checkout import refuse_private_key
from imagegate.errors import BadInput
from imagegate.hashing import sha256
from imagegate.host import credentials
from imagegate.host.secret_values import Fingerprint
from imagegate.verify.contents.sizes import Addition, Tally

# Raise this when the search changes: it voids the scans that are remembered.
RULES_VERSION = 3

_BLOCK = 1 << 20
_TAR_HEADER = 512
_SIZES_KEPT = 50
_MOST_FINDS_IN_A_FILE = 100
_ZIP, _GZIP, _ZSTD = b"PK\x03\x04", b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_DAMAGED_ARCHIVE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
)
# What pip and dpkg record of the files that they installed, and the hashes in those records.
_RECORD = re.compile(r"(.*\.dist-info)/RECORD|/var/lib/dpkg/info/[^/]+\.md5sums")
_RECORDED_HASH = re.compile(rb"(?m)(?<=,sha256=)[\w-]{43}|^[0-9a-f]{32}(?=  )")
_RECORDED_WITHOUT_HASH = re.compile(rb"(?m)^([^,\n]+)(?<!\.pyc),,")
# Software that keeps no such record.
_UNRECORDED = re.compile(
    r"/(?:node_modules|lib/python[\d.]+(?=/test/)|conda\w*/pkgs|\.cargo/registry|go/(?:src|pkg))/(.*)"
)
_FOR_SHOW = re.compile(
    r"(?i)(?<![a-z])(?:(?:self)?test|docs?(?![a-z])|example|sample|fixture|readme)|\.(?:md|rst)$|METADATA$"
)


class Find(msgspec.Struct, frozen=True):
    """One secret in one place. It holds a hash of the secret, and never the secret."""

    # A file's absolute path, or words for one of the image's settings.
    path: str
    # "a GitHub token", or "the value of HUB_TOKEN".
    what: str
    digest: str
    # A sample or test key that came with someone's package. It counts only if it is the signing key.
    is_sample: bool = False
    # Its name inside the archive at `path`.
    member: str = ""
    in_control: bool = False


class Scan(msgspec.Struct, frozen=True):
    """The secrets in a set of files, and the largest things among them."""

    finds: tuple[Find, ...] = ()
    largest: tuple[Addition, ...] = ()


class Scanner:
    """Searches the files of one layer. Give it each file, then ask for the result."""

    def __init__(self, secrets: Collection[Fingerprint]) -> None:
        self._secrets = secrets
        self._overlap = max([2 * credentials.LONGEST, *(secret.size for secret in secrets)])
        self._tally = Tally()
        self._finds: list[Find] = []
        # With the hashes and the path of each one's file, which tell at the end whether a package brought it.
        self._recognised: list[tuple[Find, set[bytes]]] = []
        self._records: dict[str, list[bytes]] = {}
        self._built_here: set[str] = set()

    def read(self, path: str, size: int, file: IO[bytes]) -> None:
        """Scans one file, which must be seekable. A zip, tar or gzip file is also read inside, one level deep."""
        self._tally.add(path, size)
        start = file.read(_TAR_HEADER)
        file.seek(0)
        declared, recognised = self._search(path, file, credentials.is_login_file(path))
        self._finds += declared
        if not recognised and size <= credentials.LONGEST:
            recognised = _other_forms_of_key(path, file)
        hashes = {*_hashes(file), _text(path).encode()} if recognised else set()
        self._recognised += ((find, hashes) for find in recognised)
        file.seek(0)
        if record := _RECORD.fullmatch(path):
            listing, folder = file.read(64 * _BLOCK), posixpath.dirname(record[1] or "").encode()
            unhashed = (posixpath.join(folder, name) for name in _RECORDED_WITHOUT_HASH.findall(listing))
            self._records[record[1] or path] = [*_RECORDED_HASH.findall(listing), *unhashed]
        elif path.endswith(".dist-info/direct_url.json") and b'"archive_info"' not in file.read(_BLOCK):
            self._built_here.add(path.rpartition("/")[0])
        elif start.startswith((_ZIP, _GZIP)) or _is_tar(start):
            # Its bytes were searched as they are, and one that cannot be opened gives nothing away.
            with suppress(*_DAMAGED_ARCHIVE, NotImplementedError, RuntimeError, ValueError, OSError):
                self._read_archive(path, file, start)

    def result(self) -> Scan:
        """Returns what was found in all the files, and the largest things among them."""
        wanted = {digest for _, hashes in self._recognised for digest in hashes}
        packages = {
            digest: name for name, hashes in self._records.items() for digest in wanted.intersection(hashes)
        }
        judged = [
            msgspec.structs.replace(
                find, is_sample=self._is_sample(find, {packages[h] for h in hashes if h in packages})
            )
            for find, hashes in self._recognised
        ]
        return Scan(tuple(dict.fromkeys([*self._finds, *judged])), self._tally.largest(_SIZES_KEPT))

    def _is_sample(self, find: Find, packages: set[str]) -> bool:
        """`packages` are those that brought the find's file as it is."""
        is_login_file, for_show = credentials.is_login_file(find.path), bool(_FOR_SHOW.search(find.path))
        if packages:
            return for_show or not (is_login_file or packages <= self._built_here)
        if unrecorded := _UNRECORDED.search(find.path):
            return bool(_FOR_SHOW.search(unrecorded[1]))
        # Any project's tests and manual show URLs with passwords.
        return for_show and find.what == credentials.URL_LOGIN and not is_login_file

    def _read_archive(self, path: str, file: IO[bytes], start: bytes) -> None:
        """An archive is as a rule someone's package, so only declared secrets and login files count in it."""
        for name, member in _members(file, start):
            is_login_file = credentials.is_login_file(name) and not _FOR_SHOW.search(name)
            if is_login_file or self._secrets:
                declared, recognised = self._search(path, member, is_login_file, formats=is_login_file)
                self._finds += (
                    msgspec.structs.replace(find, member=name) for find in (*declared, *recognised)
                )

    def _search(
        self, path: str, file: IO[bytes], is_login_file: bool, formats: bool = True
    ) -> tuple[list[Find], list[Find]]:
        """Returns the declared secrets in the file, and the credentials that are known by their form."""
        data = file.read(_BLOCK)
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and len(data) < _BLOCK:
            # As PowerShell saves text.
            data = data.decode("utf-16", "replace").encode()
        held = {secret for secret in self._secrets if secret.is_all_of(data)}
        recognised: dict[Find, None] = {}
        # Compiled libraries hold keys for their self-tests.
        formats = formats and (is_login_file or b"\0" not in data[:8000])
        while data and (formats or self._secrets):
            more = file.read(_BLOCK)
            held.update(secret for secret in self._secrets if secret.is_in(data))
            for found in (
                credentials.find_credentials(data.decode("latin-1"), is_login_file) if formats else ()
            ):
                # One near the block's end may be cut, and is seen whole with the next block.
                is_whole = not more or found.span[0] < len(data) - credentials.LONGEST
                if is_whole and len(recognised) < _MOST_FINDS_IN_A_FILE:
                    recognised[_by_form(path, found)] = None
            data = data[-self._overlap :] + more if more else b""
        declared = [_declared(path, secret) for secret in held]
        return sorted(declared, key=lambda find: (find.what, find.digest)), list(recognised)


def scan_layer(archive: Path, secrets: Collection[Fingerprint]) -> Scan:
    """Returns the scan of a layer's tar file. The names of its files and the targets of its links are searched too."""
    with archive.open("rb") as file:
        if file.read(4) == _ZSTD:
            file.seek(0)
            archive = archive.with_suffix(".tar")
            with archive.open("wb") as plain:
                zstandard.ZstdDecompressor().copy_stream(file, plain)
    scanner = Scanner(secrets)
    named: list[Find] = []
    with tarfile.open(archive) as layer:
        for member in layer:
            path = _text("/" + member.name.removeprefix("./").lstrip("/"))
            names = _text(f"{path}\n{member.linkname}").encode()
            if held := [secret for secret in secrets if secret.is_in(names)]:
                path = "/".join(
                    "***" if any(s.is_in(part.encode()) for s in held) else part for part in path.split("/")
                )
                named += (_declared(path, secret) for secret in held)
            if member.isfile() and (content := layer.extractfile(member)):
                scanner.read(path, member.size, content)
    scan = scanner.result()
    return Scan((*scan.finds, *named), scan.largest)


def search_text(place: str, text: str, secrets: Collection[Fingerprint]) -> list[Find]:
    """Returns the secrets in one of an image's settings, or in a step of its history."""
    data = _text(text).encode()
    return [
        *(_declared(place, secret) for secret in secrets if secret.is_in(data) or secret.is_all_of(data)),
        *(_by_form(place, found) for found in credentials.find_credentials(data.decode())),
    ]


def _declared(path: str, secret: Fingerprint) -> Find:
    return Find(path, f"the value of {secret.variable}", secret.digest)


def _by_form(path: str, found: credentials.Credential) -> Find:
    return Find(path, found.kind, sha256(found.value.encode()))


def _other_forms_of_key(path: str, file: IO[bytes]) -> list[Find]:
    """Such as DER, by the rule that holds for a build's context."""
    file.seek(0)
    data = file.read(credentials.LONGEST)
    is_der = data.startswith(b"0")
    try:
        # Not bytecode or an archive, which would repeat a package's test key without the name that shows it as one.
        if is_der or b"\0" not in data:
            refuse_private_key(path, data)
    except BadInput:
        # An edit elsewhere in a text leaves its key the base's.
        return [Find(path, credentials.PRIVATE_KEY, sha256(data if is_der else path.encode()))]
    return []


def _members(file: IO[bytes], start: bytes) -> Iterator[tuple[str, IO[bytes]]]:
    if start.startswith(_ZIP):
        with zipfile.ZipFile(file) as zipped:
            for entry in zipped.infolist():
                with zipped.open(entry) as member:
                    yield _text(entry.filename), member
        return
    unpacked = cast(IO[bytes], gzip.GzipFile(fileobj=file)) if start.startswith(_GZIP) else file
    is_tar = _is_tar(unpacked.read(_TAR_HEADER))
    unpacked.seek(0)
    if not is_tar:
        yield "", unpacked
        return
    with tarfile.open(fileobj=unpacked, mode="r|") as archive:
        for item in archive:
            if item.isfile() and (content := archive.extractfile(item)):
                yield _text(item.name.removeprefix("./")), content


def _is_tar(start: bytes) -> bool:
    return start[257:262] == b"ustar"


def _hashes(file: IO[bytes]) -> set[bytes]:
    """As pip and dpkg write them."""
    file.seek(0)
    pips, dpkgs = hashlib.sha256(), hashlib.md5(usedforsecurity=False)
    while block := file.read(_BLOCK):
        pips.update(block)
        dpkgs.update(block)
    return {base64.urlsafe_b64encode(pips.digest()).rstrip(b"="), dpkgs.hexdigest().encode()}


def _text(name: str) -> str:
    """A file's name need not be UTF-8, and JSON must be."""
    return name.encode(errors="backslashreplace").decode()
