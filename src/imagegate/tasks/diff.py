"""`diff`."""

from typing import TYPE_CHECKING

from imagegate.tasks.command import VARIANT, Fields, command

if TYPE_CHECKING:
    from imagegate.release.site import Site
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
    from imagegate.config.repository import Repository
    from imagegate.release.newest import newest_push
    from imagegate.release.site import Site
    from imagegate.report.comparison import compare, read_release
    from imagegate.report.comparison_text import print_comparison

    repository = Repository.find()
    site = Site(repository, repository.choose_variant(variant))
    with console.step("Reading the registry"):
        old = read_release(site, from_ or _furthest_channel(site))
        new = read_release(site, to or newest_push(site))
    found = compare(old, new)
    print_comparison(site.variant, old, new, found)
    return {
        "variant": site.variant,
        "from": _named(old),
        "to": _named(new),
        "changed": old.digest != new.digest,
        **vars(found),
    }


def _furthest_channel(site: "Site") -> str:
    from imagegate.errors import BadInput

    policy = site.policy
    for channel in sorted(policy.channels, key=lambda name: len(policy.road_to(name)))[::-1]:
        if site.find(channel):
            return channel
    raise BadInput(
        f"no channel of {site.variant} holds an image", remedy="Name what to compare with: --from=TAG"
    )


def _named(release: "Release") -> Fields:
    tag = release.build.tag if release.build else None
    return {"digest": release.digest, "tag": tag, "caution": release.source_caution}
