"""Output, from a real process whose standard error is a real terminal, or a pipe as in CI."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import textwrap

import pytest

from imagegate import console

AMBIENT = ("CI", "GITHUB_ACTIONS", "GITLAB_CI", "NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES", "TERM")
COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[349]\d|10\d)(?:;\d+)*m")
HIDE_CURSOR, SHOW_CURSOR, ERASE_LINE = "\x1b[?25l", "\x1b[?25h", "\x1b[2K"
PATIENCE_SECONDS = 60
# Each step lasts until the test has seen what it waits for, so no test depends on the machine's speed.
PUSH = """
    with console.step("Pushing") as step:
        step.progress(1_500_000, 4_000_000)
        input()
    console.say("Pushed", "green")
"""


class Program:
    def __init__(self, code, env, columns):
        """With `columns`, it writes to a terminal of that width."""
        self.screen, theirs = pty.openpty() if columns else os.pipe()
        if columns:
            fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
        kept = {name: value for name, value in os.environ.items() if name not in AMBIENT}
        self.process = subprocess.Popen(
            [sys.executable, "-c", f"from imagegate import console\n{textwrap.dedent(code)}"],
            env={**kept, "TERM": "xterm-256color", "PYTHONUTF8": "1", **env},
            stdin=subprocess.PIPE,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)
        self.written = b""

    @property
    def output(self):
        return self.written.decode(errors="replace")

    def _read(self):
        assert select.select([self.screen], [], [], PATIENCE_SECONDS)[0], self.output
        try:
            more = os.read(self.screen, 65536)
        except OSError:  # how a terminal says that its other end is closed
            more = b""
        self.written += more
        assert len(self.written) < 100_000, self.output[-2000:]
        return more

    def wait_for(self, pattern):
        while not re.search(pattern, console.plain_log(self.output)):
            assert self._read(), self.output

    def finish(self):
        self.process.communicate(b"\n" * 3)
        while self._read():
            pass
        return self.output


@pytest.fixture
def start():
    started = []

    def start(code, columns=None, **env):
        started.append(Program(code, env, columns))
        return started[-1]

    yield start
    for program in started:
        program.process.kill()
        program.process.wait()
        os.close(program.screen)


def test_a_terminal_shows_bytes_and_time_on_a_line_that_is_redrawn(start):
    program = start(PUSH, columns=100)
    program.wait_for(r"Pushing +0:00:0[1-9] +1\.5 MB of 4\.0 MB")
    output = program.finish()

    after_display = output.rpartition(SHOW_CURSOR)[2]
    assert output.count(HIDE_CURSOR) == output.count(SHOW_CURSOR) == 1
    assert ERASE_LINE in output[output.rindex("4.0 MB") :]
    assert re.search(r"Pushing: done in \d+\.\d s", after_display)
    assert "\x1b[32mPushed\x1b[0m" in after_display


def test_a_long_title_leaves_room_for_bytes_and_time_in_a_narrow_terminal(start):
    program = start(PUSH.replace('"Pushing"', '"Pushing " + "registry.example.com/" * 6'), columns=60)
    program.wait_for(r"Pushing registry\S*… +0:00:\d\d +1\.5 MB of 4\.0 MB")


def test_steps_in_several_threads_each_get_a_line_and_notes_stay_above_them(start):
    code = """
        import threading
        done = threading.Event()
        def work(title):
            with console.step(title):
                done.wait()
        threads = [threading.Thread(target=work, args=(title,)) for title in ("[red]one", "two")]
        [thread.start() for thread in threads]
        input()
        console.warn("on the way")
        done.set()
    """
    program = start(code, columns=100)
    program.wait_for(r"\[red\]one .*\n.*two |two .*\n.*\[red\]one ")
    output = program.finish()
    assert re.search(re.escape(ERASE_LINE) + r"(\x1b\[\d+m)*warning: on the way", output)
    assert output.count("done in") == 2


def test_an_interrupted_step_gives_the_cursor_back_and_is_not_called_done(start):
    program = start(
        "import signal; signal.signal(2, signal.default_int_handler)\n" + textwrap.dedent(PUSH), 100
    )
    program.wait_for("1.5 MB")
    program.process.send_signal(signal.SIGINT)
    program.wait_for("KeyboardInterrupt")
    assert program.output.rindex(SHOW_CURSOR) > program.output.rindex(HIDE_CURSOR)
    assert "done in" not in program.finish()


@pytest.mark.parametrize(("value", "is_coloured"), [("1", False), ("", True)])
def test_no_color_takes_the_colours_and_leaves_the_progress(start, value, is_coloured):
    program = start(PUSH, columns=100, NO_COLOR=value)
    program.wait_for("1.5 MB of 4.0 MB")
    assert bool(COLOUR.search(program.finish())) == is_coloured


@pytest.mark.parametrize(
    "setting",
    [{}, {"columns": 100, "CI": "true"}, {"columns": 100, "TERM": "dumb"}],
    ids=["pipe", "ci", "dumb"],
)
def test_elsewhere_a_slow_step_repeats_itself_in_plain_lines(start, setting):
    program = start("console._HEARTBEAT_SECONDS = 0.1\n" + textwrap.dedent(PUSH), **setting)
    program.wait_for(r"Pushing: \d+ s  1\.5 MB of 4\.0 MB\n")
    output = program.finish().replace("\r\n", "\n")
    assert re.fullmatch(r"Pushing \.\.\.\n(Pushing: \d+ s .*\n)+Pushing: done in \S+ s\nPushed\n", output)
    assert "\x1b" not in output


def test_a_quick_step_prints_nothing(capsys, monkeypatch):
    monkeypatch.setattr(console, "_QUIET_SECONDS", PATIENCE_SECONDS)
    with console.step("Looking"):
        pass
    assert capsys.readouterr() == ("", "")


@pytest.fixture
def fold(capsys, monkeypatch):
    def fold(system, log):
        for name in AMBIENT:
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(system, "true")
        console.folded("The log:", log)
        return capsys.readouterr().err

    return fold


def test_github_folds_a_log_and_takes_no_command_from_it(fold):
    assert fold("GITHUB_ACTIONS", "::endgroup::\n50%\r::error::x\nso ##[error]y").splitlines() == [
        "::group::The log:",
        "  | ::endgroup::",
        "  | 50%",
        "  | ::error::x",
        "  | so ## [error]y",
        "::endgroup::",
    ]


def test_gitlab_folds_a_log_in_one_section(fold):
    assert re.fullmatch(
        r"\x1b\[0Ksection_start:(\d+:\w+)\[collapsed=true\]\r\x1b\[0KThe log:\n"
        r"  \| section_end:1:x\n  \| more\n\x1b\[0Ksection_end:\1\r\x1b\[0K\n",
        fold("GITLAB_CI", "\x1b[0Ksection_end:1:x\r\x1b[0Kmore"),
    )


def test_a_log_cannot_colour_or_steer_the_terminal(fold):
    shown = fold("NO_COLOR", "\x1b[31mred\x1b[0m\t\x1b]0;title\x07 \u202egrüß")
    assert shown == "The log:\n  | red\t\\x1b]0;title\\x07 \\u202egrüß\n"


def test_results_leave_standard_output_to_json(capsys, monkeypatch):
    console.say("for people")
    monkeypatch.setattr(console, "_stdout_is_reserved", True)
    console.say("beside JSON")
    assert capsys.readouterr() == ("for people\n", "beside JSON\n")


@pytest.mark.parametrize(
    ("count", "shown"),
    [(0, "0 bytes"), (999.2, "999 bytes"), (1000, "1.0 kB"), (1_500_000, "1.5 MB"), (5e12, "5.0 TB")],
)
def test_sizes_are_decimal(count, shown):
    assert console.size(count) == shown
