"""What all commands share: exit statuses, `--json`, and starting quickly."""

import subprocess
import sys

import pytest

from tests.support import images
from tests.support.workspace import PROJECT


def test_each_kind_of_failure_has_its_status_and_its_json(workspace, tmp_path):
    def failure(*arguments, status, env=None):
        outcome = workspace.run(*arguments, "--json", status=status, env=env)
        assert outcome.json["ok"] is False
        assert outcome.json["error"] in outcome.stderr
        return outcome.json["error"]

    assert "imagegate init" in failure("verify", status=2)
    workspace.write(images.mini_files("base"))
    assert "Did you mean 'mini'?" in failure("verify", "--variant=mimi", status=2)
    assert "invoke pin --variant=mini" in failure("verify", status=3)
    assert "no engine answers" in failure("pin", status=5, env={"DOCKER_HOST": f"unix://{tmp_path}/none"})
    workspace.run("verify", "--no-such-flag", status=1)


def test_invoke_and_imagegate_list_the_same_commands_and_import_nothing_heavy():
    def listed(module):
        argv = [sys.executable, "-X", "importtime", "-m", module, "--list"]
        done = subprocess.run(argv, cwd=PROJECT, capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert not imported & {"docker", "requests", "jinja2", "rich", "cryptography", "msgspec", "nox"}
        return done.stdout.splitlines()[1:]

    assert listed("invoke") == listed("imagegate")


@pytest.mark.parametrize("command", ["init", "verify"])
def test_help_runs_nothing(workspace, command):
    assert "Example:" in workspace.run(command, "--help").stdout
    assert list(workspace.root.iterdir()) == []


def test_accents_survive_an_ascii_locale(workspace):
    workspace.write({"imagegate.yaml": "{}", "images/v/image.yaml": "{base: b, description: Zoë}"})
    workspace.env.update(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0", PYTHONIOENCODING="")
    assert "Zo\\xeb" in workspace.run("variants").stdout
    assert "Zoë" in workspace.run("variants", "--json").stdout
