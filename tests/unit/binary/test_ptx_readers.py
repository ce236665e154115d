import hashlib
import subprocess
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagegate.binary.cuda import fatbin, ptx, ptx_scan
from imagegate.binary.cuda.fatbin import DamagedError
from imagegate.binary.cuda.ptx_header import write_header
from imagegate.binary.cuda.ptx_scan import scan
from imagegate.binary.cuda.ptx_summary import summarize, summarize_all
from tests.support.fatbins import GOOD, GOOD_MD5, PACKINGS, PTX_CASES, STALE, STALE_MD5, entry, fatbin_of

seeded = settings(derandomize=True, deadline=None, max_examples=300)
STORED = b"\n".join(ptx.lines(GOOD)) + b"\n"
HEADER = (PTX_CASES / "header_good.h").read_bytes()


def listed(data):
    return [summarize(code, ["ld.global.nc.v4.f32"]) for code in scan(data, "FC_PTX_")]


def md5s(data):
    return [module.md5 for module in listed(data)]


def compiled(tmp_path, source, *flags):
    (tmp_path / "a.c").write_bytes(source)
    subprocess.run(["gcc", *flags, "a.c", "-o", "a.out"], cwd=tmp_path, check=True)
    return (tmp_path / "a.out").read_bytes()


def library_with(tmp_path, data, section=".nv_fatbin"):
    numbers = ",".join(map(str, data))
    source = f'__attribute__((section("{section}"))) const unsigned char fatbin[] = {{{numbers}}};'
    return compiled(tmp_path, source.encode(), "-shared")


@pytest.mark.parametrize("name", ["header_good.h", "header_long_licence.h"])
def test_a_header_holds_exactly_its_module(name):
    (module,) = listed((PTX_CASES / name).read_bytes())
    assert (module.name, module.arch, module.md5, module.entries) == ("plain", "sm_80", GOOD_MD5, ("twice",))
    assert (module.bytes, module.lines) == (len(GOOD), GOOD.count(b"\n"))


@pytest.mark.parametrize(
    "text",
    [
        HEADER.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + HEADER,
        b"/* " + write_header({"OLD": STALE}) + b" */\n" + HEADER,
        HEADER.replace(b'"{\\n"', b'"{" /* ; */ // ;\n"\\012"'),
        b'const char NOTE[] = "no module; // none";\nchar letter = 0;\n' + HEADER,
        b'constexpr const char *const plain = R"ptx(' + GOOD + b')ptx";',
    ],
    ids=["crlf", "bom", "commented-out", "comments", "other-strings", "raw-string"],
)
def test_a_header_is_read_as_a_compiler_reads_it(text):
    assert md5s(text) == [GOOD_MD5]


def test_modules_that_share_a_name_are_all_listed():
    modules = listed((PTX_CASES / "raw_stale_then_good.bin").read_bytes())
    assert [(module.name, module.md5) for module in modules] == [("twice", STALE_MD5), ("twice", GOOD_MD5)]


def test_text_is_split_at_each_banner_and_one_module_has_its_files_md5():
    assert md5s(STALE + GOOD) == [STALE_MD5, GOOD_MD5]
    for text in (b"// a licence\n" + GOOD, GOOD.replace(b"\n", b"\r\n"), STORED):
        assert md5s(text) == [hashlib.md5(text).hexdigest()]


def test_a_string_is_found_whatever_byte_stands_before_it():
    assert md5s(b"\0\x80?" + GOOD + b"\0") == [GOOD_MD5]


def test_a_string_with_no_banner_is_found_and_a_fragment_is_not():
    data = b"\0.version 7.0\n.target sm_50\n.entry %s (\0" + STORED + b"\0"
    assert [module.entries for module in listed(data)] == [("twice",)]


def test_a_comment_holds_no_token_and_no_entry():
    (module,) = listed(GOOD + b"// ld.global.nc.v4.f32\n/* .entry ghost( */\n")
    assert (module.counts, module.entries) == ({"ld.global.nc.v4.f32": 1}, ("twice",))


def test_tokens_ignore_comments_spacing_and_folders_and_nothing_else():
    assert ptx.token_hash(GOOD) == ptx.token_hash(STORED) != ptx.token_hash(STALE)
    assert ptx.token_hash(b'.file 1 "/a/k.cu"') == ptx.token_hash(b'.file\t1 "/b/c/k.cu", 17, 3')
    assert ptx.token_hash(b'.pragma "a // b";') != ptx.token_hash(b'.pragma "a // c";')
    assert ptx.token_hash(b"mov a b") != ptx.token_hash(b"mov ab")


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_fatbin_is_read_alone_and_in_a_library(packing, tmp_path):
    data = fatbin_of(entry(b"\x7fELF", packing, ptx=False, arch=90, flags=0x100000), entry(STORED, packing))
    for file in (data, library_with(tmp_path, data + bytes(8))):
        machine_code, module = listed(file)
        assert (machine_code.kind, machine_code.arch) == ("machine-code", "sm_90a")
        assert (module.name, module.md5) == ("twice", hashlib.md5(STORED).hexdigest())


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("piece", [1, 7, 64])
def test_counts_do_not_depend_on_where_the_pieces_end(packing, piece, monkeypatch):
    data = fatbin_of(entry(STORED * 3, packing))
    whole = listed(data)
    monkeypatch.setattr(fatbin, "_PIECE", piece)
    assert listed(data) == whole
    assert (whole[0].counts, whole[0].entries) == ({"ld.global.nc.v4.f32": 3}, ("twice",) * 3)


