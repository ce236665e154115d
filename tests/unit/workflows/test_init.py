import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.image.base.recipes import load_recipe
from imagegate.image.build.context import File, repository_files
from imagegate.image.variant import Variant
from imagegate.workflows.init import installation, scaffold
from imagegate.workflows.init.dockerfiles import read_needs
from tests.support.workspace import PROJECT

URL = "git+https://git.example.com/imagegate@v1"


def init(workspace, *arguments, status=0):
    """With an address at which no engine is: none of these may need one."""
    env = {"DOCKER_HOST": f"unix://{workspace.root}/no-engine"}
    return workspace.run("init", *arguments, "--install-from", URL, "--json", status=status, env=env)


@pytest.mark.parametrize(
    ("command", "port"),
    [
        ("python3 -m vllm.entrypoints.openai.api_server", 8000),
        ("vllm serve --port 9000", 9000),
        ("/app/llama-server", 8080),
        ("python3 -m sglang.launch_server --port=81", 81),
        ("python3 -m http.server", None),
    ],
)
def test_a_known_server_is_offered_a_serving_stage_that_works_once_it_is_switched_on(
    workspace, command, port
):
    init(workspace, ".", "--base=registry.example.com/llm:1")
    path = workspace.root / "images/app/image.yaml"
    path.write_bytes(offered := scaffold.with_serving_offer(path.read_bytes(), command.split()))
    assert scaffold.with_serving_offer(offered, command.split()) == offered
    assert init(workspace, ".", "--base=registry.example.com/llm:1").json["files"] == []
    path.write_text(re.sub(r"(?m)^  # (?=[- ] )", "  ", offered.decode()))
    stages = Repository(workspace.root).variant("app").stages
    assert [stage.port for stage in stages if stage.check == "serving"] == ([port] if port else [])


def test_the_example_is_pinned_without_an_engine_and_shares_our_debian_base(workspace):
    assert init(workspace, "new").json["pinned"]
    repository = Repository(workspace.root / "new")
    assert Variant.load(repository, "app").overlays_on == ("hello",)
    assert load_recipe(repository, "debian").hash == load_recipe(Repository(PROJECT), "debian").hash
    assert f"imagegate @ {URL}\n" in (repository.root / "requirements-imagegate.txt").read_text()
    described = [path for path in repository.root.rglob("*.yaml") if path.parent.name != "pins"]
    assert len(described) == 4
    for path in described:
        schema = path.parent / re.match(r"# yaml-language-server: \$schema=(.*)", path.read_text())[1]
        jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(schema.read_text()))


def test_a_projects_own_files_stay_and_a_second_run_finishes_the_first(workspace):
    workspace.write({"noxfile.py": "# ours\n"})
    assert "imagegate.yaml" in init(workspace, ".", "--dry").json["files"]
    assert len(workspace.contents()) == 1
    first = init(workspace, ".")
    assert first.json["kept"] == ["noxfile.py"]
    assert "sessions.register()" in first.stderr
    whole = workspace.contents()
    assert whole[workspace.root / "noxfile.py"] == b"# ours\n"
    for lost in ("imagegate.yaml", "pins/app.yaml"):
        (workspace.root / lost).unlink()
    assert init(workspace, ".").json["files"] == ["imagegate.yaml"]
    assert workspace.contents() == whole


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["."], "imagegate.yaml"),
        (["imagegate.yaml"], "is not a folder"),
        (["new", "--variant=../up"], "cannot be a variant's name"),
        (["new", "--base=Not A Name"], "Not A Name"),
        (["new", "--base=a", "--from-dockerfile=b"], "Give one"),
        (["new", "--from-dockerfile=absent"], "absent"),
    ],
)
def test_bad_input_writes_nothing(workspace, arguments, named):
    before = workspace.write({"imagegate.yaml": "channels: {}\n"}).contents()
    assert named in init(workspace, *arguments, status=2).json["error"]
    assert workspace.contents() == before


def test_a_write_that_fails_is_taken_back(tmp_path):
    with pytest.raises(FileNotFoundError):
        scaffold.write(tmp_path / "new", {"a/b": File(b"x"), "c": File(tmp_path / "absent")})
    assert list(tmp_path.iterdir()) == []


def test_a_base_that_cannot_be_pinned_leaves_the_files_and_says_what_is_left(workspace):
    done = init(workspace, "new", "--base=localhost/team/llm:1", "--variant=llm")
    assert not done.json["pinned"]
    assert "no engine answers" in done.stderr
    assert "imagegate pin" in done.stderr
    assert Repository(workspace.root / "new").variant("llm").base == "localhost/team/llm:1"


