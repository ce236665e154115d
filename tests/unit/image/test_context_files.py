"""Everything under `context`, and in a recipe's folder, arrives or is named."""

import os

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.image.base.recipes import load_recipe
from imagegate.image.build.context import repository_files, write_files

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
KEY = Ed25519PrivateKey.generate().private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)
RECIPE = {
    "images/recipes/r/recipe.yaml": "{debian: {suite: bookworm, architecture: amd64}, setup: {script: s.py}}",
    "images/recipes/r/s.py": "",
}


def listing(files, folder):
    write_files(files, folder)
    leaves = (p for p in folder.rglob("*") if p.is_symlink() or not p.is_dir() or not any(p.iterdir()))
    return sorted(str(path.relative_to(folder)) + "@" * path.is_symlink() for path in leaves)


@pytest.fixture
def arrived(workspace, tmp_path_factory):
    def of(*named):
        files = repository_files(Repository(workspace.root), named, "image.yaml")
        return listing(files, tmp_path_factory.mktemp("context"))

    return of


def test_links_empty_folders_and_odd_names_arrive_and_litter_does_not(workspace, arrived):
    names = ["words.key", ".hidden", "._words.key", ".DS_Store", "__pycache__/a.pyc", "pins/mine"]
    workspace.write({f"a[1]/{name}": "" for name in names})
    (workspace.root / "a[1]/empty").mkdir()
    for name, target in {
        "near": "words.key",
        "folder": "empty",
        "system": "/bin/sh",
        "later": "../made",
    }.items():
        (workspace.root / "a[1]" / name).symlink_to(target)
    expected = [".hidden", "empty", "folder@", "later@", "near@", "pins/mine", "system@", "words.key"]
    assert arrived("a[1]") == [f"a[1]/{name}" for name in expected]


def test_dockerignore_is_read_as_docker_reads_it(workspace, arrived):
    workspace.write(dict.fromkeys(["a/data/x", "a/Data/x", "a/logs/x", "a/big/x", "a/big/keep", "b"], ""))
    workspace.write({".dockerignore": "a/Data\r\n/a/logs/*\n**/big\n!a/*/keep\n!b\n"})
    assert arrived("a") == ["a/big/keep", "a/data/x", "a/logs"]
    with pytest.raises(BadInput, match=r"names a/Data, and \.dockerignore leaves it out"):
        arrived("a/Data")


def test_the_whole_repository_lacks_what_tools_keep_there_unless_it_is_named(workspace, arrived):
    workspace.write(dict.fromkeys([".git/HEAD", ".venv/x", "pins/v.yaml", "build/context/v/x", "app.py"], ""))
    assert arrived(".") == ["app.py"]
    assert arrived(".", ".venv") == [".venv/x", "app.py"]
    with pytest.raises(BadInput, match=r"names pins/v\.yaml"):
        arrived("pins/v.yaml")


def test_a_link_to_what_the_build_would_not_get_is_named(workspace, arrived):
    workspace.write({"shared/model": ""})
    (workspace.root / "assets").symlink_to("shared")
    with pytest.raises(
        BadInput, match=r"(?s)assets in `context` is a link to shared.*Add shared to `context`"
    ):
        arrived("assets")
    assert arrived("assets", "shared") == ["assets@", "shared/model"]
    assert arrived("assets/model") == ["assets/model"]


@pytest.mark.parametrize(
    ("content", "said"), [(KEY, "private key"), (POINTER, "Git LFS"), (None, "a pipe")], ids=[0, 1, 2]
)
def test_what_must_not_or_cannot_arrive_is_named(workspace, arrived, content, said):
    workspace.write(RECIPE)
    assert len(arrived("images")) == 2
    name = "images/recipes/r/notes.txt"
    workspace.write({name: content}) if content else os.mkfifo(workspace.root / name)
    with pytest.raises(BadInput, match=f"notes.txt .*{said}"):
        arrived("images")
    with pytest.raises(BadInput, match=f"notes.txt .*{said}"):
        load_recipe(Repository(workspace.root), "r")


def test_a_recipe_gets_hidden_files_links_and_modes_and_litter_leaves_its_hash(workspace, tmp_path_factory):
    folder, repository = workspace.write(RECIPE).root / "images/recipes/r", Repository(workspace.root)
    before = load_recipe(repository, "r").hash
    workspace.write(
        {f"images/recipes/r/{name}": "" for name in [".DS_Store", "._s.py", ".gitignore", ".s.py.swp"]}
    )
    (folder / "s.py").chmod(0o755)
    assert load_recipe(repository, "r").hash == before

    workspace.write({"images/recipes/r/.config": "", "shared/tool": ""})
    (workspace.root / "shared/tool").chmod(0o755)
    (folder / "bin").symlink_to("../../../shared")
    (folder / "empty").mkdir()
    out = tmp_path_factory.mktemp("recipe")
    assert listing(load_recipe(repository, "r").setup_files, out) == [".config", "bin/tool", "empty", "s.py"]
    assert os.access(out / "bin/tool", os.X_OK)
