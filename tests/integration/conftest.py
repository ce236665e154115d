import shutil

import pytest

from imagegate.config.repository import Repository
from imagegate.engine.connect import connect
from imagegate.image.base.recipes import build_recipe, load_recipe
from imagegate.reference import Reference
from imagegate.registry import embedded
from tests.support import images, model_code
from tests.support.docker28 import running as running_docker28
from tests.support.slim_base import build as build_slim_base
from tests.support.workspace import PROJECT, Workspace


@pytest.fixture(scope="session")
def engine():
    """The engine that the commands would find. Tests share it, and never stop or prune it."""
    return connect()


@pytest.fixture(scope="session")
def docker28(tmp_path_factory):
    """A second engine, at first empty, with the containerd store: its `engine`, its `env` and its `cli(...)`."""
    with running_docker28(tmp_path_factory.mktemp("docker28")) as docker:
        yield docker


@pytest.fixture(scope="session")
def debian_base(engine):
    """The name of the shipped `debian` recipe's image."""
    source = load_recipe(Repository(PROJECT), "debian")
    build_recipe(engine, source)
    return str(source.reference)


@pytest.fixture(scope="session")
def small_base(engine, debian_base):
    """The name of an image with Debian's Python and the package `demo`, whose `core.answer()` is 1."""
    files = {"demo/__init__.py": "", "demo/core.py": images.CORE}
    name = images.build(engine, f"FROM {debian_base}\nCOPY demo/ {images.SITE}/demo/\n", files)
    yield name
    engine.remove(name)


@pytest.fixture(scope="session")
def slim_base(engine, small_base):
    """As `small_base`, with no shell. It is ten times quicker to push."""
    name = build_slim_base(engine, small_base)
    yield name
    engine.remove(name)


@pytest.fixture(scope="session")
def triton(tmp_path_factory):
    """A folder with as much of the real Triton as compiling takes, to mount into an image."""
    wanted = ("*.py", "*/libtriton.so", "*/bin/ptxas", "*/nvidia/lib/*.bc", "*.dist-info/*")
    folder = model_code.unpack("triton==3.7.1", tmp_path_factory.mktemp("triton") / "site", *wanted)
    (folder / "triton/backends/nvidia/bin/ptxas").chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def derive(engine, small_base):
    """`derive(steps, files, base=small_base, name=None)` builds an image, and returns its name."""
    made = []

    def make(steps, files=None, base=small_base, name=None):
        lines = "\n".join(line.strip() for line in steps.splitlines())
        made.append(images.build(engine, f"FROM {base}\n{lines}\n", files, name))
        return made[-1]

    yield make
    for name in made:
        engine.remove(name)


@pytest.fixture
def workspace(workspace, engine):
    """As in the quick tests, on the shared engine. Its embedded registry is its own, and is stopped."""
    workspace.env.update(engine.cli_env)
    yield workspace
    stop_registry(workspace)


@pytest.fixture
def mini(workspace, small_base):
    """A release repository with the variant `mini`, not yet pinned. Its overlay `fix` makes the answer 2."""
    return workspace.write(images.mini_files(small_base))


@pytest.fixture
def slim(workspace, slim_base):
    """As `mini`, on `slim_base`: for a test that pushes."""
    return workspace.write(images.mini_files(slim_base))


@pytest.fixture
def shipped(workspace):
    """A copy of this project's own release repository, which a test may change."""
    return workspace.copy_from(
        PROJECT, ["imagegate.yaml", "images", "overlays", "kernels", "pins", "scripts"]
    )


@pytest.fixture
def registry(tmp_path):
    """A repository, as a `Reference`, in a real registry that is this test's alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IMAGEGATE_HOME", str(tmp_path / "registry-home"))
        host, daemon = embedded.start(), embedded.daemon()
    yield Reference(host, "vendor/llm")
    daemon.stop()


def stop_registry(workspace: Workspace):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IMAGEGATE_HOME", workspace.env["IMAGEGATE_HOME"])
        embedded.stop()
