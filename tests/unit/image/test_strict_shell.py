"""Rewritten steps, run by the host's own shells as a builder would run them."""

import shutil
import subprocess

import pytest

from imagegate.errors import BadInput
from imagegate.image.build.dockerfile.parser import parse
from imagegate.image.build.dockerfile.strict_shell import refusal, strict

SHELLS = [["/bin/sh", "-c"], ["/bin/bash", "-c"], ["/bin/sh", "-uc"]]
STEPS = [
    "RUN STEP; true",
    "run --network=none true; \\\n  # a comment\n  STEP; true",
    "RUN STEP 2>&1 | cat",
    "RUN true && x=$(STEP | cat) && true",
    "RUN <<EOF\nSTEP\ntrue\nEOF",
    "RUN <<-'EOF'\n\tcat <<IN\n\tIN\n\tSTEP | cat\n\tEOF",
    "RUN <<EOF\n#!/usr/bin/env bash\nSTEP\ntrue\nEOF",
    "RUN <<EOF\n#!/bin/sh\nSTEP | cat\nEOF",
    "RUN bash <<EOF\nSTEP\ntrue\nEOF",
    "RUN /bin/sh -x <<'EOF'\nSTEP | cat\nEOF",
    "RUN STEP <<EOF | cat\ntext\nEOF",
    "RUN bash --norc -c 'STEP; true'",
    'RUN sh -c "STEP | cat"',
    'RUN ["/bin/sh", "-c", "STEP; true"]',
    'RUN ["sh", "-uc", "$1 | cat", "name", "STEP"]',
]


def run(step, shell, folder, env=None):
    last = strict(parse(f"FROM base\n{step}\n")).instructions[-1]
    argv = last.argv or [*shell, last.arguments + last.heredoc_text]
    if last.arguments.startswith("<<"):
        script = last.heredocs[0].content
        (folder / "script").write_text(script)
        argv = [*script.split("\n")[0][2:].split(), "script"] if script.startswith("#!") else [*shell, script]
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("shell", SHELLS, ids=" ".join)
@pytest.mark.parametrize("step", STEPS)
def test_a_step_fails_with_any_of_its_commands(step, shell, tmp_path):
    assert run(step.replace("STEP", "false"), shell, tmp_path).returncode == 1
    assert run(step.replace("STEP", "true"), shell, tmp_path).returncode == 0


@pytest.mark.parametrize("shell", SHELLS[:2], ids=" ".join)
def test_a_step_prints_what_it_did_before(shell, tmp_path):
    command = r"""echo "a\nb" 'it'"'"'s' {c,d} $0 "$(echo `echo e`)" | cat; echo -n f; false || true # g"""
    before = subprocess.run([*shell, command], capture_output=True, text=True, check=True)
    assert run(f"RUN {command}", shell, tmp_path).stdout == before.stdout


def test_errexit_holds_without_bash(tmp_path):
    (tmp_path / "cat").symlink_to(shutil.which("cat"))
    done = run("RUN echo a | cat; false; echo b", SHELLS[0], tmp_path, {"PATH": str(tmp_path)})
    assert (done.returncode, done.stdout) == (1, "a\n")


@pytest.mark.parametrize(
    "text",
    [
        "FROM a\nRUN make && make install || true\n",
        "FROM a\nENTRYPOINT a; b\nCMD a | b\nHEALTHCHECK CMD a | b\nONBUILD RUN a; b\n",
        'FROM a\nRUN ["python3", "-c", "a; b"]\n',
        "FROM a\nRUN <<EOF\n#!/usr/bin/python3\na\nb\nEOF\nCOPY <<EOF /f\nRUN a; b\nEOF\n",
        'FROM a AS one\nSHELL ["python3", "-c"]\nRUN a; b\nFROM One\nRUN a; b\n',
    ],
)
def test_what_is_no_shell_step_of_several_commands_stays_as_it_is(text):
    assert strict(parse(text)).text == text


def test_each_stage_is_strict_under_its_own_shell():
    text = (
        'FROM a\nSHELL ["python3", "-c"]\nFROM b\nRUN a; b\n'
        'SHELL ["conda", "run", "-n", "serve", "/bin/bash", "-c"]\nRUN a; b\n'
    )
    assert strict(parse(text)).text == text.replace("RUN ", "RUN set -o errexit; ")


def test_a_heredoc_that_podman_names_by_its_marker_is_shown():
    built = strict(parse("FROM a\nRUN <<EOF\n./patch.sh\nmake\nEOF\nRUN false\n"))

    def refusal_of(step):
        line = f'Error: building at STEP "RUN {step.arguments}": while running runtime: exit status 1'
        return refusal(BadInput("building v failed", details=[line]), built, "image.yaml")

    assert "./patch.sh\n  make" in str(refusal_of(built.instructions[1]))
    assert refusal_of(built.instructions[2]) is None
