"""`report`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from imagegate.cli.command import VARIANT, Fields, command, listed
from imagegate.cli.commands.channels import as_digest

if TYPE_CHECKING:
    from imagegate.config.repository import Repository
    from imagegate.report.overview import Overview

_COLOURS = {"good": "green", "warning": "yellow", "bad": "red", "neutral": "bold"}


@command(
    example="invoke report --variant=cpu --tag=stable",
    help={
        "variant": VARIANT,
        "tag": "A version tag or a channel. Default: the newest push.",
        "digest": "The image's digest, in place of --tag.",
        "local": "Report this machine's results for the working tree's image, as after a `verify` that failed.",
        "enable": "With --local: an overlay that `verify` was given. May be repeated.",
        "out": "The folder to write into. Default: build/report/VARIANT.",
    },
    repeated=["enable"],
)
def report(
    variant: str = "",
    tag: str = "",
    digest: str = "",
    local: bool = False,
    enable: Sequence[str] = (),
    out: str = "",
    dry: bool = False,
) -> Fields:
    """Write a release's report: one HTML page, JUnit XML and Markdown."""
    from pathlib import Path

    from imagegate import console
    from imagegate.config.reading.text import shown
    from imagegate.config.repository import Repository
    from imagegate.errors import BadInput
    from imagegate.host import storage
    from imagegate.report.junit import render_junit
    from imagegate.report.markdown import render_markdown
    from imagegate.report.page import render_page

    if sum(map(bool, (tag, digest, local))) > 1:
        raise BadInput("--tag, --digest and --local each name the image", remedy="Give one of them.")
    if enable and not local:
        raise BadInput(
            "a pushed image says itself which overlays are on", remedy="Drop --enable, or add --local."
        )
    repository = Repository.find()
    name = repository.choose_variant(variant)
    folder = Path(out).absolute() if out else repository.root / "build" / "report" / name
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{shown(folder)} is a file", remedy="Give --out a folder: a report is three files.")
    files = {"html": folder / "report.html", "junit": folder / "junit.xml", "markdown": folder / "report.md"}
    if local and dry:
        console.say(f"Would build {name} if need be, and write its report into {shown(folder)}.")
        return {"variant": name, "files": files}

    if local:
        overview = _local(repository, name, listed(enable))
    else:
        overview = _pushed(repository, name, as_digest(digest) if digest else tag)
    texts = {
        "html": render_page(overview),
        "junit": render_junit(overview),
        "markdown": render_markdown(overview),
    }
    verdict = overview.verdict
    console.say(
        console.printable(f"{overview.title}: {verdict.headline}. {verdict.detail}"), _COLOURS[verdict.tone]
    )
    for caution in overview.cautions:
        console.warn(console.printable(caution))
    for kind, path in files.items():
        if not dry:
            storage.write_atomically(path, texts[kind].encode())
        console.say(f"{'Would write' if dry else 'Wrote'} {shown(path)}")
    return {
        "variant": name,
        "digest": overview.digest if overview.is_pushed else None,
        "tags": overview.tags,
        "verdict": {"code": verdict.code, "headline": verdict.headline, "detail": verdict.detail},
        "cautions": overview.cautions,
        "stages": [{"name": stage.name, "result": stage.state} for stage in overview.stages],
        "files": files,
    }


def _local(repository: "Repository", name: str, enabled: Sequence[str]) -> "Overview":
    from imagegate.engine.connect import connect
    from imagegate.image.build.image import build_image
    from imagegate.image.variant import Variant
    from imagegate.report.overview import local_overview

    target = Variant.load(repository, name, enabled)
    return local_overview(build_image(target, connect(target.config.runs_on)))


def _pushed(repository: "Repository", name: str, image: str) -> "Overview":
    from imagegate import console
    from imagegate.channels.images.newest import newest_push
    from imagegate.channels.session import RegistrySession
    from imagegate.errors import BadInput
    from imagegate.report.overview import pushed_overview

    session = RegistrySession(repository, name)
    with console.step("Reading the registry"):
        try:
            image = image or newest_push(session)
        except BadInput as error:
            remedy = (
                f"{error.remedy}\nFor an image that is not pushed: invoke report --variant={name} --local"
            )
            raise BadInput(error.problem, details=error.details, remedy=remedy) from None
        return pushed_overview(session, image)
