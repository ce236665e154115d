"""The ELF reader, against pyelftools on whole files, and on damaged ones."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from imagegate.binary.elf import cxx_abi, dynamic, extension
from imagegate.binary.elf.demangle import demangle
from imagegate.binary.elf.layout import ElfError
from imagegate.binary.probes import loader_cache
from tests.support import native

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=600)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Small, so that most changed bytes land in a table that is read."""
    path = tmp_path_factory.mktemp("elf") / "libdemo.so"
    source = "int puts(const char *); int shout(void) { return puts(0); }"
    flags = ["-s", "-Wl,-z,noseparate-code,-z,norelro,-rpath,/opt"]
    return native.library(path, source, *flags, versions="V1 { shout; };").read_bytes()


def by_sections(path):
    """(defined, undefined and not weak), as a reader that follows the section headers has them."""
    with open(path, "rb") as file:
        symbols = list(ELFFile(file).get_section_by_name(".dynsym").iter_symbols())
    public = [symbol for symbol in symbols if symbol["st_info"]["bind"] != "STB_LOCAL"]
    undefined = [symbol for symbol in public if symbol["st_shndx"] == "SHN_UNDEF"]
    defined = {symbol.name for symbol in public if symbol["st_shndx"] != "SHN_UNDEF"}
    return defined, {symbol.name for symbol in undefined if symbol["st_info"]["bind"] != "STB_WEAK"}


@pytest.mark.parametrize("name", ["libstdc++.so.6", "libm.so.6"])
def test_symbols_are_those_that_pyelftools_reads(name):
    path = subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
    library = dynamic.read(Path(path))
    defined = {*library.exports, *(symbol.name for symbol in library.older_exports)}
    assert (defined, {symbol.name for symbol in library.imports}) == by_sections(path)
    assert library.soname == name


def test_a_32_bit_library_is_read(tmp_path):
    source = "int takes(void); int gives(void) { return takes(); }"
    library = dynamic.read(native.library(tmp_path / "libsmall.so", source, "-m32", "-nostdlib"))
    assert (str(library.machine), list(library.exports)) == ("i386", ["gives"])
    assert library.imports == (dynamic.ImportedSymbol("takes", ""),)


def test_a_program_names_its_loader():
    python = dynamic.read(Path(os.path.realpath(sys.executable)))
    assert not python.shared and "ld-linux" in python.interpreter


def test_a_file_without_section_headers_reads_the_same(whole):
    stripped = bytearray(whole)
    stripped[40:48], stripped[58:64] = bytes(8), bytes(6)
    assert dynamic.parse(bytes(stripped)) == dynamic.parse(whole)


def test_what_was_read_survives_the_cache(whole):
    library = dynamic.parse(whole)
    assert library.exports["shout"] == "V1" and library.runpath == "/opt"
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(library), type=dynamic.Elf) == library


def test_every_cut_is_noticed(whole):
    for size in range(len(whole)):
        with pytest.raises(ElfError):
            dynamic.parse(whole[:size])


@seeded
@given(
    changes=st.lists(st.tuples(st.floats(0, 1), st.binary(min_size=1, max_size=8)), min_size=1, max_size=6)
)
def test_changed_bytes_give_a_library_or_a_reported_problem(whole, changes):
    data = bytearray(whole)
    for place, patch in changes:
        start = int(place * (len(whole) - len(patch)))
        data[start : start + len(patch)] = patch
    with contextlib.suppress(ElfError):
        library = dynamic.parse(bytes(data))
        cxx_abi.abi_of(library)
        assert extension.module_of("libdemo.so", library) is None


def test_any_field_may_hold_an_extreme(whole):
    outcomes = set()
    for start in range(0, len(whole) - 4, 4):
        for value in (b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f"):
            try:
                outcomes.add(type(dynamic.parse(whole[:start] + value + whole[start + 4 :])))
            except ElfError as error:
                outcomes.add(type(error))
    assert outcomes == {dynamic.Elf, ElfError}


@pytest.mark.parametrize(
    ("limit", "words"), [("MOST_SYMBOLS", "symbols"), ("MOST_NAME_BYTES", "symbol names")]
)
def test_a_file_past_a_limit_is_refused(whole, monkeypatch, limit, words):
    monkeypatch.setattr(dynamic, limit, 3)
    with pytest.raises(ElfError, match=f"past the limit of .* {words}"):
        dynamic.parse(whole)


@seeded
@given(
    magic=st.sampled_from([b"", b"ld.so-1.7.0\0", b"glibc-ld.so.cache1.1\1\0\0\0"]),
    rest=st.binary(max_size=99),
)
def test_a_damaged_loader_cache_lists_no_more_than_it_holds(magic, rest):
    assert len(loader_cache.parse(magic + rest)) <= 1


def test_names_that_are_not_mangled_stay_as_they_are():
    names = ["main", "_Z", "_Z3a b", "_Z\n1fv", "_Z999x", "_Z1fv"]
    assert demangle(names) == {**dict(zip(names, names, strict=True)), "_Z1fv": "f()"}
