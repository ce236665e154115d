"""From a clean environment to a promoted image: by the tutorial from a git URL, and by CI from a wheel."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import tools, tutorial
from tests.support.workspace import PROJECT, Workspace

GIT = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]


def commit_all(folder):
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=work"]):
        subprocess.run([*GIT, *arguments], cwd=folder, check=True)


def bash(script, cwd, env):
    """With nothing of this environment's imagegate in reach."""
    ours = str(Path(sys.executable).parent)
    path = [folder for folder in os.environ["PATH"].split(os.pathsep) if folder != ours]
    clean = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "PYTHONPATH")}
    clean |= {"PATH": os.pathsep.join([*env.get("ADDED_PATH", "").split(), *path, sys.base_prefix + "/bin"])}
    # Compiling every dependency ahead would take longer than the rest of the installation.
    clean |= {"PIP_COMPILE": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=cwd,
        env=clean | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


def channels(releases):
    return {entry["channel"]: entry["tag"] for entry in releases.run("status", "--json").json["channels"]}


@pytest.fixture
def clone(workspace):
    """The package's source as the working tree has it, in a git repository of its own."""
    folder = workspace.root / "imagegate"
    folder.mkdir()
    Workspace(folder).copy_from(PROJECT, ["src", "pyproject.toml", "README.md", ".gitignore"])
    commit_all(folder)
    return folder


@pytest.mark.usefixtures("debian_base")
def test_the_tutorial_runs_as_written_from_a_git_url(workspace, clone):
    tutorial.follow(lambda script: bash(script, workspace.root, workspace.env))

    releases = Workspace(workspace.root / "releases", workspace.env)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=clone, text=True).strip()
    assert f"git+{clone.as_uri()}@{commit}" in (releases.root / "requirements-imagegate.txt").read_text()
    assert channels(releases) == {"dev": "v2", "stable": "v1"}
    assert "has no v3" in releases.run("promote", "--tag=v3", "--to=dev", status=2).stderr


class GitHub:
    """Runs the `run` steps of the shipped workflow. Each job is a machine that shares only the registry."""

    def __init__(self, root, temporary, env, values):
        self.root, self.temporary, self.env, self.values = root, temporary, env, values
        self.jobs = yaml.safe_load((root / ".github/workflows/release.yml").read_text())["jobs"]

    def filled(self, mapping, **more):
        known = {**self.values, **more}
        return {name: known[text.removeprefix("${{ ").removesuffix(" }}")] for name, text in mapping.items()}

    def run(self, name):
        job = self.jobs[name]
        files = {
            f"GITHUB_{kind}": self.temporary / f"{name}.{kind}"
            for kind in ("OUTPUT", "PATH", "ENV", "STEP_SUMMARY")
        }
        for file in files.values():
            file.write_text("")
        env = {**self.env, **{variable: str(file) for variable, file in files.items()}}
        env |= {"RUNNER_TEMP": str(self.temporary), "IMAGEGATE_HOME": str(self.temporary / f"{name}-home")}
        env |= {"GITHUB_RUN_NUMBER": "7", "GITHUB_RUN_ATTEMPT": "1", **self.filled(job.get("env", {}))}
        for script, own in self.steps(job):
            env |= dict(line.split("=", 1) for line in files["GITHUB_ENV"].read_text().splitlines())
            bash(script, self.root, {**env, **own, "ADDED_PATH": f"{self.temporary}/imagegate/bin"})
        for key, _, value in (
            line.partition("=") for line in files["GITHUB_OUTPUT"].read_text().splitlines()
        ):
            self.values[f"needs.{name}.outputs.{key}"] = value
        return files

    def steps(self, job):
        for step in job["steps"]:
            if "run" in step:
                yield step["run"], self.filled(step.get("env", {}))
            elif step["uses"].startswith("./"):
                action = yaml.safe_load((self.root / step["uses"] / "action.yml").read_text())
                install, log_in, *_clouds = action["runs"]["steps"]
                inputs = {
                    f"inputs.{name}": value for name, value in self.filled(step.get("with", {})).items()
                }
                # One installation serves all jobs here.
                yield (
                    (log_in["run"], self.filled(log_in["env"], **inputs)) if inputs else (install["run"], {})
                )


