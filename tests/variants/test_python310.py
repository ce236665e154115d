"""What runs inside an image, under the Python 3.10 and torch 2.1.0 that the BI-V100 image has."""

import json
import os
import shutil
import subprocess

import pytest

from imagegate.engine import containers
from imagegate.image.inspect.probing import probe_files
from imagegate.overlay.outcome import try_overlay
from imagegate.overlay.source import read_overlay
from tests.support import images, model_code, small_kit
from tests.support.tools import program
from tests.support.workspace import PROJECT

OVERLAYS = sorted(path.parent for path in PROJECT.glob("overlays/*/overlay.yaml"))
IN_IMAGE = "/opt/python3.10"

SERVER = """\
import http.server, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
http.server.HTTPServer(("", 8000), http.server.SimpleHTTPRequestHandler).serve_forever()
"""
OTHER_STAGES = """\
  - {name: files, check: files}
  - {name: imports, check: imports, modules: [demo.core]}
  - {name: answer, script: scripts/answer.py}
  - {name: package, check: package, package: kit, submodules: [alpha], symbols: [PyInit]}
  - {name: service, check: service, port: 8000, health: /, requests: [{path: /, contains: opt/}]}
  - {name: device, check: imports, modules: [demo.core], needs: gpu}
# Any function that counts will do for the probe that looks for devices.
device: {files: [/dev/null], count_with: "os:cpu_count"}
"""
TORCH_OPERATORS = """\
import torch

def silu_and_mul(x, out):
    gate, value = x.float().chunk(2, dim=-1)
    out.copy_(torch.nn.functional.silu(gate) * value)

def rms_norm(x, weight, out, residual, eps):
    out.copy_(x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt() * weight.float())
"""


@pytest.fixture(scope="module")
def python():
    return program("python3.10")


@pytest.fixture
def run(python, tmp_path):
    def under_310(*arguments, status=0):
        env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path), "OMP_NUM_THREADS": "1"}
        argv = [python, "-B", *arguments]
        done = subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return under_310


def install_python(python, root):
    """The interpreter and its standard library, with the libraries that those need, and no packages."""
    prefix, home = python.parents[1], root.at(IN_IMAGE)
    unused = shutil.ignore_patterns("site-packages", "test", "idlelib", "tkinter", "ensurepip", "lib2to3")
    shutil.copytree(prefix / "lib/python3.10", home / "lib/python3.10", ignore=unused)
    (home / "bin").mkdir()
    shutil.copy(python, home / "bin")
    for name in ("z", "ffi", "bz2", "lzma", "crypto", "ssl"):
        for library in prefix.glob(f"lib/lib{name}.so*"):
            shutil.copy(library, home / "lib", follow_symlinks=False)


def test_every_kind_of_stage_passes_in_an_image_whose_python_is_310(
    python, workspace, engine, small_base, tmp_path
):
    root = small_kit.Root(tmp_path / "root").compile()
    install_python(python, root)
    (root.site / "server.py").write_text(SERVER)
    entry = json.dumps(["python3.10", "-m", "server"])
    base = root.build(
        engine, small_base, f"ENV PATH={IN_IMAGE}/bin PYTHONPATH={images.SITE}\nENTRYPOINT {entry}"
    )
    files = images.mini_files(base) | {
        "images/mini/image.yaml": f"base: {base}\npython: python3.10\noverlays: [fix]\n"
        + small_kit.STAGES
        + OTHER_STAGES,
        "scripts/answer.py": "import sys, demo.core\nassert (sys.version_info[:2], demo.core.answer()) == ((3, 10), 2)",
    }
    try:
        workspace.write(files).run("pin")
        verified = workspace.run("verify", "--json")
        assert len(verified.stages) == 9 and set(verified.stages.values()) == {"passed"}

        left_out = workspace.run("standalone", "--json").json["left_out"]
        inputs = {"check.py": (workspace.root / "check_mini.py").read_bytes()}
        argv = ["python3.10", f"{containers.WORK}/check.py"]
        printed = containers.run(
            engine, containers.Job(engine.inspect(verified.json["image"]), argv, inputs=inputs)
        ).log
        passed = [line.split()[1].rstrip(":") for line in printed.splitlines() if line.startswith("passed")]
        assert (left_out, {*passed, *left_out}) == (["libraries", "service"], set(verified.stages))
        engine.remove(verified.json["image"])
    finally:
        engine.remove(base)


def test_every_probe_and_check_script_imports_and_the_abi_probe_answers(run, tmp_path):
    for name, data in probe_files().items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    probes = [name.removesuffix(".py").replace("/", ".") for name in probe_files()]
    # That one is for the `cuda` image alone, and needs what comes with its vLLM.
    scripts = [path.stem for path in PROJECT.glob("scripts/check_*.py") if path.stem != "check_vllm"]
    code = f"""if True:
        import sys, torch
        sys.path.append({str(PROJECT / "scripts")!r})
        for name in {[*probes, *scripts]}:
            __import__(name)
        print(sys.version_info[:2], torch.__version__[:5], torch._C._GLIBCXX_USE_CXX11_ABI)
        print(sys.modules["imagegate.image.inspect.probes.torch_abi"].run({{}}))
    """
    versions, answer = run("-c", code).splitlines()
    assert versions == "(3, 10) 2.1.0 True"
    assert answer == "True"


def test_the_gdn_script_fails_the_vendors_file_and_passes_it_patched(run, tmp_path):
    model = tmp_path / "tree" / model_code.VENDOR_FILE
    model.parent.mkdir(parents=True)
    model.write_text(model_code.vendor_source(tmp_path / "scratch"))
    run(PROJECT / "scripts/check_gdn.py", f"--file={model}", status=4)
    model_code.apply_overlay("gdn-stability-vendor", tmp_path / "tree")
    run(PROJECT / "scripts/check_gdn.py", f"--file={model}")


def test_the_vendor_ops_script_runs(run, tmp_path):
    (tmp_path / "operators.py").write_text(TORCH_OPERATORS)
    flags = ["--module=operators", "--device=cpu", "--dtype=float16", "--dtype=float32"]
    assert "agree with torch" in run(PROJECT / "scripts/check_vendor_ops.py", *flags)


def test_the_output_of_every_overlay_and_the_kernels_python_compile(run, tmp_path):
    sources = [read_overlay(folder) for folder in OVERLAYS]
    paths = {path for source in sources for path in source.paths()}
    upstream = tmp_path / "upstream"
    for release in ("transformers==5.20.2", "vllm==0.33.0"):
        model_code.unpack(release, upstream, *paths)
    (upstream / model_code.VENDOR_FILE).parent.mkdir(parents=True, exist_ok=True)
    (upstream / model_code.VENDOR_FILE).write_text(model_code.vendor_source(tmp_path / "scratch"))
    written = []
    for source in sources:
        before = {
            path: (upstream / path).read_bytes() for path in source.paths() if (upstream / path).exists()
        }
        outcome = try_overlay(source, before)
        assert outcome.ok and outcome.files != before, source.name
        for path, data in outcome.files.items():
            if data and path.endswith(".py"):
                written.append(tmp_path / f"{source.name}-{path.replace('/', '.')}")
                written[-1].write_bytes(data)
    code = "import sys; print(len([compile(open(f, 'rb').read(), f, 'exec') for f in sys.argv[1:]]))"
    files = [*written, *PROJECT.glob("kernels/*/*.py")]
    assert int(run("-c", code, *files)) == len(files) > len(sources)
