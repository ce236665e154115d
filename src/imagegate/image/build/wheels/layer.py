"""The layer that installs a variant's wheels. The image's own Python writes it, once, since it compiles them."""

import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress

from imagegate import console
from imagegate.engine import containers
from imagegate.engine.containers import WORK, Job
from imagegate.errors import BadInput, Unavailable
from imagegate.hashing import fingerprint
from imagegate.host import blobs
from imagegate.image import facts
from imagegate.image.build.context import EARLIEST_TIME, File
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.oci.layer import Layer, StoredBlob, blocks_of
from imagegate.image.oci.tars import Member, chunks_of

_FOLDER, _LAYER = f"{WORK}/wheels", f"{WORK}/layer.tar"
_TIME_LIMIT = 3600


def wheel_layer(surveyor: Surveyor, files: Mapping[str, File], script: str, afresh: bool) -> Layer:
    """Returns what `script`, which is one of the install step's `files`, changes in the surveyor's image."""
    image = surveyor.subject.summary.id
    name = fingerprint("wheels", surveyor.python, surveyor.env, {n: file.hash for n, file in files.items()})
    if not afresh and (known := facts.recall(image, name, tuple[str, int])) and (layer := _kept(*known)):
        return layer
    blob = _install(surveyor, files, script)
    if not afresh:
        facts.note(image, name, (f"sha256:{blob.sha256}", blob.size))
    return Layer(f"sha256:{blob.sha256}", tar=lambda: blocks_of(blobs.opened(blob)), size=blob.size)


def _kept(diff_id: str, size: int) -> Layer | None:
    """In the cache or in a registry. It may be gigabytes, and whoever reads it checks its digest."""
    if (path := blobs.path_of(diff_id.removeprefix("sha256:"))).is_file() and path.stat().st_size == size:
        return Layer(diff_id, tar=lambda: _checked(diff_id), size=size)
    with suppress(Unavailable):
        if (stored := StoredBlob.last_seen(diff_id)) and stored.client.has_blob(stored.blob.digest):
            return Layer(diff_id, tar=stored.chunks, size=size)
    return None


def _checked(diff_id: str) -> Iterator[bytes]:
    digest = diff_id.removeprefix("sha256:")
    if (blob := blobs.cached(digest)) is None:
        blobs.path_of(digest).unlink(missing_ok=True)
        raise Unavailable("the cache's layer of `requirements` was damaged", remedy="Run the command again.")
    return blocks_of(blobs.opened(blob))


def _install(surveyor: Surveyor, files: Mapping[str, File], script: str) -> blobs.Blob:
    members = {
        f"{_FOLDER}/{name}": Member(
            tarfile.REGTYPE, 0o644, 0, 0, EARLIEST_TIME, size=file.size, open=file.open
        )
        for name, file in files.items()
    }
    argv = [surveyor.python, "-B", f"{_FOLDER}/{script}", _FOLDER, _LAYER, str(EARLIEST_TIME)]
    # Bytecode holds sets in the order of their hashes.
    job = Job(surveyor.image, argv, env={**surveyor.env, "PYTHONHASHSEED": "0"}, user="0:0")
    with console.step("Installing wheels"), containers.created(surveyor.engine, job) as container:
        container.unpack(chunks_of(members))
        refusal = container.start()
        if refusal or not container.wait(_TIME_LIMIT) or container.ending().status:
            raise BadInput(
                "the wheels could not be installed",
                details=(refusal or container.log()).strip().splitlines()[-25:],
                remedy="Mend the cause, and run the command again.",
            )
        with blobs.draft() as draft:
            container.download(_LAYER, draft)
            return blobs.keep(draft)
