"""Real transformers, vLLM and Triton code, fetched by hash, and the scripts that judge it."""

import importlib.util
import sys
import uuid
import zipfile
from fnmatch import fnmatch

from imagegate.host import wheels
from imagegate.overlay.outcome import try_overlay
from imagegate.overlay.source import read_overlay
from tests.support.workspace import PROJECT

HASHES = {
    "transformers==5.2.0": "9ecaf243dc45bee11a7d93f8caf03746accc0cb069181bbf4ad8566c53e854b4",
    "transformers==5.16.1": "2f2d5b98a5ad3718713653734298fa620754ed683702a635ebb587df3ed29c7e",
    "transformers==5.20.2": "7ae75dbc1fb3922aff1b6c97b9e5479d6cf26fd86a8866bfb71324190479f807",
    "transformers==5.27.1": "fa82934c056b7cbec8f5db14b2a9ed6ea80ca9e61594f35e434ce208ed5f3ca8",
    "vllm==0.26.0": "adb1e4c9b46d0dfdb094121ae5aad670a42412dd813ed4e5db069ed6a15006de",
    "vllm==0.31.0": "39132b433967f0962d03d8a5f633b9bee6b32708f566c7d5637b79f8d0ef3433",
    "vllm==0.33.0": "4b6bdec4ab269990bf70d45a3c1e94c3760a27064513760193b26d6f0da883aa",
    "vllm==0.35.0": "c1d271311e83a8272ef2b596f28f1145599dde26acdcc38046bb306fc762475b",
    # For Python 3.10 to 3.14.
    "triton==3.7.1": """
        ee89fbf782ec2ad50391dd1cf26cbea4f4467154c37f4773026da8fc31c0f58e
        6744957e9fd610a29680ec2346057d0c86948ed3812468670719f391e94b44a5
        7e40869937a68206ec70d7f25bb7ec6433cb083f9135e1f36dbd318dc449a728
        58c0e131da05134a2a4788ccbcc0c1105cf0f54c8e98f19e34cd465396dc15eb
        2020153b08280415ec0da6607834e79166442147e78e144df06b508c75b186d2
    """,
}
QWEN = "transformers/models/qwen3_5/modeling_qwen3_5.py"
VENDOR_FILE = "vllm/model_executor/models/qwen3_5.py"
TRACE_HELPER = PROJECT / "overlays" / "prefill-trace" / "dsv41_prefill_trace.py"


def open_wheel(release):
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    # The cache would serve a wheel of any of the hashes, and Triton's suit one Python each.
    hashes = HASHES[release].split()
    digest = hashes[sys.version_info.minor - 10] if len(hashes) > 1 else hashes[0]
    [wheel] = wheels.fetch([wheels.Requirement(*release.split("=="), (digest,))], wheels.Platform(python))
    return zipfile.ZipFile(wheel)


def holding(release, pattern, text):
    """The files of a wheel that match the pattern and hold these bytes."""
    with open_wheel(release) as archive:
        return [name for name in archive.namelist() if fnmatch(name, pattern) and text in archive.read(name)]


def unpack(release, folder, *patterns):
    """Write the files of a wheel that match these patterns under `folder`."""
    with open_wheel(release) as archive:
        archive.extractall(folder, [n for n in archive.namelist() if any(fnmatch(n, p) for p in patterns)])
    return folder


def load(path):
    """A fresh module from a file."""
    # Dataclasses and torch.compile look a module up by name, and the latter remembers the answer.
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{uuid.uuid4().hex}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def vendor_source(scratch):
    """The stand-in's model file, before any overlay."""
    upstream = unpack("transformers==5.2.0", scratch, QWEN) / QWEN
    return load(PROJECT / "images/recipes/bi100-stand-in/model_file.py").derive(upstream.read_text())


def apply_overlay(name, tree):
    """Apply a shipped overlay to the files under `tree`, in place. Returns the states of its edits."""
    source = read_overlay(PROJECT / "overlays" / name)
    before = {path: (tree / path).read_bytes() for path in source.paths() if (tree / path).exists()}
    outcome = try_overlay(source, before)
    assert outcome.ok, outcome.reports
    for path in before:
        (tree / path).write_bytes(outcome.files[path])
    return {report.state for report in outcome.reports}
