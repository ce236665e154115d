"""What holds for every kind of check, and the `files` probe's view of modes."""

import hashlib
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from imagegate.config.overlay_pins import FilePin, OverlayPin
from imagegate.config.stages import CHECKS, kind_class, stage_classes
from imagegate.config.variant import VariantConfig
from imagegate.image.inspect.probing import probe_files
from imagegate.verify.checks import KINDS
from imagegate.verify.checks.files import probe
from imagegate.verify.checks.files.settings import FilesStage
from imagegate.verify.checks.protocol import Check, check_of

PROBES = [name for kind in KINDS if find_spec(name := f"{CHECKS}.{kind}.probe")]


def test_each_listed_kind_has_its_settings_and_its_check():
    assert tuple(stage.__struct_config__.tag for stage in stage_classes()) == KINDS
    assert all(issubclass(kind_class(kind, "check", "Check"), Check) for kind in KINDS)


def test_reading_a_variant_imports_no_engine_and_no_reader_of_binaries():
    code = "import sys, imagegate.config.variant; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert f"{CHECKS}.ptx.settings" in loaded
    heavy = ("docker", "imagegate.engine", "imagegate.binary", "imagegate.image", "imagegate.kernels")
    assert [name for name in loaded if name.startswith(heavy)] == []


@pytest.mark.parametrize("module", PROBES)
def test_a_probe_needs_only_the_files_that_go_with_it(module, workspace):
    files = probe_files(module)
    assert [name for name in files if name.endswith("/probe.py")] == [f"{module.replace('.', '/')}.py"]
    assert files.keys() < probe_files().keys()
    workspace.write(files)
    subprocess.run(
        [sys.executable, "-E", "-S", "-c", f"from {module} import run"], cwd=workspace.root, check=True
    )


@pytest.mark.parametrize(
    ("mode", "pinned", "problem"),
    [
        (0o750, True, None),
        (0o644, False, None),
        (0o755, None, None),
        (0o644, True, "is pinned as executable, and is not"),
        (0o755, False, "is pinned as not executable, and is"),
    ],
)
def test_a_file_must_have_its_pinned_mode(tmp_path, mode, pinned, problem):
    (path := tmp_path.resolve() / "tool").write_bytes(b"t")
    path.chmod(mode)
    digest = hashlib.sha256(b"t").hexdigest()
    file = {"path": str(path), "sha256": digest, "before": digest, "locations": [], "executable": pinned}
    answer = probe.run({"files": [file], "needs": [], "entry_point": [], "base_packages": None})
    assert answer["problems"] == ([f"{path}: {path} {problem}"] if problem else [])


@pytest.mark.parametrize("executable", [None, True, False])
def test_only_a_pinned_mode_enters_the_definition_and_the_request(executable):
    file = FilePin(path="demo/tool", before="a" * 64, after="a" * 64, executable=executable)
    pins = SimpleNamespace(
        template=None, overlays=[OverlayPin(name="fix", files=(file,))], locations={}, kernels=()
    )
    variant = SimpleNamespace(pins=pins, enabled=(), config=VariantConfig(base="unused"))
    check = check_of(FilesStage(name="files"), variant)
    assert check.definition().get("modes") == (None if executable is None else {"demo/tool": executable})
    assert [asked["executable"] for asked in check.request()["files"]] == [executable]
