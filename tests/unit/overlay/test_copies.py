"""What a copy, a kit, a wheel, prebuilt files and a kernel may bring, and in how much memory."""

import os
import tracemalloc

import pytest

from imagegate.config.kernel import Kernel
from imagegate.config.reading import checksums
from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.hashing import sha256
from imagegate.host import blobs
from imagegate.kernels.sources import gather
from imagegate.overlay.outcome import try_overlay
from imagegate.overlay.source import folder_overlay
from imagegate.overlay.stack import apply_stack, pin_stack
from tests.support.overlays import overlay
from tests.unit.config.test_checkout import PEM, POINTER
from tests.unit.overlay.test_files import wheel, with_wheel

LITTER = {"demo/._a.bin": b"\0\5\26\7", "demo/.DS_Store": b"\0", "__MACOSX/demo/._a.py": b"\0"}


def listing(files, end="\n"):
    return "".join(f"{sha256(data)}  {name}{end}" for name, data in files.items()).encode()


def in_folder(files):
    return {f"ours/{name}": data for name, data in files.items()}


BRINGERS = {
    "copy": lambda files, _: overlay({"copy": "ours", "file": "top"}, beside=in_folder(files)),
    "prebuilt": lambda files, _: overlay(
        {"prebuilt": "ours", "file": "top"}, beside=in_folder({**files, "SHA256SUMS": listing(files)})
    ),
    "wheel": lambda files, _: with_wheel(wheel(files)),
    "kit": lambda files, workspace: folder_overlay("kit", workspace.write(files).root),
}


@pytest.mark.parametrize("kind", BRINGERS)
@pytest.mark.parametrize(("data", "what"), [(POINTER, "is a Git LFS pointer"), (PEM, "holds a private key")])
@pytest.mark.parametrize("largest_held", [0, blobs.LARGEST_HELD])
def test_a_pointer_or_a_key_stops_whatever_brings_it(kind, data, what, largest_held, workspace, monkeypatch):
    monkeypatch.setenv("IMAGEGATE_CACHE", str(workspace.root.with_name("cache")))
    monkeypatch.setattr(blobs, "LARGEST_HELD", largest_held)
    with pytest.raises(BadInput, match=rf"demo/a\.bin .*{what}"):
        BRINGERS[kind]({"demo/a.bin": data}, workspace)


@pytest.mark.parametrize("kind", BRINGERS)
def test_litter_is_left_out_and_a_key_file_that_holds_no_key_is_not(kind, workspace):
    source = BRINGERS[kind]({"demo/words.key": b"a 1\n", **LITTER}, workspace)
    assert [os.path.basename(path) for path in source.paths() if "WHEEL" not in path] == ["words.key"]


def test_a_wheel_a_diff_or_a_list_that_is_a_pointer_is_named_as_one():
    for read in (
        lambda: with_wheel(POINTER, "0" * 64),
        lambda: overlay({"diff": "a.diff"}, beside={"a.diff": POINTER}),
        lambda: overlay(
            {"prebuilt": "ours"}, beside=in_folder({"a": POINTER, "SHA256SUMS": listing({"a": b"x"})})
        ),
    ):
        with pytest.raises(BadInput, match="is a Git LFS pointer"):
            read()


@pytest.mark.parametrize("pointer", ["scale.cu", "table.h", "__init__.py"])
def test_a_pointer_among_the_sources_of_a_kernel_is_refused(pointer, workspace):
    files = {"scale.cu": b'#include "table.h"\n', "table.h": b"", "__init__.py": b"", pointer: POINTER}
    workspace.write({f"kernels/scale/{name}": data for name, data in files.items()})
    with pytest.raises(BadInput, match=f"kernels/scale/{pointer} is a Git LFS pointer"):
        gather(
            Repository(workspace.root),
            "scale",
            Kernel(sources=("scale.cu",), python=("__init__.py",), architectures=("sm_80",)),
        )


@pytest.mark.parametrize(
    "make", [os.mkfifo, lambda path: path.symlink_to("gone"), lambda path: path.symlink_to("odd")]
)
def test_what_is_no_file_is_named(make, workspace):
    make(workspace.write({"demo/a.py": ""}).root / "demo/odd")
    with pytest.raises(BadInput, match="demo/odd is a link that leads nowhere, a pipe"):
        folder_overlay("kit", workspace.root)


@pytest.mark.parametrize("end", ["  \n", "\t\r\n", " \r\n"])
def test_a_checksum_list_may_have_blanks_after_its_names(end):
    files = {"a.so": b"a", "ends in a space ": b"b"}
    manifest = checksums.parse(listing(files, end) + f"SHA256 (c) = {sha256(b'c')}{end}".encode())
    hashes = {name: sha256(data) for name, data in {**files, "c": b"c"}.items()}
    assert manifest.compare(hashes) == []
    assert [difference.file for difference in manifest.compare({**hashes, "a.so ": hashes["a.so"]})] == [
        "a.so "
    ]


@pytest.mark.parametrize(("count", "size"), [(1, 96 << 20), (96, 1 << 20)])
def test_memory_does_not_grow_with_a_kit(count, size, workspace):
    for number in range(count):
        with (
            workspace.write({f"demo/{number}.bin": b""})
            .root.joinpath(f"demo/{number}.bin")
            .open("wb") as file
        ):
            file.truncate(size)
    tracemalloc.start()
    try:
        kit = folder_overlay("kit", workspace.root)
        base = dict.fromkeys(kit.paths())
        patched = apply_stack([kit], base, on=["kit"], pins=pin_stack([kit], base), variant="app")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * blobs.HELD_TOGETHER
    assert list(blobs.unread(patched.files).values()) == [bytes(size)] * count


def test_a_file_that_is_left_on_disk_is_still_compiled_and_can_be_edited(workspace, monkeypatch):
    monkeypatch.setattr(blobs, "LARGEST_HELD", 0)
    kit = folder_overlay("kit", workspace.write({"demo/core.py": "x = 1\n"}).root)
    stack = [kit, overlay({"find": "1", "replace": "2"})]
    patched = apply_stack(stack, {}, on=["kit", "fix"], pins=None, variant="app")
    assert patched.files == {"demo/core.py": b"x = 2\n"}
    assert not try_overlay(folder_overlay("kit", workspace.write({"demo/core.py": "x = ("}).root), {}).ok
