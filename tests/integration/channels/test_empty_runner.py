"""`pin` and `push` on a machine with no cache and no engine, once the variant has been pushed on its base."""

import itertools
import json
import shutil

import pytest

from imagegate.attest.keys import Signer
from imagegate.hashing import sha256
from imagegate.image.inspect import file_index
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.oci.image import EngineAccess
from imagegate.image.oci.pullable import PullableImage
from imagegate.reference import Reference
from imagegate.registry.client import Client
from tests.support import distributions, images
from tests.support.images import SITE, run_python
from tests.support.registries import Proxy, serve_registry
from tests.support.releases import commit
from tests.support.workspace import Workspace

TOP_LAYER = f"""
import os
os.makedirs("{SITE}/other/sub")
for name in ("other/__init__", "other/util", "other/sub", "other/sub/__init__", "single"):
    open(f"{SITE}/{{name}}.py", "w").write("WHO = 'base'\\n")
os.link("{SITE}/other/util.py", "{SITE}/other/zlinked.py")
os.symlink("util.py", "{SITE}/other/alias.py")
os.symlink("{SITE}/other", "/shortcut")
os.chown("{SITE}/other/sub", 5, 6)
import other.util
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_registry(tmp_path_factory.mktemp("registry")) as served:
        yield served


@pytest.fixture(scope="module")
def base(engine, slim_base, server):
    """By digest. Its lower layer has `demo`, and its upper one `other`."""
    steps = f'FROM {slim_base}\nCOPY top.py /\nRUN ["python3", "/top.py"]\n'
    name = images.build(engine, steps, {"top.py": TOP_LAYER})
    tagged = Reference(server.host, "vendor/llm", "1")
    yield tagged.with_digest(images.push(engine, name, tagged))
    engine.remove(name)


class Runners:
    """One repository, a proxy before its registry, and any number of empty machines."""

    def __init__(self, workspace, proxy, folder):
        self.first, self.proxy, self._folder, self._count = workspace, proxy, folder, itertools.count()

    def empty(self):
        own = self._folder / f"runner-{next(self._count)}"
        places = {"IMAGEGATE_HOME": f"{own}/home", "IMAGEGATE_CACHE": f"{own}/cache"}
        return Workspace(self.first.root, {**self.first.env, **places, "DOCKER_HOST": f"unix://{own}/none"})

    def push(self, machine, tag):
        machine.run("pin")
        commit(self.first.root)
        return machine.run("push", f"--tag={tag}", "--json").json

    def downloads(self, base):
        """The numbers of the base's layers that were asked for since the last call."""
        paths = {request.path.rpartition("/")[2] for request in self.proxy.seen if request.method == "GET"}
        self.proxy.seen.clear()
        layers = Client(base).required_manifest(base.digest).layers
        return [number for number, layer in enumerate(layers) if layer.digest in paths]


@pytest.fixture
def runners(workspace, server, base, tmp_path):
    with Proxy(server) as proxy:
        signer = Signer.generate()
        signer.save_private(tmp_path / "ci.key")
        signer.save_public(workspace.root / "pins/keys/ci.pub")
        # A push carries all that its cache knows of the base, so the shared cache would decide what a runner lacks.
        workspace.env.update(IMAGEGATE_KEY=str(tmp_path / "ci.key"), IMAGEGATE_CACHE=str(tmp_path / "cache"))
        workspace.write(images.mini_files(Reference(proxy.host, base.path, None, base.digest)))
        workspace.edit(
            "imagegate.yaml",
            "channels:",
            f"registry: {proxy.host}/{tmp_path.name[-9:].strip('_')}\nchannels:",
        )
        workspace.edit("overlays/fix/overlay.yaml", "edits:", "proved_by: answer\nedits:")
        yield Runners(workspace, proxy, tmp_path)


def add_edit(workspace, **edit):
    workspace.edit("overlays/fix/overlay.yaml", "edits:", f"edits:\n  - {json.dumps(edit)}")


