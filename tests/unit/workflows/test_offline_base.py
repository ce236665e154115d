import shutil

from imagegate.workflows.offline.base import _linked_libraries


def test_the_first_programs_libraries_survive_a_listing_as_long_as_torchs():
    first, many = shutil.which("git"), [shutil.which("true")] * 520
    assert set(_linked_libraries([first, *many])) > set(_linked_libraries(many[:1]))
