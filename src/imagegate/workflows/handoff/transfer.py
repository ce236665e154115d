"""`export` and `import`: carrying a release and its records to a site that has no network."""

import contextlib
import tarfile
from collections.abc import Sequence
from pathlib import Path

from imagegate import console
from imagegate.attest.records import Rejection, short
from imagegate.channels.handoff import exporting, importing
from imagegate.channels.handoff.layout import OciLayout
from imagegate.channels.session import NothingPushed
from imagegate.config.reading.text import shown
from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.host import storage
from imagegate.workflows.opening import image_name, open_session
from imagegate.workflows.results import Result


class Exported(Result):
    """The result of `export`."""

    variant: str
    tag: str
    digest: str
    file: str
    # Of the blobs that the archive holds, and of the layers that it leaves out.
    bytes: int
    left_out_bytes: int
    records: int
    rejected: bool


class Imported(Result):
    """The result of `import`."""

    variant: str
    tag: str
    digest: str
    # None for a dry run that would have to start the embedded registry to know it.
    reference: str | None
    records: int
    changed: bool
    # The images, this one among them, that the archive holds a rejection of.
    rejected: Sequence[str]


def export_release(
    variant: str, tag: str, digest: str, out: str, since: Sequence[str], dry: bool
) -> Exported:
    """Writes the archive of a pushed image, whole or not at all, without the layers of the releases `since`."""
    path = Path(out).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise BadInput(f"--out={out} is not a file", remedy="Name the .tar file to write.")
    if path.exists() and path.stat().st_size and path.suffix != ".tar" and not tarfile.is_tarfile(path):
        raise BadInput(f"{shown(path)} exists, and is no archive", remedy="Name another file with --out.")
    session = open_session(variant)
    plan = exporting.plan_export(session, image_name(tag, digest), since, dry)
    if not dry:
        with console.step(f"Writing {shown(path)}") as step, storage.staged_file(path) as file:
            exporting.write_archive(session, plan, file, step.progress)
    return Exported(
        session.variant,
        plan.contents.tag,
        plan.image.digest,
        out,
        plan.size,
        sum(layer.size for layer in plan.left_out),
        len(plan.contents.records),
        any(rejection.from_known_key for rejection in plan.image.records.rejections),
    )


def import_release(file: str, dry: bool) -> Imported:
    """Checks an archive and, unless `dry`, stores it in this repository's registry."""
    repository, path = Repository.find(), Path(file).expanduser()
    if not path.is_file():
        raise BadInput(f"{shown(path)} is not a file", remedy="Name the archive that `export` wrote.")
    with path.open("rb") as opened:
        files = OciLayout(path, opened)
        with console.step(f"Checking {shown(path)}") as step:
            files.check(step.progress)
        session, archive = importing.check_archive(repository, files, dry)
        contents, reference, changed = archive.contents, None, True
        with contextlib.suppress(NothingPushed):
            client = session.home.client
            client.prepare_push()
            reference = str(client.repository.with_digest(contents.digest))
            changed = not importing.check_registry(session, archive)
        if not dry:
            with console.step(f"Importing {short(contents.digest)}") as step:
                changed |= importing.store_archive(session, archive, step.progress) > 0
    rejected = {record.value.digest for record in archive.records if isinstance(record.value, Rejection)}
    return Imported(
        contents.variant,
        contents.tag,
        contents.digest,
        reference,
        len(archive.records),
        changed,
        sorted(rejected),
    )
