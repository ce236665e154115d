"""`build-kernels`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from imagegate.cli.command import VARIANT, Fields, command

if TYPE_CHECKING:
    from imagegate.config.repository import Repository
    from imagegate.config.variant import VariantConfig
    from imagegate.kernels.build import KernelTarget


@command(
    example="invoke build-kernels --variant=cpu",
    help={
        "variant": VARIANT,
        "out": "The folder to write into. Default: build/kernels/VARIANT.",
        "unpinned": "Build what the pins do not describe, to try a change. No image takes it.",
    },
)
def build_kernels(variant: str = "", out: str = "", unpinned: bool = False, dry: bool = False) -> Fields:
    """Compile a variant's kernels into libraries, PTX and a C header."""
    from imagegate import console
    from imagegate.config.reading.text import shown
    from imagegate.config.repository import Repository
    from imagegate.host import storage
    from imagegate.kernels import pins as kernel_pins
    from imagegate.kernels.artifacts import HEADER, artifacts
    from imagegate.kernels.build import build_plans
    from imagegate.kernels.plan import load_plans
    from imagegate.kernels.settings import load_settings

    repository = Repository.find()
    name = repository.choose_variant(variant)
    definition, settings = repository.variant(name), load_settings(repository)
    pins = repository.pins_if_any(name) if unpinned else repository.pins(name)
    pinned = pins.kernels if pins else ()
    image, abi = lazy_kernel_target(repository, name, definition), kernel_pins.pinned_abi(pinned)
    plans = load_plans(repository, definition, image.stand_in)
    # Changed inputs show before any time goes into compiling.
    if not unpinned and (changes := list(kernel_pins.differences([p.pin(abi) for p in plans], pinned))):
        raise kernel_pins.stale([*changes, "(--unpinned builds them all the same)"], name)
    folder = Path(out) if out else repository.root / "build" / "kernels" / name
    if dry or not plans:
        for plan in plans:
            console.say(
                f"Would build {plan.name} for {', '.join(plan.architectures)} ({plan.toolchain_name})"
            )
        console.say(f"Would write {shown(folder)}" if plans else f"The variant {name} has no kernels.")
        return {"variant": name, "out": folder, "kernels": [{"name": plan.name} for plan in plans]}
    built = build_plans(plans, image, abi)
    if not unpinned:
        kernel_pins.check_pins(built, pinned, name)
    files = artifacts(built, settings.header_prefix)
    if out:
        # The folder is the user's, so nothing in it is removed.
        _write(folder, files)
    else:
        with storage.lock(folder, "writing kernels"), storage.staged_directory(folder) as draft:
            _write(draft, files)
    rows = [
        (k.name, m.name, m.arch, m.md5, "cached" if k.cached else "") for k in built for m in k.pin.modules
    ]
    console.table(("kernel", "module", "arch", "md5", ""), rows)
    console.say(f"Wrote {shown(folder)}")
    return {
        "variant": name,
        "out": folder,
        "header": folder / HEADER if HEADER in files else None,
        "kernels": [
            {
                "name": kernel.name,
                "library": folder / Path(kernel.pin.library).name,
                "toolchain": kernel.pin.toolchain,
                "cached": kernel.cached,
                "modules": kernel.pin.modules,
            }
            for kernel in built
        ],
    }


def lazy_kernel_target(repository: Repository, name: str, variant: VariantConfig) -> KernelTarget:
    """Reaches for an engine only when a compiler has to run in an image."""
    from functools import cache

    from imagegate.hashing import fingerprint
    from imagegate.kernels.build import KernelTarget

    @cache
    def connected() -> KernelTarget:
        from imagegate.engine.connect import connect
        from imagegate.image.build.kernel_target import kernel_target
        from imagegate.image.variant import Variant

        target = Variant(repository, name, variant, repository.pins(name))
        return kernel_target(target, connect(variant.runs_on))

    pins = repository.pins_if_any(name)
    return KernelTarget(
        engine=lambda: connected().engine(),
        base=lambda: connected().base(),
        base_key=fingerprint(pins and pins.base),
        python=variant.python,
        cxx11_abi=lambda: connected().cxx11_abi(),
        resolve_image=lambda named: connected().resolve_image(named),
        stand_in=bool(pins and pins.base.stand_in),
    )


def _write(folder: Path, files: dict[str, bytes]) -> None:
    from imagegate.host import storage

    for name, data in files.items():
        # An unchanged header keeps its time, so that make does not rebuild what includes it.
        if not (path := folder / name).is_file() or path.read_bytes() != data:
            storage.write_atomically(path, data)
