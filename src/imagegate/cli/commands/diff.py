"""`diff`."""

from typing import TYPE_CHECKING

from imagegate.cli.command import VARIANT, Fields, command

if TYPE_CHECKING:
    from imagegate.channels.session import RegistrySession
    from imagegate.report.comparison import Release


@command(
    example="invoke diff --variant=cpu --from=stable --to=v1.3",
    help={
        "variant": VARIANT,
        "from": "A channel, a version tag or a digest. Default: the furthest channel that holds an image.",
        "to": "A channel, a version tag or a digest. Default: the newest push.",
    },
)
def diff(variant: str = "", from_: str = "", to: str = "") -> Fields:
    """Show what would change if one release took another's place. Pulls no layer, and needs no engine."""
    from imagegate import console
    from imagegate.channels.images.newest import newest_push
    from imagegate.channels.session import RegistrySession
    from imagegate.config.repository import Repository
    from imagegate.report.comparison import compare, read_release
    from imagegate.report.comparison_text import print_comparison

    repository = Repository.find()
    session = RegistrySession(repository, repository.choose_variant(variant))
    with console.step("Reading the registry"):
        old = read_release(session, from_ or _furthest_channel(session))
        new = read_release(session, to or newest_push(session))
    found = compare(old, new)
    print_comparison(session.variant, old, new, found)
    return {
        "variant": session.variant,
        "from": _named(old),
        "to": _named(new),
        "changed": old.digest != new.digest,
        **vars(found),
    }


def _furthest_channel(session: "RegistrySession") -> str:
    from imagegate.errors import BadInput

    policy = session.config
    for channel in sorted(policy.channels, key=lambda name: len(policy.promotion_path(name)))[::-1]:
        if session.find(channel):
            return channel
    raise BadInput(
        f"no channel of {session.variant} holds an image", remedy="Name what to compare with: --from=TAG"
    )


def _named(release: "Release") -> Fields:
    tag = release.build.tag if release.build else None
    return {"digest": release.digest, "tag": tag, "caution": release.source_caution}
