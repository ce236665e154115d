"""`render` and `build-image`."""

from collections.abc import Sequence

from imagegate.cli.command import ENABLE, VARIANT, Fields, command, listed


@command(
    example="invoke render --variant=cpu --out=/tmp/context",
    help={
        "variant": VARIANT,
        "out": "The folder to write. Default: build/context/VARIANT.",
        "enable": ENABLE,
    },
    repeated=["enable"],
)
def render(variant: str = "", out: str = "", enable: Sequence[str] = (), dry: bool = False) -> Fields:
    """Write the build context, which plain `docker build` takes on any machine that has the base."""
    from pathlib import Path

    from imagegate import console
    from imagegate.config.reading.text import shown
    from imagegate.config.repository import Repository
    from imagegate.engine.connect import connect
    from imagegate.image.build import export
    from imagegate.image.build.image import announce, engine_with_base, render_context
    from imagegate.image.variant import Variant

    repository = Repository.find()
    name = repository.choose_variant(variant)
    folder = Path(out).absolute() if out else repository.root / "build/context" / name
    export.check_destination(folder)
    pinned = repository.pins_path(name).exists()
    fields = {"variant": name, "context": folder, "pinned": pinned}
    if pinned:
        target = Variant.load(repository, name, listed(enable))
        announce(target)
        engine = engine_with_base(target) if dry else connect(target.config.runs_on)
        if engine is None:
            console.say(f"Would prepare the base ({target.pins.base}), and write {shown(folder)}.")
            return fields
        context, _ = render_context(target, engine)
    else:
        context = export.unpinned_context(repository, name)
        console.warn(export.how_to_pin(name))
    if dry:
        console.say(f"{context.dockerfile}\nWould write {shown(folder)}.")
    else:
        export.write_context(context, folder)
        console.say(f"Wrote {shown(folder / 'Dockerfile')} and {len(context.files)} files beside it.")
    return fields


@command(
    example="invoke build-image --variant=bi100",
    help={
        "variant": VARIANT,
        "enable": ENABLE,
        "check_reproducible": "Also build twice with no cache, and exit 4 unless both give one image.",
    },
    repeated=["enable"],
)
def build_image(
    variant: str = "", enable: Sequence[str] = (), check_reproducible: bool = False, dry: bool = False
) -> Fields:
    """Check the pins, apply the overlays, build the kernels, and build the image."""
    from imagegate.engine.builder import find_client_early

    find_client_early()

    from imagegate import console
    from imagegate.config.repository import Repository
    from imagegate.engine.connect import connect
    from imagegate.image.build import image
    from imagegate.image.variant import Variant
    from imagegate.verify.contents.additions import largest_additions

    repository = Repository.find()
    target = Variant.load(repository, repository.choose_variant(variant), listed(enable))
    fields: dict[str, object] = {
        "variant": target.name,
        "stand_in": target.pins.base.stand_in,
        "overlays": target.overlays_on,
    }
    if dry:
        image.announce(target)
        if engine := image.engine_with_base(target):
            image.render_context(target, engine)
        parts = ", ".join([*target.overlays_on, *target.config.kernels]) or "nothing added"
        console.say(f"Would build {target.name} on {target.pins.base}, with {parts}.")
        return fields

    engine = connect(target.config.runs_on)
    built = image.build_image(target, engine)
    if check_reproducible:
        from imagegate.image.build import reproducible

        console.note(f"Two clean builds gave one image: {reproducible.check_reproducible(target, engine)}")
        fields["reproducible"] = True
    if largest := largest_additions(built):
        console.note("The largest things that it adds to its base:")
        for addition in largest:
            console.note(f"{console.size(addition.bytes):>10}  {addition.path}")
    fields["largest"] = largest
    if engine.private:
        console.note(f"The image is in imagegate's private engine: export DOCKER_HOST={engine.host}", "dim")
    console.say(str(built.reference))
    return {**fields, "image": str(built.reference), "id": built.image.id, "docker_host": engine.host}
