"""Which of a variant's libraries would not load on a base: what `pin --update-base` shows before it writes."""

from collections.abc import Mapping

import msgspec

from imagegate.binary.elf.audit import LibraryFile
from imagegate.binary.elf.extension import is_library_name
from imagegate.config.variant import VariantConfig
from imagegate.engine.client import Engine, Image
from imagegate.engine.containers import Job
from imagegate.engine.files import ImageFiles
from imagegate.engine.store.layers import LayerSizes
from imagegate.image.inspect.probing import run_probe
from imagegate.verify.checks.image_tree import ImageTree
from imagegate.verify.checks.libraries.inventory import Inventory, inventory_probe
from imagegate.verify.checks.libraries.resolution import Named, declared_files, resolve
from imagegate.verify.checks.libraries.settings import LibrariesStage


def unresolved_libraries(
    engine: Engine, base: Image, config: VariantConfig, env: Mapping[str, str], added: Mapping[str, bytes]
) -> list[str]:
    """Returns one line for each library that would not load on `base`. Nothing is built.

    `env` is what the variant sets, and `added` are the files that its kit, overlays and kernels would bring, by
    their real paths. Those are judged with whatever the variant's `libraries` stages name in the base.
    """
    stages = [stage for stage in config.stages if isinstance(stage, LibrariesStage)]
    brought = [Named(path, LibraryFile(path)) for path in added if is_library_name(path)]
    if brought and not stages:
        stages = [LibrariesStage(name="libraries")]
    problems = []
    with ImageFiles(engine, base) as files:
        tree = ImageTree(files, LayerSizes.of(engine, base), added)
        for stage in stages:
            asked = inventory_probe(stage, base, {**base.env, **env, **stage.env})
            job = Job(base, None, env={**env, **stage.env, **asked.env})
            probe = run_probe(engine, job, config.python, asked.module, asked.request)
            if not probe.answered:
                return [f"`{config.python}` does not run: {probe.finished.log.strip()[-300:]}"]
            inventory = msgspec.convert(probe.answer, Inventory)
            kept = [
                f for f in declared_files(stage, inventory) if tree.real_file(f.candidate.path) not in added
            ]
            problems += resolve(stage, tree, inventory, [*kept, *brought]).problems
    return list(dict.fromkeys(problems))
