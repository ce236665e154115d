"""The offline guide, on a host with a bare Python, the offline pack, and no engine, registry or package index."""

import json
import os
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from imagegate.engine.store.loading import load_layers
from imagegate.errors import Unavailable
from imagegate.reference import Reference
from tests.support import images
from tests.support.workspace import PROJECT, Workspace

VERSION = sysconfig.get_python_version()
HOST_PROGRAMS = ("sh", "bash", "env", "dirname", "readlink", "ldd")
UNUSED = [f"--omit=*/{folder}/*" for folder in ("idlelib", "ensurepip", "tkinter", "lib2to3", "pydoc_data")]
BUILDS = """\
import ctypes, subprocess, sysconfig

assert b"libc.so.6" in subprocess.check_output(["/sbin/ldconfig", "-p"])
source = b"#include <dlfcn.h>\\n#include <Python.h>\\nint seven(void) { return 6 + Py_IsInitialized(); }"
flags = ["-O3", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
subprocess.run(["gcc", "-xc", "-", *flags, "-o", "/tmp/seven.so"], input=source, check=True)
assert ctypes.CDLL("/tmp/seven.so").seven() == 7
"""


def make_pack(*arguments, status=0):
    return Workspace(PROJECT).run("offline-pack", *arguments, status=status)


def package(name, files, *requires):
    """As pip would install it."""
    lines = [f"Name: {name}", "Version: 1", *(f"Requires-Dist: {line}" for line in requires)]
    files = {**files, f"{name}-1.dist-info/METADATA": "\n".join(["Metadata-Version: 2.1", *lines, ""])}
    record = f"{name}-1.dist-info/RECORD"
    return {**files, record: "".join(f"{path},,\n" for path in (*files, record))}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """`host(PROGRAM, ARGUMENTS...)` runs there, in a release repository."""
    top = tmp_path_factory.mktemp("host")
    make_pack(f"--python={VERSION}", f"--out={top}/pack.tar", "--toolchain=nvcc-13.0")
    subprocess.run(["tar", "-xf", "pack.tar"], cwd=top, check=True)

    venv.create(top / "python", symlinks=True)
    Workspace(top / f"python/lib/python{VERSION}/site-packages").write(
        {
            **package("demo", {"demo/__init__.py": "import helper", "demo/core.py": images.CORE}, "helper"),
            **package("unrelated", {"unrelated.py": ""}, "absent"),
            "more.pth": f"{top}/more",
        }
    )
    Workspace(top / "more").write(package("helper", {"helper.py": ""}, 'absent; extra == "all"'))
    (top / "bin").mkdir()
    for program in HOST_PROGRAMS:
        (top / "bin" / program).symlink_to(shutil.which(program))
    repository = Workspace(top / "repository").write(images.mini_files("not-yet-made"))
    env = {"PATH": f"{top}/imagegate-offline/bin:{top}/python/bin:{top}/bin", "HOME": f"{top}/home"}

    def run(*argv, status=0):
        done = subprocess.run(argv, cwd=repository.root, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    run.top = top
    yield run
    run("imagegate", "down")
    shutil.rmtree(top, ignore_errors=True)


def test_an_image_is_released_with_the_pack_and_a_base_made_from_the_hosts_python(host):
    host("imagegate", "offline-base", "host-python:1", "--package=demo", *UNUSED)
    host("imagegate", "pin", "--variant=mini", "--base=host-python:1")
    Workspace(host.top / "repository").edit(
        "scripts/answer.py",
        "import demo.core\n",
        "import demo.core\nfrom importlib.util import find_spec\n"
        'assert not find_spec("unrelated") and not find_spec("docker")\n',
    )
    released = json.loads(host("imagegate", "release", "--variant=mini", "--to=stable", "--json").stdout)
    assert released["ok"]
    assert released["digest"].startswith("sha256:")


def test_a_base_with_the_hosts_compiler_builds_and_loads_an_extension_as_triton_does(host):
    host("imagegate", "offline-base", "host-python:cc", "--package=demo", "--compiler", *UNUSED)
    variant = "{base: 'host-python:cc', stages: [{name: builds, script: scripts/builds.py, user: 1234}]}"
    Workspace(host.top / "repository").write({"images/cc/image.yaml": variant, "scripts/builds.py": BUILDS})
    host("imagegate", "pin", "--variant=cc")
    host("imagegate", "verify", "--variant=cc")


def test_the_pack_holds_the_pinned_compiler_where_a_build_looks_for_it(host):
    code = """if True:
        from pathlib import Path
        from imagegate.config.repository import Repository
        from imagegate.host import wheels
        from imagegate.kernels.plan import load_toolchain
        pinned = load_toolchain(Repository(Path(ROOT)), "nvcc-13.0").wheels
        print(*wheels.fetch([wheels.Requirement(w.name, w.version, w.sha256) for w in pinned]))
    """
    found = host("imagegate-python", "-c", code.replace("ROOT", repr(str(PROJECT)))).stdout.split()
    assert any(Path(wheel).name.startswith("nvidia_cuda_nvcc-13.0.88") for wheel in found)
    assert {os.path.commonpath([wheel, host.top]) for wheel in found} == {str(host.top)}


def test_a_required_package_that_the_host_lacks_is_named_with_the_way_around(host):
    message = host("imagegate", "offline-base", "host-python:2", "--package=unrelated", status=2).stderr
    assert "absent (named by unrelated) was not installed" in message
    assert "--without=absent" in message


def test_a_dry_run_makes_nothing(workspace):
    workspace.env["DOCKER_HOST"] = f"unix://{workspace.root}/no-engine"
    planned = workspace.run("offline-pack", "--python=3.12", "--dry", "--json").json
    assert (planned, workspace.contents()) == ({"ok": True, "file": "imagegate-offline.tar.xz"}, {})
    assert workspace.run("offline-base", "a:1", "--package=packaging", "--dry", "--json").json["files"] > 100
    assert "--package is missing" in workspace.run("offline-base", "a:1", status=2).stderr


def test_the_pack_cannot_be_packed_again_and_says_so(host):
    message = host("imagegate", "offline-pack", f"--python={VERSION}", "--out=again.tar", status=5).stderr
    assert "pip did not install this imagegate" in message


def test_a_load_that_the_engine_gives_up_is_unavailable(engine, tmp_path):
    (tmp_path / "layer.tar").write_bytes(b"no tar" * 200)
    layers = {tmp_path / "layer.tar": f"sha256:{'0' * 64}"}
    with pytest.raises(Unavailable, match="could not load localhost/imagegate-test/broken:1"):
        load_layers(
            engine, Reference.parse("localhost/imagegate-test/broken:1"), layers, {}, "amd64", "a test"
        )


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--python=3.9", "--python must be 3.10 or later"),
        ("--out=pack.zip", "--out must end in .tar.xz or .tar"),
        ("--toolchain=corex", "corex.yaml lists no `wheels`"),
        ("--toolchain=nvcc-13", "nvcc-13.0"),
    ],
)
def test_the_pack_refuses_bad_options_before_it_writes(argument, message, tmp_path):
    flags = {"--python": "3.12", "--out": f"{tmp_path}/pack.tar"} | dict([argument.split("=")])
    done = make_pack(*map("=".join, flags.items()), status=2)
    assert message in done.stderr
    assert not list(tmp_path.iterdir())
