"""An arm64 twin of the slim base, and the emulator that runs it."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from imagegate.registry.client import Client
from imagegate.registry.manifests import DOCKER_LIST, Descriptor, Manifest, ManifestContent, Platform
from tests.support import debs, images

_HANDLERS = Path("/proc/sys/fs/binfmt_misc")
_NAME = "imagegate-test-aarch64"
# The start of an ELF program for aarch64, and which of its bits count.
_MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"
_PYTHON = (
    "python3.11-minimal",
    "libpython3.11-minimal",
    "libpython3.11-stdlib",
    "libc6",
    "libexpat1",
    "zlib1g",
)
_NATIVE = (
    "usr/lib/python3.11/lib-dynload/_json*",
    "usr/lib/python3.11/lib-dynload/mmap*",
    "usr/lib/python3.11/lib-dynload/resource*",
    "usr/lib/python3.11/_sysconfigdata*",
    "lib/ld-*",
    "lib/*/[ld][di][-b]*.so*",
)


@contextmanager
def emulator():
    """Makes the kernel run arm64 programs, in containers too, until the block ends."""
    qemu = debs.unpacked("qemu", "bookworm", ["qemu-user-static"], "*/qemu-aarch64-static")
    if mounts := not (_HANDLERS / "register").exists():
        subprocess.run(["mount", "-t", "binfmt_misc", "binfmt_misc", _HANDLERS], check=True)
    if not (_HANDLERS / _NAME).exists():
        (_HANDLERS / "register").write_text(
            f":{_NAME}:M::{_MAGIC}:{_MASK}:{qemu}/usr/bin/qemu-aarch64-static:F"
        )
    try:
        yield
    finally:
        (_HANDLERS / _NAME).write_text("-1")
        if mounts:
            subprocess.run(["umount", _HANDLERS], check=False)


def push_index(engine, slim_base, reference, files):
    """Pushes the slim base and its twin, which also has `files`, as one index under the reference's tag."""
    root = debs.unpacked("python-arm64", "bookworm", _PYTHON, architecture="arm64")
    native = {str(path.relative_to(root)): path for pattern in _NATIVE for path in root.glob(pattern)}
    context = {f"root/{name}": path.read_bytes() for name, path in native.items() if path.is_file()}
    context["root/usr/bin/python3"] = (root / "usr/bin/python3.11").read_bytes()
    context |= {f"root{name}": text for name, text in files.items()}
    twin = images.build(engine, f"FROM {slim_base}\nCOPY --chmod=755 root/ /\n", context)
    client, children = Client(reference), []
    for architecture, name in {"amd64": slim_base, "arm64": twin}.items():
        manifest = client.manifest(images.push(engine, name, reference.with_tag(architecture)))
        config = {**json.loads(client.document(manifest.content.config)), "architecture": architecture}
        client.put_document(raw := json.dumps(config).encode())
        described = Descriptor.of(manifest.content.config.media_type, raw)
        client.put_manifest(manifest := Manifest.of(replace(manifest.content, config=described)))
        children.append(
            replace(manifest.descriptor, platform=Platform(architecture=architecture, os="linux"))
        )
    engine.remove(twin)
    index = ManifestContent(schema_version=2, media_type=DOCKER_LIST, manifests=tuple(children))
    client.put_manifest(Manifest.of(index), reference.tag)
