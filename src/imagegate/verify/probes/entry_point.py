"""From an image's ENTRYPOINT and CMD to the Python that they start. Nothing is run."""

import contextlib
import getopt
import os
import re
import shlex
import shutil
import sys
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

_MOST_STEPS = 16
_LONGEST_SCRIPT = 1 << 16
_PYTHON = re.compile(r"(python|pypy)[\d.]*[a-z]?")
_INITS = ("tini", "tini-static", "dumb-init", "catatonit", "docker-init")
_SHELLS = ("sh", "bash", "dash", "ash")
# What pip writes where the interpreter's path is too long for a shebang, or holds a space.
_TRAMPOLINE = re.compile(r"""#!/bin/sh\n'''exec' ([^$\n]+) "\$0" "\$@"\n""")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
# These run the script that they are given as Python itself would.
_LAUNCHERS = re.compile(r"torchrun|torch\.distributed\.\w+|accelerate(\.[\w.]+)?|deepspeed|cProfile|debugpy")


@dataclass(frozen=True)
class Command:
    """A Python command line, with the environment and folder that it starts in."""

    env: dict[str, str]
    folder: str
    # A shell can do more than its text shows, so what was found through one is only a lead.
    through_shell: bool = False
    python: str = ""
    flags: tuple[str, ...] = ()
    # What Python puts ahead of its search path.
    first: tuple[str, ...] = ()
    module: str | None = None
    script: str | None = None


def follow(argv: Sequence[str], env: Mapping[str, str]) -> Command | None:
    """Returns the Python command that `argv` comes to through `env`, shebangs and init programs, if it does."""
    command, words = Command(dict(env), os.getcwd()), list(argv)
    try:
        for _ in range(_MOST_STEPS):
            if not words or not (program := _which(words[0], command)):
                return None
            name = os.path.basename(program)
            if interpreter := _shebang(program):
                words = [*interpreter, program, *words[1:]]
            elif _is_python(program):
                return _python(replace(command, python=program), words[1:])
            elif name == "env":
                command, words = _env(command, words[1:])
            elif name in _INITS:
                words = getopt.getopt(words[1:], "cgsvwp:e:r:", ["single-child", "verbose", "rewrite="])[1]
            elif name in _SHELLS and len(words) > 2 and re.fullmatch(r"-[elux]*c", words[1]):
                command, words, _ = _shell(command, words[2], words[4:])
            elif name in _SHELLS and (script := getopt.getopt(words[1:], "elux")[1]):
                command, words = _shell_script(command, script[0], script[1:])
            else:
                return None
    except (getopt.GetoptError, OSError, ValueError):
        # An option that is not known here, a program that cannot be read, or a quote that is not closed.
        return None
    return None


def why_dead(word: str, env: Mapping[str, str]) -> str | None:
    """Returns why the image's program of this name cannot be started. One that the image lacks may be mounted."""
    if not (program := _which(word, Command(dict(env), os.getcwd()))):
        is_there = "/" in word and os.path.isfile(word)
        return f"user {os.getuid()} may not execute {word}" if is_there else None
    with contextlib.suppress(OSError), open(program, "rb") as file:
        if re.match(rb"#!.*\r\n", file.readline(1024)):
            return f"{program} has CRLF line ends"
        if (interpreter := _shebang(program)) and not os.path.exists(interpreter[0]):
            return f"{program} is to be run by {interpreter[0]}, which the image lacks"
    return None


def _which(word: str, command: Command) -> str | None:
    folders = [""] if "/" in word else command.env.get("PATH", os.defpath).split(":")
    return next(filter(None, (shutil.which(os.path.join(command.folder, at, word)) for at in folders)), None)


def _shebang(program: str) -> list[str]:
    with open(program, "rb") as file:
        start = os.fsdecode(file.read(1024))
    if trampoline := _TRAMPOLINE.match(start):
        return shlex.split(trampoline[1])
    # The kernel hands all that follows the interpreter over as one argument.
    return start[2:].partition("\n")[0].strip().split(None, 1) if start.startswith("#!") else []


def _is_python(program: str) -> bool:
    names = (os.path.basename(path) for path in (program, os.path.realpath(program)))
    return any(map(_PYTHON.fullmatch, names)) or os.path.samefile(program, sys.executable)


