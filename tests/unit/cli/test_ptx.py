"""`ptx` with no toolkit: listing, printing, and the gate on the pinned hashes."""

import hashlib
import subprocess

import pytest

from imagegate.binary.cuda import ptx
from imagegate.binary.cuda.ptx_header import write_header
from imagegate.config.kernel_pins import ModulePin
from imagegate.hashing import sha256
from tests.support.fatbins import GOOD, GOOD_MD5, PTX_CASES, STALE, STALE_MD5, entry, fatbin_of
from tests.support.ptx import TOOLCHAIN, plans_of, verdicts, with_kernels, write_pins

HEADER = f"--target={PTX_CASES / 'header_good.h'}"
TWO_COPIES = f"--target={PTX_CASES / 'raw_stale_then_good.bin'}"


def test_a_module_is_listed_with_its_counts(workspace):
    (module,) = workspace.run("ptx", HEADER, "--json", env={"PATH": ""}).json["modules"]
    assert module == {
        "name": "plain",
        "arch": "sm_80",
        "kind": "ptx",
        "form": "header",
        "bytes": 900,
        "md5": GOOD_MD5,
        "sha256": sha256(GOOD),
        "version": "9.0",
        "lines": 46,
        "entries": ["twice"],
        "counts": {"ld.global.nc.v4.f32": 1, "st.shared.v4": 0, ".shared .align 16": 0},
    }


def test_the_counted_tokens_and_the_prefix_are_settings(workspace):
    workspace.write({"imagegate.yaml": "", "kernels/settings.yaml": "header_prefix: FC_\ncounted: [add.f32]"})
    header, row = workspace.run("ptx", HEADER).stdout.splitlines()
    assert (header.split()[-1], row.split()[0], row.split()[-1]) == ("add.f32", "ptx_plain", "4")
    flagged = workspace.run("ptx", HEADER, "--count=.reg   .b64", "--json")
    assert flagged.json["modules"][0]["counts"] == {".reg   .b64": 1}


def test_a_running_program_is_read(workspace):
    source = write_header({"CODE": GOOD}) + b"#include <stdio.h>\nint main(void) { return CODE[getchar()]; }"
    workspace.write({"a.c": source})
    subprocess.run(["gcc", "-w", "a.c"], cwd=workspace.root, check=True)
    with subprocess.Popen([workspace.root / "a.out"], stdin=subprocess.PIPE) as program:
        (workspace.root / "a.out").unlink()
        outcome = workspace.run("ptx", f"--target=/proc/{program.pid}/exe", "--json")
    assert [module["md5"] for module in outcome.json["modules"]] == [GOOD_MD5]


def test_one_module_is_printed_byte_for_byte(workspace):
    assert workspace.run("ptx", HEADER, "--module=PLAIN").stdout.encode() == GOOD
    assert workspace.run("ptx", TWO_COPIES, f"--module={STALE_MD5[:8]}").stdout.encode() == STALE


def test_a_shared_name_lists_both_and_prints_neither(workspace):
    refused = workspace.run("ptx", TWO_COPIES, "--module=twice", status=2)
    assert (GOOD_MD5 in refused.stderr, STALE_MD5 in refused.stderr, refused.stdout) == (True, True, "")
    modules = workspace.run("ptx", TWO_COPIES, "--module=twice", "--json").json["modules"]
    assert [module["text"].encode() for module in modules] == [STALE, GOOD]


def test_no_module_is_a_refusal(workspace):
    workspace.write({"empty": b"", "cubin": fatbin_of(entry(b"\x7fELF", ptx=False))})
    assert workspace.run("ptx", "--target=empty", "--json", status=4).reasons == {("no-module", None)}
    assert "--machine-code" in workspace.run("ptx", "--target=cubin", status=4).stderr
    assert "sm_80" in workspace.run("ptx", "--target=cubin", "--machine-code").stdout
    assert "Did you mean 'plain'" in workspace.run("ptx", HEADER, "--module=plan", status=4).stderr


@pytest.mark.parametrize(("name", "words"), [("cut", "cut is damaged"), ("gone", "gone"), (".", "directory")])
def test_a_damaged_or_missing_file_is_bad_input(workspace, name, words):
    workspace.write({"cut": fatbin_of(entry(GOOD, "zstd", unpacked=99))})
    outcome = workspace.run("ptx", f"--target={name}", "--json", status=2)
    assert words in outcome.json["error"]


@pytest.fixture
def no_compiler(workspace):
    with_kernels(workspace, plain=(PTX_CASES / "plain.cu").read_bytes())
    workspace.write({TOOLCHAIN: "family: clang\ncompiler: /not/installed/clang++\nversion: '16'"})
    module = ModulePin(
        name="plain", arch="sm_80", md5=GOOD_MD5, sha256=sha256(GOOD), tokens=ptx.token_hash(GOOD)
    )
    return write_pins(workspace, [plans_of(workspace)[0].pin(None, (module,))])


def test_with_no_compiler_the_pins_are_the_gate(no_compiler):
    stored = b"\n".join(ptx.lines(GOOD))
    assert hashlib.md5(stored).hexdigest() != GOOD_MD5
    no_compiler.write({"good": fatbin_of(entry(stored, "lz4"))})
    passed = no_compiler.run("ptx", "--target=good", "--verify", "--json")
    assert (passed.json["compared_with"], verdicts(passed)) == ("pins", {("plain", "sm_80"): "OK"})


def test_the_pins_alone_catch_a_stale_copy_beside_a_good_one(no_compiler):
    refused = no_compiler.run("ptx", TWO_COPIES, "--verify", "--json", status=4)
    assert refused.reasons == {("kernel-mismatch", None)}


def test_pins_whose_inputs_changed_are_no_gate(no_compiler):
    no_compiler.edit("kernels/plain/plain.cu", "2*v.x", "3*v.x")
    stale = no_compiler.run("ptx", HEADER, "--verify", status=3).stderr
    assert "the pin is stale" in stale and "plain.cu changed" in stale and "wrong kernel" not in stale


def test_building_with_no_compiler_is_unavailable(no_compiler):
    assert "/not/installed/clang++" in no_compiler.run("build-kernels", status=5).stderr
