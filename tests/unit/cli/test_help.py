"""What a user meets before any command does work: the list, each command's help, and completion."""

import inspect
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from invoke.parser import Parser

from imagegate.cli.program import main
from imagegate.tasks import namespace
from tests.support.workspace import PROJECT

COMMANDS = sorted(namespace.tasks)


@pytest.fixture(autouse=True)
def _restore_help():
    """Invoke uses up a task's help texts as it builds a parser."""
    kept = {name: dict(task.help) for name, task in namespace.tasks.items()}
    yield
    for name, task in namespace.tasks.items():
        task.help = kept[name]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_an_example_and_does_nothing_else(name, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stopped:
        main(["imagegate", name, "--help"])
    assert not stopped.value.code
    assert "Example: " in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_is_a_command_line_that_parses(name):
    example = inspect.cleandoc(namespace.tasks[name].__doc__).rpartition("Example: ")[2]
    words = shlex.split(example.removeprefix('eval "$(').removesuffix(')"'))
    start = next(index for index, word in enumerate(words) if word in ("invoke", "imagegate")) + 1
    end = next((index for index, word in enumerate(words) if word in ("|", ">", "&&")), None)
    (parsed,) = Parser(namespace.to_contexts()).parse_argv(words[start:end])
    assert parsed.name == name


def test_listing_the_commands_imports_nothing_but_invoke_and_the_task_modules():
    """What keeps `invoke --list` near the time of `import invoke`."""
    code = (
        "import sys, invoke; before = set(sys.modules); import imagegate.cli.program;"
        "print(*(m for m in set(sys.modules) - before if m.split('.')[0] not in sys.stdlib_module_names"
        " and type(sys.modules[m]) is type(sys)))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "imagegate.cli.commands.init" in loaded
    packages = {name for name in loaded if (PROJECT / "src" / name.replace(".", "/")).is_dir()}
    others = {name for name in loaded if not name.startswith("imagegate.cli")} - packages
    assert others == {"imagegate.console", "imagegate.errors"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("imagegate build-", "build-image build-kernels"),
        ("invoke roll", "rollback"),
        ("imagegate init --ba", "--base"),
    ],
)
def test_bash_completes_commands_and_flags(typed, offered):
    program, last = typed.split()[0], typed.split()[-1]
    script = f"""
        eval "$(imagegate completion --shell=bash)"
        COMP_WORDS=({typed})
        $(complete -p {program} | grep -o '_complete_[a-z]*') {program} {last}
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(
        ["bash", "-c", script], cwd=PROJECT, env={**os.environ, "PATH": path}, text=True
    )
    assert sorted(printed.split()) == offered.split()


def test_completion_follows_the_login_shell_and_names_those_that_it_knows(workspace):
    assert "compctl" in workspace.run("completion", env={"SHELL": "/bin/zsh"}).stdout
    assert "bash, fish, zsh" in workspace.run("completion", "--shell=powershell", status=2).stderr