def test_nothing_is_missed_at_the_edge_of_a_window(monkeypatch):
    monkeypatch.setattr(ptx_scan, "_WINDOW", 16)
    for shift in range(1, 18):
        assert len(listed(bytes(shift) + fatbin_of(entry(STORED, "zstd")) + GOOD + b"\0")) == 2


@pytest.mark.parametrize(
    "data",
    [
        GOOD[:-20],
        b"\0" + GOOD[:-20],
        b"\0" + GOOD[:-20] + b"\0",
        HEADER[:-200],
        HEADER.rstrip().removesuffix(b";"),
        fatbin_of(entry(STORED))[:-1],
        fatbin_of(entry(STORED))[:12],
        fatbin.SIGNATURE[:4] + bytes(60),
        fatbin_of(entry(STORED)[:40]),
        fatbin_of(entry(b"no ptx")),
        fatbin_of(entry(STORED, "zstd", unpacked=10)),
        fatbin_of(entry(STORED, "zstd", unpacked=10_000)),
        fatbin_of(entry(STORED, "lz4", unpacked=10)),
        fatbin_of(entry(STORED, "lz4", unpacked=10_000)),
        fatbin_of(entry(STORED, "zstd")).replace(b"\x28\xb5\x2f\xfd", b"...."),
    ],
    ids=lambda data: hashlib.md5(data).hexdigest()[:6],
)
def test_damage_is_reported(data):
    with pytest.raises(DamagedError):
        listed(data)


def test_a_damaged_library_is_not_taken_for_one_with_fewer_modules(tmp_path):
    library = library_with(tmp_path, fatbin_of(entry(STORED)) * 2)
    assert len(listed(library)) == 2
    for damaged in (library[:-100], library.replace(fatbin.SIGNATURE, b"12345678", 1)):
        with pytest.raises(DamagedError):
            listed(damaged)


def test_the_signature_as_a_constant_in_a_program_is_no_damage(tmp_path):
    assert listed(library_with(tmp_path, fatbin.SIGNATURE + b"\xff" * 8, ".rodata.constant")) == []


@pytest.mark.parametrize("packing", ["lz4", "zstd"])
@pytest.mark.parametrize("claimed", [fatbin.LARGEST_ENTRY, fatbin.LARGEST_ENTRY + 1])
def test_a_claimed_size_takes_no_memory(packing, claimed):
    tracemalloc.start()
    with pytest.raises(DamagedError, match=r"limit of 1 GiB|stated"):
        listed(fatbin_of(entry(STORED, packing, unpacked=claimed)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_a_file_has_a_limit_on_all_that_it_unpacks_to():
    with pytest.raises(DamagedError, match="64 GiB"):
        scan(fatbin_of(entry(STORED, "zstd", unpacked=fatbin.LARGEST_ENTRY)) * 65)


def test_a_large_module_is_never_held_whole():
    data = fatbin_of(entry(STORED + b"add.s32 %r1, %r1, 1;\n" * 3_000_000, "zstd"))
    tracemalloc.start()
    (module,) = summarize_all(scan(data), ["add.s32"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert module.counts == {"add.s32": 3_000_000}
    assert peak < module.bytes / 8


def test_gcc_reads_a_written_header_as_it_was_meant(tmp_path):
    text = bytes(range(1, 256)) + b'??/ "a\\" \x01' + b"7\r\n\n" + GOOD
    main = b"#include <stdio.h>\nint main(void) { fputs(TEXT, stdout); }\n"
    compiled(tmp_path, write_header({"TEXT": text}) + main, "-std=c99", "-w")
    assert subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout == text


@seeded
@given(
    st.lists(st.tuples(st.binary(), st.sampled_from(PACKINGS), st.integers(30, 121)), max_size=4),
    st.binary(max_size=20),
)
def test_any_fatbin_reads_back(entries, before):
    data = before + fatbin_of(
        *(entry(code, packing, ptx=False, arch=arch) for code, packing, arch in entries)
    )
    found, _ = fatbin.read_fatbin(data, len(before))
    assert [e.arch for e in found] == [f"sm_{arch}" for _, _, arch in entries]
    assert [b"".join(e.pieces(data)).rstrip(b"\0") for e in found] == [c.rstrip(b"\0") for c, _, _ in entries]