def test_a_patch_goes_out_with_no_engine_and_no_pull(runners, base, engine):
    first = runners.first
    runners.push(first, "v1")
    runners.downloads(base)

    first.edit("overlays/fix/overlay.yaml", "LIMIT = 2", "LIMIT = 1 + 1")
    pushed = runners.push(runners.empty(), "v2")
    assert sum(len(request.body) for request in runners.proxy.seen) < 100_000
    assert runners.downloads(base) == []
    client = Client(Reference.parse(pushed["reference"]))
    ours, theirs = client.manifest("v2"), Client(base).required_manifest(base.digest)
    assert (ours.media_type, ours.layers[:-1]) == (theirs.media_type, theirs.layers)
    assert first.run("push", "--tag=v2-again", "--json").json["digest"] == pushed["digest"]

    add_edit(first, id="unseen", file="other/zlinked.py", find="'base'", replace="'ours'")
    add_edit(first, id="new", file="other/sub/deep/new.py", copy="new.py")
    first.write({"overlays/fix/new.py": "WHO = 'new'\n"})
    runners.push(runners.empty(), "v3")
    assert runners.downloads(base) == [len(theirs.layers) - 1]
    first.run("pin", "--check")
    assert set(first.run("verify", "--image=v3", "--json").stages.values()) == {"passed"}
    image = first.run("build-image", "--json").json["image"]
    assert engine.inspect(image).id == client.manifest("v3").content.config.digest
    code = "from other import util, zlinked; from other.sub.deep import new; print(util.WHO, zlinked.WHO, new.WHO)"
    assert run_python(engine, image, code) == "base ours new"

    # What the second empty machine learnt is known to the third.
    first.edit("overlays/fix/overlay.yaml", "'ours'", "'again'")
    runners.downloads(base)
    runners.push(runners.empty(), "v4")
    assert runners.downloads(base) == []

    add_edit(first, id="odd", file="other/alias.py", find="'base'", replace="'alias'")
    assert "no engine answers" in runners.empty().run("pin", status=5).stderr


def test_requirements_need_no_engine_either(runners, base, tmp_path):
    wheel = distributions.wheel(distributions.distribution("extra", "1.0"))
    (tmp_path / "extra-1.0-py3-none-any.whl").write_bytes(wheel)
    first = runners.first.write({"extra.txt": f"extra==1.0 --hash=sha256:{sha256(wheel)}\n"})
    first.env["PIP_FIND_LINKS"] = str(tmp_path)
    first.edit("images/mini/image.yaml", "overlays:", "requirements: extra.txt\noverlays:")
    runners.push(first, "v1")
    runners.downloads(base)
    add_edit(first, id="extra", file="extra/__init__.py", find="VERSION", replace="RELEASE")
    runners.push(runners.empty(), "v2")
    assert runners.downloads(base) == []
    first.run("pin", "--check")
    first.run("verify", "--image=v2", "--stage=files")


def test_facts_count_only_under_a_trusted_key_and_where_the_pins_agree(runners, tmp_path):
    first = runners.first
    runners.push(first, "v1")
    runners.empty().run("pin", "--check")

    shutil.move(first.root / "pins/keys/ci.pub", tmp_path)
    assert "no engine answers" in runners.empty().run("pin", "--check", status=5).stderr
    shutil.move(tmp_path / "ci.pub", first.root / "pins/keys")

    first.edit("pins/mini.yaml", sha256(images.CORE.encode()), sha256(b"another file"))
    assert "differs from the pins" in runners.empty().run("pin", status=5).stderr


def test_the_list_of_files_says_what_the_images_own_python_does(base, engine):
    image = PullableImage(EngineAccess.to(engine), base, engine.version["Arch"], is_declared=False)
    surveyor = Surveyor(image, "python3", {})
    usual = [
        *("demo/core.py", "other/util.py", "other/new.py", "other/sub/a/b.txt", "other/sub/__init__.py"),
        *(
            "single.py",
            "fresh.py",
            "fresh/__init__.py",
            "fresh-1.dist-info/RECORD",
            "json/decoder.py",
            "x.pth",
        ),
        *(
            "/shortcut/util.py",
            "/etc/passwd",
            "/new/file",
            "/usr/local/../bin/python3",
            "/usr/lib",
            "/top.py",
        ),
    ]
    unusual = ["other/alias.py", "other/sub.py", "single/inner.py", "other.py", "sys.py"]
    exact, index = surveyor.locate([*usual, *unusual]), surveyor.index()
    found = file_index.locate(image, index, usual)
    assert found.files == {path: exact[path] for path in usual}
    assert found.folders.items() <= surveyor.folders(usual).items()
    assert [path for path in unusual if file_index.locate(image, index, [path])] == []