@pytest.mark.parametrize("target", ["releases", "server", "server/releases", "."])
def test_copy_dot_takes_the_teams_files_and_none_of_ours(workspace, target):
    theirs = {"main.py": "", "images/logo.png": "", "README.md": "theirs", "requirements.txt": "flask"}
    files = {"Dockerfile": b"FROM localhost/team/llm:1\r\nCOPY . /app\r\n", **theirs}
    workspace.write({f"server/{name}": content for name, content in files.items()})
    init(workspace, target, "--from-dockerfile=server/Dockerfile", "--unpinned")
    repository = Repository(workspace.root / target)
    assert (repository.root / "images/app/Dockerfile").read_bytes() == files["Dockerfile"]
    context = repository_files(repository, repository.variant("app").context, "")
    assert {name: file.content.read_text() for name, file in context.items()} == theirs
    init(workspace, target, "--from-dockerfile=server/Dockerfile", "--unpinned")


def test_what_a_dockerfile_needs_is_read_from_it(workspace):
    dockerfile = """\
        ARG TAG=1.2
        FROM localhost/compiler:3 AS tools
        FROM localhost/vendor/llm:${TAG} AS Common
        FROM common
        COPY --from=tools /bin/x /bin/x
        copy --chown=1:1 app/ \\
            ./serve.sh /app/
        COPY ["two words.txt", "/"]
        COPY wheels/*.whl /wheels/
        ADD https://example.com/a.tar /
        RUN --mount=type=secret,id=hub-token --mount=type=bind,source=patches,target=/p true
        COPY <<EOF /note
        copy nothing here
        EOF
        """
    names = ["app/a.py", "serve.sh", "two words.txt", "wheels/a.whl", "patches/a", "unused"]
    workspace.write({"Dockerfile": dockerfile, **dict.fromkeys(names, "")})
    needs = read_needs(workspace.root / "Dockerfile")
    assert (needs.base, needs.other_images) == ("localhost/vendor/llm:1.2", ("localhost/compiler:3",))
    assert needs.context == ("app", "serve.sh", "two words.txt", "wheels", "patches")
    assert (needs.secrets, needs.runs_commands) == ({"hub-token": "HUB_TOKEN"}, True)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("RUN true\n", "no FROM"),
        ("FROM scratch\n", "no base to pin"),
        ("ARG BASE\nFROM $BASE\n", "a default"),
        ("FROM localhost/a:1\nCOPY absent /\n", "copies absent"),
    ],
)
def test_a_dockerfile_that_cannot_be_a_template_is_refused(workspace, text, named):
    with pytest.raises(BadInput, match=named):
        read_needs(workspace.write({"Dockerfile": text}).root / "Dockerfile")


@pytest.mark.parametrize(
    ("recorded", "requirement", "warns"),
    [
        (
            {"url": "https://h/r", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "imagegate @ git+https://h/r@abc",
            False,
        ),
        (
            {"url": "https://h/i.whl", "archive_info": {"hashes": {"sha256": "ab"}}},
            "imagegate @ https://h/i.whl#sha256=ab",
            False,
        ),
        ({"url": "file:///src/imagegate", "dir_info": {}}, "imagegate @ file:///src/imagegate", True),
        ({"url": "file:///gone/imagegate-1-py3-none-any.whl"}, "./vendor/imagegate-1-py3-none-any.whl", True),
        (None, r"./vendor/imagegate-.*\.whl", True),
    ],
)
def test_ci_installs_from_where_pip_did_and_never_by_name(
    tmp_path, monkeypatch, recorded, requirement, warns
):
    metadata = Path(tmp_path, "imagegate-1.dist-info")
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: imagegate\nVersion: 1\n")
    if recorded:
        (metadata / "direct_url.json").write_text(json.dumps(recorded))
    monkeypatch.syspath_prepend(tmp_path)
    found = installation.current()
    assert found.requirement == requirement if recorded else re.fullmatch(requirement, found.requirement)
    assert bool(found.warning) == warns


@pytest.mark.parametrize("source", ["imagegate", "git+https://me:secret@git.example.com/imagegate"])
def test_a_bare_name_or_a_password_is_no_source(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput) as refusal:
        installation.chosen(source)
    assert "secret" not in str(refusal.value)
