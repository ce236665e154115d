"""`modules_from`, on the forms in which people save a SHA256SUMS."""

import pytest

from imagegate.config.reading import checksums
from imagegate.verify.probes import listed

HASH = "ab" * 32
NAMES = [
    "a.so",
    "./sub/b.cpython-311-x86_64-linux-gnu.so",
    "libc.so.1",
    "libd.so",
    "ops.so",
    "._a.so",
    "a.so.txt",
]
FORMS = {
    "plain": lambda name: f"{HASH}  {name}\n",
    "binary, CRLF, trailing spaces": lambda name: f"{HASH} *{name}  \r\n",
    "tagged": lambda name: f"SHA256 ({name}) = {HASH}\n",
    "zero": lambda name: f"{HASH}  {name}\0",
}


@pytest.fixture
def ask(tmp_path, monkeypatch):
    (tmp_path / "listed_kit").mkdir()
    monkeypatch.syspath_prepend(tmp_path)

    def run(data):
        if data is not None:
            (tmp_path / "listed_kit/SHA256SUMS").write_bytes(data)
        return listed.run(
            {"modules_from": "listed_kit/SHA256SUMS", "libraries": [{"path": "listed_kit/ops.so"}]}
        )

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_modules_and_libraries(ask, form, encoding):
    data = "".join(map(FORMS[form], NAMES)).encode(encoding)
    assert checksums.parse(data).faults == ()
    assert ask(data) == {
        "modules": ["listed_kit.a", "listed_kit.sub.b"],
        "libraries": ["listed_kit/libc.so.1", "listed_kit/libd.so"],
        "problems": [],
    }


@pytest.mark.parametrize(
    ("data", "words"), [(None, "cannot be read"), (f"# {HASH}  a.so\n".encode(), "lists no")]
)
def test_a_list_that_is_absent_or_names_nothing_fails(ask, data, words):
    (problem,) = ask(data)["problems"]
    assert words in problem
