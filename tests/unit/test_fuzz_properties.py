"""The properties that `fuzz/run.py` searches, on a few hundred seeded changes of its good inputs.

Each finding follows as a test of its own.
"""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz.targets import TARGETS
from imagegate.binary.cuda.ptx_scan import scan
from imagegate.config.reading import checksums
from imagegate.errors import BadInput
from imagegate.overlay.diffs import placing, reader
from imagegate.overlay.document import Document, Unfit
from imagegate.reference import Reference


@st.composite
def changed_seeds(draw, target):
    data = bytearray(draw(st.sampled_from(target.seeds())))
    for _ in range(draw(st.integers(0, 4))):
        start = draw(st.integers(0, len(data)))
        added = draw(st.sampled_from(target.words) | st.binary(max_size=4))
        # Overwriting keeps a binary file's offsets true, and so reaches deeper than inserting.
        data[start : start + draw(st.sampled_from([len(added), len(added), 0, 8, len(data)]))] = added
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_a_reader_keeps_its_properties(name):
    @settings(derandomize=True, database=None, deadline=None, max_examples=300)
    @given(changed_seeds(TARGETS[name]))
    def check(data):
        TARGETS[name].check(data)

    check()


@pytest.mark.parametrize("body", ["-a\n\\ No newline\n-b\n+c\n", "-a\n-b\n+\n\\ No newline\n"])
def test_a_diff_cannot_end_the_file_in_its_middle_or_on_an_empty_line(body):
    with pytest.raises(reader.Malformed) as raised:
        reader.parse(f"--- a\n+++ b\n@@ -1,2 +1 @@\n{body}")
    assert "cannot end the file" in raised.value.problem


def test_a_hunk_among_repeated_lines_is_not_taken_for_applied():
    (file,) = reader.parse("--- a\n+++ b\n@@ -3,2 +3,3 @@\n x\n x\n+x\n")
    with pytest.raises(Unfit, match="lines repeat at line 3"):
        placing.hunk_sites(file.hunks[0], Document("a\nx\nx\nx\n"))


def test_the_length_of_a_name_counts_the_library_that_docker_hub_puts_before_it():
    assert len(Reference.parse("a" * 247).path) == 255
    with pytest.raises(BadInput):
        Reference.parse("a" * 248)


# A reader that is quadratic in these would not end.
def test_a_checksum_list_of_carriage_returns_is_one_bad_line():
    assert len(checksums.parse(b"\r" * 2_000_000 + b"x").faults) == 1


def test_comments_that_look_like_the_start_of_ptx_hold_no_module():
    assert scan(b"// .version 1.0\n" * 100_000) == []
