"""The real torch, numpy and tokenizers of the `cpu` image: no false alarm, and the same answers as `ldd -r`."""

import re
from dataclasses import replace

import pytest

from imagegate.binary.elf.extension import is_library_name
from imagegate.config.repository import Repository
from imagegate.engine.containers import Job
from imagegate.engine.files import ImageFiles
from imagegate.engine.store.layers import LayerSizes
from imagegate.image.base.recipes import build_recipe, load_recipe
from imagegate.image.inspect.probing import run_probe
from imagegate.verify.checks.image_tree import ImageTree
from tests.support import images, native
from tests.support.workspace import PROJECT

PACKAGES = ["torch", "numpy", "tokenizers"]


@pytest.fixture(scope="module")
def base(engine):
    source = load_recipe(Repository(PROJECT), "cpu")
    build_recipe(engine, source)
    return str(source.reference)


@pytest.fixture(scope="module")
def libraries(engine, base):
    patterns = [f"{images.SITE}/{package}/**/*.so*" for package in PACKAGES]
    code = f"import glob; print(*(f for p in {patterns} for f in glob.glob(p, recursive=True)))"
    found = list(filter(is_library_name, images.run_python(engine, base, code).split()))
    assert {re.match(rf"{images.SITE}/(\w+)", path)[1] for path in found} == set(PACKAGES)
    return found


def test_no_false_alarm(workspace, base, libraries):
    variant = f"{{base: {base}, stages: [{{name: libraries, check: libraries, packages: {PACKAGES}}}]}}"
    workspace.write({"imagegate.yaml": "channels: {}", "images/real/image.yaml": variant}).run("pin")
    outcome = workspace.run("verify", f"--image={base}", "--json")
    assert outcome.summaries == {"libraries": f"{len(libraries)} of {len(libraries)} libraries would load"}


def test_torchs_largest_library_is_read_from_an_excerpt_just_as_from_the_whole_file(
    engine, base, tmp_path, monkeypatch
):
    monkeypatch.setenv("IMAGEGATE_CACHE", str(tmp_path))
    image, path, fetched = engine.inspect(base), f"{images.SITE}/torch/lib/libtorch_cpu.so", []

    def probe(asked):
        return run_probe(engine, Job(image, None, env=asked.env), "python3", asked.module, asked.request)

    with ImageFiles(engine, image) as files:
        download = files.download
        monkeypatch.setattr(files, "download", lambda *args: fetched.append(args[0]) or download(*args))
        tree = ImageTree(files, LayerSizes.of(engine, image), {}, probe)
        from_excerpt = tree.elf(path)
        assert not fetched
        assert len(tree.sha256(path)) == 64
        assert (fetched, tree.elf(path)) == ([path], from_excerpt)


def test_each_library_resolves_to_the_files_that_the_images_own_ldd_finds(engine, base, libraries):
    image = engine.inspect(base)
    with ImageFiles(engine, image) as files:
        tree = ImageTree(files, LayerSizes.of(engine, image), {})
        for path, real in native.ldd_in_image(engine, base, libraries).items():
            by_real_path = replace(real, files=frozenset(map(tree.real_file, real.files)))
            assert native.resolve(path, tree=tree) == by_real_path, path
