"""The login steps of the CI templates, run by bash. No cloud is in reach, so `docker` only notes its calls."""

import os
import subprocess

import pytest
import yaml

from tests.support.workspace import PROJECT

TEMPLATES = PROJECT / "src/imagegate/workflows/init/starter/optional"
ECR, GOOGLE, ACR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com", "us-docker.pkg.dev", "team.azurecr.io"
DOCKER = """#!/bin/bash
if [ "$1" = login ]; then echo "$5 $3 $(cat)" >> logins; exit; fi
sh -n -c "${@: -1}" && echo "from-$(basename "${@: -3:1}" | cut -d: -f1)"
"""


def template(name):
    return yaml.safe_load((TEMPLATES / f"{name}.in").read_text())


def run(folder, script, **env):
    """The words of the login that the script makes, and the step's outputs."""
    for name, text in {"docker": DOCKER, "logins": "", "outputs": ""}.items():
        (folder / name).write_text(text)
    (folder / "docker").chmod(0o755)
    env |= {"PATH": f"{folder}:{os.environ['PATH']}", "GITHUB_OUTPUT": "outputs", "GITHUB_ENV": "env"}
    subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], cwd=folder, env=env, check=True)
    return (folder / "logins").read_text().split(), (folder / "outputs").read_text().split()


@pytest.mark.parametrize(
    ("host", "more", "login", "outputs"),
    [
        ("ghcr.io", {}, ["ada", "job-token"], []),
        ("ghcr.io", {"REGISTRY_USER": "bot", "REGISTRY_PASSWORD": "stored"}, ["bot", "stored"], []),
        (ECR, {}, None, ["cloud=aws", "region=eu-west-1"]),
        (GOOGLE, {}, None, ["cloud=google"]),
        (ACR, {}, None, ["cloud=azure"]),
        (ACR, {"ACTIONS_ID_TOKEN_REQUEST_URL": ""}, None, []),
        ("ghcr.io.example.com", {}, None, []),
    ],
)
def test_github_chooses_the_login_by_the_host(tmp_path, host, more, login, outputs):
    steps = template(".github/actions/imagegate/action.yml")["runs"]["steps"]
    env = {"GITHUB_ACTOR": "ada", "JOB_TOKEN": "job-token", "ACTIONS_ID_TOKEN_REQUEST_URL": "set", **more}
    assert run(tmp_path, steps[1]["run"], REGISTRY_HOST=host, **env) == (
        [host, *login] if login else [],
        outputs,
    )
    if outputs:
        assert f"steps.login.outputs.cloud == '{outputs[0][6:]}'" in [step.get("if") for step in steps]


@pytest.mark.parametrize(
    ("host", "more", "login"),
    [
        ("gitlab.example.com:5050", {}, ["gitlab-ci-token", "job-token"]),
        ("quay.example.com", {"REGISTRY_USER": "bot", "REGISTRY_PASSWORD": "stored"}, ["bot", "stored"]),
        # The job's own token goes to no other registry.
        ("quay.example.com", {}, None),
        (ECR, {}, ["AWS", "from-aws-cli"]),
        (GOOGLE, {}, ["oauth2accesstoken", "from-google-cloud-cli"]),
        (ACR, {}, ["00000000-0000-0000-0000-000000000000", "from-azure-cli"]),
        (ECR, {"ID_TOKEN": ""}, None),
    ],
)
def test_gitlab_chooses_the_login_by_the_host(tmp_path, host, more, login):
    own = {"CI_REGISTRY": "gitlab.example.com:5050", "CI_REGISTRY_USER": "gitlab-ci-token"}
    env = {**own, "CI_REGISTRY_PASSWORD": "job-token", "ID_TOKEN": "set", **more}
    script = "\n".join(template(".gitlab-ci.yml")[".log-in"])
    assert run(tmp_path, script, REGISTRY_HOST=host, **env)[0] == ([host, *login] if login else [])


def test_no_manual_gitlab_job_can_be_passed_over():
    jobs = (job for job in template(".gitlab-ci.yml").values() if isinstance(job, dict))
    assert [job.get("allow_failure") for job in jobs if job.get("when") == "manual"] == [False]
