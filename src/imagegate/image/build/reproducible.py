"""Whether two clean builds give one image, and where they part if not."""

from imagegate.engine.client import Engine
from imagegate.engine.difference import first_difference
from imagegate.errors import Reason, Refused
from imagegate.image.build.assembly import assemble
from imagegate.image.build.image import render_context
from imagegate.image.build.store import build_afresh, name_of
from imagegate.image.variant import Variant

_ROLE = "rebuilt"


def check_reproducible(variant: Variant, engine: Engine) -> str:
    """Returns the ID that both builds gave."""
    context, _ = render_context(variant, engine)
    base = assemble(variant, engine).base.image
    first, second = (build_afresh(engine, variant, context, base, _ROLE, no_cache=True) for _ in range(2))
    try:
        if first.id == second.id:
            return first.id
        difference = first_difference(engine, first, second) or "the config differs, as in its build times"
        raise Refused(
            f"two clean builds of {variant.name} gave two images: {first.short_id} and {second.short_id}",
            [Reason("not-reproducible", None, difference)],
            remedy="Times are fixed only by Podman, or by a `builder:` with BuildKit 0.13 or later. "
            "Any other difference comes from a step of the template.",
        )
    finally:
        for image in (first, second):
            engine.remove(str(name_of(variant, image, _ROLE)))
