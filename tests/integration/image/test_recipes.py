"""Bases that are built from recipes."""

import io
import zipfile

import pytest

from imagegate.config.recipe import Debian
from imagegate.hashing import sha256
from imagegate.image.base import debian
from imagegate.image.names import local_name
from tests.support import images
from tests.support.workspace import PROJECT


@pytest.fixture
def with_recipe(workspace, debian_base, tmp_path, novel, engine):
    """`mini` on a recipe that adds the wheel `demo`, which pip finds in a folder, to Debian."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        files = {
            "demo/__init__.py": f"# {novel}",
            "demo/core.py": images.CORE,
            "demo/unwanted.txt": "",
            "demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
            "demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        for name, text in files.items():
            wheel.writestr(name, text)
        wheel.writestr(
            "demo-1.0.dist-info/RECORD", "".join(f"{n},,\n" for n in [*files, "demo-1.0.dist-info/RECORD"])
        )
    workspace.env["PIP_FIND_LINKS"] = str(tmp_path)
    (tmp_path / "demo-1.0-py3-none-any.whl").write_bytes(packed.getvalue())
    yield workspace.copy_from(PROJECT, ["images/recipes/debian"]).write(
        {
            **images.mini_files("{recipe: with-demo}"),
            "images/recipes/with-demo/recipe.yaml": "{from: debian, requirements: wheels.txt, omit: ['demo/*.txt']}",
            "images/recipes/with-demo/wheels.txt": f"demo==1.0 --hash=sha256:{sha256(packed.getvalue())}\n",
        }
    )
    for image in engine.api.images("localhost/imagegate/base/with-demo"):
        engine.remove(image["RepoTags"][0])


def test_a_recipe_is_built_once_pinned_by_its_meaning_and_recorded(with_recipe, engine, tmp_path):
    with_recipe.run("pin")
    image = with_recipe.run("verify", "--json").json["image"]
    listing = "import demo, os; print(sorted(os.listdir(demo.__path__[0])))"
    assert images.run_python(engine, image, listing) == "['__init__.py', '__pycache__', 'core.py']"
    (evidence,) = tmp_path.glob("home/results/*/mini/files.json")
    assert '"pypi/demo":"1.0"' in evidence.read_text()
    assert '"deb/python3":' in evidence.read_text()

    recipe = "images/recipes/with-demo/recipe.yaml"
    with_recipe.edit(recipe, "{from", "# a comment\r\n{from")
    assert with_recipe.run("build-image", "--json").json["image"] == image
    with_recipe.edit(recipe, "demo/*.txt", "demo/*.md")
    assert "the recipe with-demo" in with_recipe.run("build-image", status=3).stderr


def test_a_wheel_with_another_hash_is_never_installed(with_recipe):
    with_recipe.write({"images/recipes/with-demo/wheels.txt": f"demo==1.0 --hash=sha256:{'0' * 64}\n"})
    outcome = with_recipe.run("pin", status=3)
    assert "demo" in outcome.stderr
    assert not (with_recipe.root / "pins").exists()


def test_with_no_bootstrap_a_recipe_starts_from_a_debian_image(workspace, engine, derive):
    # Debian's own image is out of reach offline, so this one is made as that is: apt, and the essential set.
    stock = local_name("test/debian-with-apt", "bookworm")
    if engine.inspect(str(stock)) is None:
        debian.make_root(engine, Debian(suite="bookworm", architecture="amd64", packages=("apt",)), stock)
    sources = "\n".join(debian.sources("bookworm")) + "\n"
    image = derive("COPY sources.list /etc/apt/", {"sources.list": sources}, str(stock))
    workspace.env["IMAGEGATE_DEBIAN_IMAGE"] = image
    workspace.write(
        {
            "imagegate.yaml": "channels: {}",
            "images/recipes/own/recipe.yaml": "debian: {suite: bookworm, architecture: amd64, packages: [python3]}",
            "images/own/image.yaml": "{base: {recipe: own}, stages: [{name: s, check: imports, modules: [ssl]}]}",
        }
    )
    workspace.run("pin")
    verified = workspace.run("verify", "--json")
    assert verified.stages == {"s": "passed"}
    assert engine.inspect(verified.json["image"]).layers[0] == engine.inspect(image).layers[0]
