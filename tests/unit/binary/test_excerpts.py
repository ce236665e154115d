"""An excerpt of a library reads as the whole file does, or says that it cannot tell."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

from imagegate.binary.elf import dynamic
from imagegate.binary.elf.excerpt import Excerpt
from imagegate.binary.probes import elf_excerpts
from tests.support import native


@pytest.fixture(autouse=True)
def mounts(monkeypatch):
    """The test's own folder may lie on a mount."""
    points = []
    monkeypatch.setattr(elf_excerpts, "_mount_points", lambda: tuple(points))
    return points


@pytest.fixture
def library(tmp_path):
    source = "int puts(const char *); const char text[1 << 16] = {1}; int shout(void) { return puts(text); }"
    return native.library(tmp_path / "libdemo.so", source, "-s", "-Wl,-z,noseparate-code")


def cut(path, least_size=0):
    answer = elf_excerpts.run({"path": str(path), "least_size": least_size})
    return msgspec.convert(json.loads(json.dumps(answer)), dict[str, Excerpt])


def test_a_real_library_and_its_large_neighbours_read_the_same_from_a_fraction_of_their_bytes(library):
    for name in ("libstdc++.so.6", "libm.so.6"):
        found = subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        shutil.copy(found, library.with_name(name))
    excerpts = cut(library.with_name("libm.so.6"), least_size=1 << 18)
    assert [Path(path).name for path in excerpts] == ["libm.so.6", "libstdc++.so.6"]
    for path, excerpt in excerpts.items():
        assert excerpt.elf() == dynamic.read(Path(path))
        assert sum(len(data) for _, data in excerpt.parts) < excerpt.size / 5


def test_a_file_whose_sections_hide_its_tables_is_left_to_the_whole_file(library):
    data = bytearray(library.read_bytes())
    data[60:62] = bytes(2)
    library.write_bytes(data)
    assert "shout" in dynamic.read(library).exports
    assert cut(library)[str(library)].elf() is None


def test_no_damage_makes_an_excerpt_say_other_than_the_whole_file(library):
    whole, dice, told = library.read_bytes(), random.Random(0), 0
    for _ in range(400):
        data = bytearray(whole)
        # The headers and tables are at the start, and the dynamic section and the sections' table at the end.
        data[dice.randrange(-2500, 1500)] = dice.randrange(256)
        library.write_bytes(data[: dice.choice([None, None, None, -1, 3000])])
        if (excerpt := cut(library).get(str(library))) and (elf := excerpt.elf()):
            assert elf == dynamic.read(library)
            told += 1
    assert 100 < told < 400


def test_a_file_on_a_mount_is_not_taken_for_the_images(library, mounts, monkeypatch):
    mounts.append(f"{library.parent}/")
    assert cut(library) == {}
    monkeypatch.undo()
    assert "/proc/" in elf_excerpts._mount_points()