@pytest.mark.usefixtures("debian_base")
def test_a_wheel_makes_a_repository_that_both_ci_systems_release(workspace, clone, registry, tmp_path):
    runner, root, key = tmp_path / "runner", workspace.root / "releases", tmp_path / "ci.key"
    programs = {**workspace.env, "ADDED_PATH": f"{runner}/imagegate/bin"}
    install = f"""
        python3 -m venv {runner}/imagegate
        {runner}/imagegate/bin/pip wheel --quiet --no-deps --wheel-dir=dist ./imagegate
        {runner}/imagegate/bin/pip install --quiet dist/*.whl
        rm -rf imagegate
        imagegate init releases
        rm -rf dist
        cd releases
        echo 'registry: {registry.repository}' >> imagegate.yaml
        invoke keygen --name=ci --out={key}
    """
    assert "warning" not in bash(install, workspace.root, programs)
    commit_all(root)
    releases = Workspace(root, {**workspace.env, "IMAGEGATE_KEY": str(key)})

    values = {
        "github.event.pull_request.base.sha || github.event.before": "0" * 40,
        "matrix.variant": "app",
        "vars.REGISTRY_HOST": registry.host,
        "github.token": "unused",
        "secrets.REGISTRY_USER": "ci",
        "secrets.REGISTRY_PASSWORD": "any",
        "secrets.IMAGEGATE_KEY": key.read_text(),
    }
    github = GitHub(root, runner, workspace.env, values)
    assert github.run("plan")["GITHUB_PATH"].read_text() == f"{runner}/imagegate/bin\n"
    assert json.loads(values["needs.plan.outputs.matrix"]) == {"include": [{"variant": "app", "gpu": False}]}
    assert values["needs.plan.outputs.any"] == "true"
    github.run("build")
    early = releases.run("promote", "--tag=ci-7.1", "--to=dev", "--json", status=4)
    assert early.reasons == {("no-evidence", "files")}
    assert "greeting" in github.run("verify")["GITHUB_STEP_SUMMARY"].read_text()
    github.run("promote")
    assert channels(releases) == {"dev": "ci-7.1", "stable": "ci-7.1"}

    releases.edit("overlays/hello/hello.py", "Hello", "Good day")
    releases.run("pin")
    commit_all(root)
    gitlab = yaml.safe_load((root / ".gitlab-ci.yml").read_text())
    (root / ".venv").symlink_to(runner / "imagegate")
    env = {**programs, "IMAGEGATE_KEY": str(key), "CI_JOB_ID": "8", "CI_PROJECT_DIR": str(root)}
    for name in ("build", "verify", "promote"):
        job = gitlab[name]
        script = "\n".join([*job["script"], *job.get("after_script", ())])
        bash(script, root, {**env, "IMAGEGATE_HOME": str(runner / f"gitlab-{name}")})
        if dotenv := job.get("artifacts", {}).get("reports", {}).get("dotenv"):
            env |= dict([(root / dotenv).read_text().strip().split("=")])
    assert list(root.glob(gitlab["verify"]["artifacts"]["reports"]["junit"]))
    assert channels(releases) == {"dev": "ci-8", "stable": "ci-8"}


def test_the_workflows_pass_their_linters(workspace):
    workspace.run("init", ".")
    commit_all(workspace.root)
    schema = [sys.executable, "-m", "check_jsonschema", "--builtin-schema"]
    linters = {
        ".github/workflows/release.yml": [tools.program("actionlint")],
        ".github/actions/imagegate/action.yml": [*schema, "vendor.github-actions"],
        ".gitlab-ci.yml": [*schema, "vendor.gitlab-ci"],
    }
    for name, linter in linters.items():
        done = subprocess.run(
            [*linter, name], cwd=workspace.root, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
    workspace.edit(".github/workflows/release.yml", "needs.plan.outputs.tag", "needs.plan.outputs.tags")
    assert subprocess.call([tools.program("actionlint")], cwd=workspace.root, stdout=subprocess.DEVNULL) == 1