def _env(command: Command, words: list[str]) -> tuple[Command, list[str]]:
    long = ["ignore-environment", "unset=", "chdir=", "split-string="]
    options, words = getopt.getopt(words, "iu:C:S:", long)
    env, folder = dict(command.env), command.folder
    if words[:1] == ["-"]:
        env, words = {}, words[1:]
    for option, value in options:
        if option in ("-i", "--ignore-environment"):
            env = {}
        elif option in ("-u", "--unset"):
            env.pop(value, None)
        elif option in ("-C", "--chdir"):
            folder = os.path.join(folder, value)
        else:
            split = [_expanded(word, command) for word in shlex.split(value)]
            return _env(replace(command, env=env, folder=folder), [*split, *words])
    return _assigned(replace(command, env=env, folder=folder), words)


def _assigned(command: Command, words: list[str]) -> tuple[Command, list[str]]:
    env = dict(command.env)
    while words and _ASSIGNMENT.match(words[0]):
        name, _, env[name] = words[0].partition("=")
        words = words[1:]
    return replace(command, env=env), words


def _shell_script(command: Command, path: str, arguments: list[str]) -> tuple[Command, list[str]]:
    """A script's first command may only prepare for the server, unless the script ends with it."""
    with open(os.path.join(command.folder, path), "rb") as file:
        command, words, is_final = _shell(command, os.fsdecode(file.read(_LONGEST_SCRIPT)), arguments)
    return command, words if is_final else []


def _shell(command: Command, text: str, arguments: list[str]) -> tuple[Command, list[str], bool]:
    """The first command that is not `cd`, `export`, `set` or `echo`, and whether the shell ends with it."""
    command = replace(command, through_shell=True)
    parts = re.split(r"&&|;|\n", re.sub(r"(?m)\\\n|^\s*#.*", "", text).strip())
    for number, part in enumerate(parts, 1):
        written = shlex.split(part)
        words = [w for word in written for w in (arguments if word == "$@" else [_expanded(word, command)])]
        # Only the shell can work such a value out.
        if any(_ASSIGNMENT.match(word) and re.search("[$`]", word) for word in words):
            break
        if words[:1] == ["cd"]:
            command = replace(command, folder=os.path.join(command.folder, words[-1]))
        elif words[:1] == ["export"]:
            command, _ = _assigned(command, words[1:])
        elif words and words[0] not in ("set", "echo"):
            command, words = _assigned(command, words)
            if words[:1] == ["exec"]:
                return command, words[1:], True
            if words:
                return command, words, number == len(parts)
    return command, [], False


def _expanded(word: str, command: Command) -> str:
    return _VARIABLE.sub(lambda use: command.env.get(use[1] or use[2], ""), word)


def _python(command: Command, words: list[str]) -> Command | None:
    flags: list[str] = []
    module, runs_text = None, False
    while words and words[0].startswith("-") and words[0] != "-" and module is None and not runs_text:
        word, *words = words
        if word == "--":
            break
        if word == "--check-hash-based-pycs":
            words = words[1:]
            continue
        if not (parts := re.fullmatch(r"-([bBdEiIOPqRsSuvx]*)(?:([cmWX])(.*))?", word, re.DOTALL)):
            return None
        flags += [f"-{letter}" for letter in parts[1] if letter in "EIPsS"]
        value = parts[3]
        if parts[2] and not value:
            value, *words = words
        if parts[2] == "X" and value.startswith("pycache_prefix"):
            flags.append(f"-X{value}")
        module, runs_text = value if parts[2] == "m" else None, parts[2] == "c"
    script, first = None, [command.folder]
    if module is None and not runs_text and words and words[0] != "-":
        script, *words = words
        script = os.path.realpath(os.path.join(command.folder, script))
        if not os.path.exists(script):
            return None
        first = [os.path.dirname(script)]
    if _LAUNCHERS.fullmatch(module or os.path.basename(script or "")):
        launched = (os.path.join(command.folder, word) for word in words if word.endswith(".py"))
        first = [os.path.dirname(os.path.realpath(path)) for path in launched][:1] or first
    if "-I" in flags or "-P" in flags or _is_safe_by_variable(command, flags):
        first = []
    if script and (os.path.isdir(script) or zipfile.is_zipfile(script)):
        first = [script]
    return replace(command, flags=tuple(flags), first=tuple(first), module=module, script=script)


def _is_safe_by_variable(command: Command, flags: Sequence[str]) -> bool:
    """Python 3.10 does not know PYTHONSAFEPATH."""
    is_old = os.path.realpath(command.python).endswith("3.10")
    return bool(command.env.get("PYTHONSAFEPATH")) and "-E" not in flags and not is_old
