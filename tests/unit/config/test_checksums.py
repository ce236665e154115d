"""SHA256SUMS, as the real `sha256sum` writes it and as editors leave it."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagegate.config.reading import checksums
from imagegate.hashing import sha256_of_file

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)
NAMES = ["plain.so", "two  words.so", "*star", "back\\slash", "line\nbreak", "é (1) = x", "sub/inner.so"]
A, B = "a" * 64, "b" * 64


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in NAMES:
        (tmp_path / name).write_text(name)
    return tmp_path


def differences(folder):
    manifest = checksums.load(folder / "SHA256SUMS")
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != checksums.MANIFEST)
    hashes = {path.relative_to(folder).as_posix(): sha256_of_file(path) for path in files}
    return list(map(str, manifest.compare(hashes)))


@pytest.mark.parametrize("prefix", ["", "./"])
@pytest.mark.parametrize("option", ["--text", "--binary", "--tag", "--zero"])
def test_every_form_that_sha256sum_writes_is_read(folder, option, prefix):
    written = subprocess.check_output(["sha256sum", option, *(prefix + name for name in NAMES)], cwd=folder)
    (folder / "SHA256SUMS").write_bytes(written)
    assert differences(folder) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows_is_read(encoding):
    manifest = checksums.parse(f"# built today\r\n{A.upper()} *a.so\r\n\r\n{B}  b.so\r\n".encode(encoding))
    assert (manifest.hashes, manifest.faults) == ({"a.so": A, "b.so": B}, ())


def test_a_manifest_may_list_itself():
    assert checksums.parse(f"{A}  SHA256SUMS\n{B}  b.so".encode()).compare({"b.so": B}) == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{A[:32]}  md5.so", "not a SHA-256"),
        (f"{A}  ../up.so", "not a file inside the folder"),
        (f"{A}  /abs.so", "not a file inside the folder"),
        (f"{A}  ./b.so", "listed twice"),
        ("<<<<<<< HEAD", "not a SHA-256"),
    ],
)
def test_a_bad_line_is_named_and_the_others_still_count(line, words):
    fault, changed = checksums.parse(f"{B}  b.so\n{line}\n".encode()).compare({"b.so": A})
    assert str(fault).startswith("SHA256SUMS:2: ") and words in str(fault)
    assert changed.file == "b.so"


def test_an_absent_empty_or_huge_manifest_never_agrees(tmp_path):
    assert "cannot be read" in differences(tmp_path)[0]
    (tmp_path / "SHA256SUMS").touch()
    assert differences(tmp_path) == ["SHA256SUMS lists no file"]
    (tmp_path / "SHA256SUMS").write_bytes(b"\n" * (checksums.LARGEST_MANIFEST + 1))
    assert "larger than the limit" in differences(tmp_path)[0]


PIECES = [A, B, " ", "*", "\\", "\n", "\r", "\0", "/", "..", ".", "x", "SHA256 (", ") = ", "\ufeff"]


@seeded
@given(st.one_of(st.binary(), st.lists(st.sampled_from(PIECES)).map(lambda parts: "".join(parts).encode())))
def test_any_bytes_give_files_inside_the_folder_or_a_fault(data):
    manifest = checksums.parse(data)
    assert manifest.hashes or manifest.faults
    assert not any(name.startswith("/") or ".." in name.split("/") for name in manifest.hashes)
