"""`binding: torch`, on the real CPU torch of the shipped recipe, which has no headers and no compiler."""

import shutil

import pytest

from imagegate.config.repository import Repository
from imagegate.engine.files import ImageFiles
from imagegate.image.base.recipes import build_recipe, load_recipe
from tests.support.images import SITE, run_python
from tests.support.workspace import CASES, PROJECT, Workspace

VARIANT = """\
base: {recipe: torch}
kernels: [my_ops, twin]
stages:
  - {name: ptx, check: ptx}
  - {name: libraries, check: libraries}
  - {name: modules, check: modules}
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory, engine):
    """Pinned once, since torch's headers are slow to compile. It has no toolchain file."""
    env = {"IMAGEGATE_HOME": str(tmp_path_factory.mktemp("home")), "IMAGEGATE_KEY": "", **engine.cli_env}
    made = Workspace(tmp_path_factory.mktemp("torch"), env)
    made.copy_from(PROJECT, ["images/recipes/torch", "images/recipes/debian"])
    shutil.copytree(CASES / "torch", made.root / "kernels")
    made.write({"imagegate.yaml": "channels: {dev: {requires: all}}\n", "images/app/image.yaml": VARIANT})
    made.run("pin")
    return made


@pytest.fixture(scope="module")
def image(repository, engine):
    name = repository.run("build-image", "--json").json["image"]
    yield name
    engine.remove(name)


def test_both_kinds_of_extension_import_before_torch_and_compute_with_no_compiler_in_the_image(engine, image):
    code = """\
import my_ops, twin, shutil, torch
a, b = torch.tensor([1.0, 2.0]), torch.tensor([10.0, 20.0])
print(my_ops.scaled_add(a, b, 0.5).tolist(), twin.scaled_add(a, b, 2.0).tolist())
try:
    my_ops.scaled_add(a, b[:1], 1)
except RuntimeError as error:
    print(str(error).splitlines()[0])
print([shutil.which(compiler) for compiler in ("cc", "g++", "nvcc")])
"""
    assert run_python(engine, image, code).splitlines() == [
        "[6.0, 12.0] [21.0, 42.0]",
        "the shapes differ: [2] and [1]",
        "[None, None, None]",
    ]


def test_the_pins_name_the_images_torch_and_no_file_of_the_host(repository):
    pins = Repository(repository.root).pins("app").kernels
    assert [(pin.library, pin.toolchain, len(pin.modules), pin.headers) for pin in pins] == [
        ("my_ops/__init__.so", "g++", 0, {}),
        ("twin/_C.so", "nvcc-13.0", 1, {}),
    ]
    assert {pin.torch for pin in pins} == {"2.13.0+cpu for cpython-311-x86_64-linux-gnu"}


def test_three_stages_cover_the_extensions_with_no_settings(repository, image):
    assert repository.run("verify", "--json").summaries == {
        "ptx": "1 module equals a fresh build; built from the pinned source for the image's torch: my_ops, twin; "
        "there is code for sm_80",
        "libraries": "2 of 2 libraries would load",
        "modules": "2 modules and 0 libraries load",
    }
    repository.run("build-kernels", "--out=built")
    repository.run("ptx", "--target=built/libtwin.so", "--verify")


def test_each_of_them_refuses_another_library_in_an_extensions_place(repository, engine, image, derive):
    with ImageFiles(engine, engine.inspect(image)) as files:
        other = files.read(f"{SITE}/twin/_C.so")
    bad = derive(f"COPY other {SITE}/my_ops/__init__.so", {"other": other}, base=image)
    refused = repository.run("verify", f"--image={bad}", "--json", status=4)
    assert refused.reasons == {("failed", stage) for stage in ("ptx", "libraries", "modules")}
    assert "my_ops/__init__.so was not built from the pinned sources" in refused.summaries["ptx"]
    assert "does not define PyInit_my_ops" in refused.summaries["libraries"]


def test_a_base_with_no_headers_and_no_recipe_gets_those_of_the_same_torch_on_the_host(workspace, engine):
    recipe = load_recipe(Repository(PROJECT), "torch")
    build_recipe(engine, recipe)
    source = '#include <c10/util/Exception.h>\nextern "C" void check(int n) { TORCH_CHECK(n, "zero"); }\n'
    workspace.write(
        {
            "imagegate.yaml": "channels: {}",
            "images/app/image.yaml": f"{{base: {recipe.reference}, kernels: [small]}}",
            "kernels/small/kernel.yaml": "{binding: torch, sources: [small.cpp]}",
            "kernels/small/small.cpp": source,
        }
    ).run("pin")
    built = workspace.run("build-image", "--json").json["image"]
    assert run_python(engine, built, "import small; print(small.__file__)") == f"{SITE}/small/__init__.so"
    engine.remove(built)


def test_an_image_with_no_torch_is_named(workspace, small_base):
    shutil.copytree(CASES / "torch/my_ops", workspace.root / "kernels/my_ops")
    variant = f"{{base: {small_base}, kernels: [my_ops]}}"
    workspace.write({"imagegate.yaml": "channels: {}", "images/app/image.yaml": variant})
    assert "the image's Python finds no torch" in workspace.run("pin", status=2).stderr
