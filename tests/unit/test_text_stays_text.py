"""Nothing that is printed acts as a command or an escape, and output that cannot be written is an error."""

import json
import os
import re
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagegate import console
from imagegate.host import process

PIECES = [
    "::error::",
    "::stop-commands::x",
    "::x::",
    "##[error]",
    "##vso[task.complete]",
    "#",
    ":",
    "\x1b[2J",
    "\x1b",
]
PIECES += ["\x9b", "\r", "\n", "\f", " ", "\t", "\xa0", "\x85", "\u2028", "\u202e", "a"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
ACTS = re.compile(r"(?:^|[\r\n\f])\s*::|##(?:vso)?\[|[\x1b\x9b\x85\u2028\u202e]|\r(?!\n)")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(TEXTS)
def test_no_text_acts_on_a_runner_or_a_terminal(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GITHUB_ACTIONS", "true")
        assert not ACTS.search(console.inert(text))


def test_every_way_of_printing_is_inert(capsys, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    text = "::error::a\n  ::add-mask::b\r##[error]c \x1b]0;d\x07 \udc80"
    for show in (console.say, console.note, console.warn):
        show(text)
    console.table([text.split()[0]], [[text]])
    console.folded(text, text)
    shown = "".join(capsys.readouterr())
    assert not ACTS.search(shown)
    assert shown.startswith("\\::error::a\n  \\::add-mask::b\\r## [error]c \\x1b]0;d\\x07 \\udc80\n")


def test_a_diff_is_printed_as_it_is(capsys, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    diff = "@@ -1 +1 @@\n ::std::size_t a;\r\n-\f\n+## Größe\xa0[1]\t👩\u200d💻"
    console.say(diff)
    assert capsys.readouterr().out == diff + "\n"


def test_json_keeps_its_value_and_holds_no_command(capsys):
    value = {"summary": "\\##[error]a ###vso[b] \x9b2J \u2028 ü"}
    console.say_json(json.dumps(value, ensure_ascii=False).encode())
    printed = capsys.readouterr().out
    assert json.loads(printed) == value
    assert not ACTS.search(printed)


@pytest.mark.parametrize(
    ("words", "redirection"),
    [
        ("variants", ">/dev/full"),
        ("variants --json", ">/dev/full"),
        ("variants", ">&-"),
        ("--version", ">/dev/full"),
    ],
)
def test_good_standard_output_that_is_full_or_closed_is_an_error_in_one_line(workspace, words, redirection):
    workspace.write({"imagegate.yaml": "", "images/app/image.yaml": "base: example.com/base:1"})
    line = f'exec "$0" -m imagegate {words} {redirection}'
    done = subprocess.run(
        ["sh", "-c", line, sys.executable], cwd=workspace.root, capture_output=True, text=True, check=False
    )
    assert done.returncode == 5
    # Under --json, the table for people goes to standard error.
    *table, error = done.stderr.splitlines()
    assert len(table) == (2 if "--json" in words else 0)
    assert error.startswith("unavailable: cannot write to standard output (")


def test_a_reader_that_left_is_one_line_and_the_shells_usual_status(workspace):
    workspace.write({"imagegate.yaml": "", "images/app/image.yaml": "base: example.com/base:1"})
    reading, writing = os.pipe()
    os.close(reading)
    argv = [sys.executable, "-m", "imagegate", "variants"]
    done = subprocess.run(argv, cwd=workspace.root, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr.count(b"\n")) == (141, 1)


def test_memory_stays_flat_while_a_program_prints_one_long_line():
    tracemalloc.start()
    try:
        done = process.run(["sh", "-c", "head -c 100000000 /dev/zero; printf end"])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert done.output.endswith("\0end")
    assert peak < 20_000_000


def test_lines_reach_the_caller_whole():
    lines = []
    code = r"import sys; sys.stdout.buffer.write(('1%\r2%\r\n' + 'é' * 99_999 + '\nlast').encode())"
    done = process.run([sys.executable, "-c", code], on_line=lines.append)
    assert lines == done.output.splitlines() == ["1%", "2%", "é" * 99_999, "last"]
