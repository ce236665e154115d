"""docs/offline-host.md, on a host that has a bare Python, the kit, and no engine, registry or package index."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import images
from tests.support.workspace import PROJECT, Workspace

VERSION = sysconfig.get_python_version()
HOST_PROGRAMS = ("sh", "bash", "env", "dirname", "readlink", "ldd")
BASE_SCRIPT = PROJECT / "scripts" / "offline_base.py"


def make_kit(*arguments):
    argv = [sys.executable, "scripts/offline_kit.py", *arguments]
    return subprocess.run(argv, cwd=PROJECT, capture_output=True, text=True, check=False)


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
    made = make_kit(f"--python={VERSION}", f"--out={top}/kit.tar", "--toolchain=nvcc-13.0")
    assert made.returncode == 0, made.stderr
    subprocess.run(["tar", "-xf", "kit.tar"], cwd=top, check=True)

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
    env = {"PATH": f"{top}/imagegate-kit/bin:{top}/python/bin:{top}/bin", "HOME": f"{top}/home"}

    def run(*argv, status=0):
        done = subprocess.run(argv, cwd=repository.root, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    run.top = top
    yield run
    run("imagegate", "down")
    shutil.rmtree(top, ignore_errors=True)


def test_an_image_is_released_with_the_kit_and_a_base_made_from_the_hosts_python(host):
    unused = [
        f"--omit=*/{folder}/*" for folder in ("idlelib", "ensurepip", "tkinter", "lib2to3", "pydoc_data")
    ]
    host("imagegate-python", BASE_SCRIPT, "host-python:1", "--package=demo", *unused)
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


def test_the_kit_holds_the_pinned_compiler_where_a_build_looks_for_it(host):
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
    message = host("imagegate-python", BASE_SCRIPT, "host-python:2", "--package=unrelated", status=2).stderr
    assert "absent (named by unrelated) was not installed" in message
    assert "--without=absent" in message


def test_a_load_that_the_engine_gives_up_is_reported_without_a_traceback(host):
    docker = host.top / "failing" / "docker"
    Workspace(docker.parent).write({"docker": "#!/bin/sh\necho no space left on device >&2; exit 1\n"})
    docker.chmod(0o755)
    script = f'PATH={docker.parent}:$PATH imagegate-python {BASE_SCRIPT} full:1 --package=demo "--omit=*.py"'
    message = host("sh", "-c", script, status=5).stderr
    assert "no space left on device" in message
    assert "the engine could not load" in message


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--python=3.9", "--python must be 3.10 or later"),
        ("--out=kit.zip", "--out must end in .tar.xz or .tar"),
        ("--toolchain=corex", "corex.yaml lists no `wheels`"),
        ("--toolchain=nvcc-13", "nvcc-13.0"),
    ],
)
def test_the_kit_refuses_bad_options_before_it_writes(argument, message, tmp_path):
    done = make_kit("--python=3.12", f"--out={tmp_path}/kit.tar", argument)
    assert done.returncode == 2
    assert message in done.stderr
    assert not list(tmp_path.iterdir())
