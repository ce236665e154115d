"""The gate takes only what the repository's committed inputs build, and a ban follows those inputs."""

import os
import shutil
import subprocess

import pytest

from imagegate.attest.records import short
from imagegate.registry.manifests import Manifest
from tests.support.releases import commit, put_image

BOTH = pytest.mark.parametrize("fault", [True, False], ids=["fault", "twin"])
TEMPLATE = '{% extends "imagegate/Dockerfile.j2" %}\n{% block finish %}\nUSER 1\n{% endblock %}\n'


def add_settings(team, text):
    with (team.root / "images/mini/image.yaml").open("a") as file:
        file.write(f"{text}\n")


@pytest.mark.parametrize(
    ("ban", "code"), [("rollback --channel=dev", "withdrawn"), ("reject --tag=v2", "rejected")]
)
def test_fault_35_a_banned_release_comes_back_as_a_new_build(team, ban, code):
    team.release("v1", ["dev"])
    team.change("slow")
    earlier, banned = (team.release(tag, ["dev"]) for tag in ("v1.1", "v2"))
    team.run(*ban.split(), "--reason=too slow")
    add_settings(team, "description: Reworded\nlabels: {owner: ada}")
    commit(team.root)
    team.push("v3")
    refusal = team.refusal("v3", "dev")
    assert refusal.reasons == {(code, None)}
    assert "another build of the same inputs" in refusal.stderr
    assert "--reinstate" in refusal.stderr
    assert team.promote("v1.1", "stable").json["digest"] == earlier.digest

    team.promote("v3", "dev", "--reinstate")
    assert team.history()[0]["overrides"] == ["--reinstate"]
    assert team.promote("v3", "dev").json["changed"] is False
    again = team.promote(banned.digest, "dev", "--reinstate", "--allow-older", status=None)
    assert again.status == (4 if code == "rejected" else 0)
    # The twins: other packages from the same inputs, and other inputs.
    team.release("v4", packages={"deb/libssl3": "mended"})
    team.change("mended")
    commit(team.root)
    team.release("v5")


@pytest.mark.parametrize(
    ("settings", "files", "is_input"),
    [
        ("env: {TRUST_REMOTE_CODE: '0'}", {}, True),
        ("entrypoint: [serve]", {}, True),
        ("build_args: {http_proxy: none}", {}, True),
        ("", {"images/mini/Dockerfile.j2": TEMPLATE}, True),
        ("", {"assets/model.json": "[]"}, True),
        ("", {"assets/more.json": "{}"}, True),
        ("description: Reworded\nlabels: {owner: ada}", {"notes.txt": "", "assets/.DS_Store": "x"}, False),
    ],
)
def test_fault_37_the_image_was_built_from_other_inputs(team, settings, files, is_input):
    add_settings(team, "context: [assets]")
    team.write({"assets/model.json": "{}"})
    built_from = commit(team.root)
    team.push("v1")
    add_settings(team, settings)
    commit(team.write(files).root)
    if is_input:
        refusal = team.refusal("v1", "dev")
        assert refusal.reasons == {("other-inputs", None)}
        assert f"--policy-commit={built_from}" in refusal.stderr
    team.promote("v1", "dev", *[f"--policy-commit={built_from}"] * is_input)


def test_a_promoter_that_lacks_the_inputs_that_git_ignores_compares_the_rest(team):
    add_settings(team, "context: [assets, weights]")
    team.write({".gitignore": "weights/\n*.log\n", "assets/model.json": "{}", "weights/w": "good"})
    commit(team.root)
    team.push("v1")
    team.write({"weights/w": "other"})
    assert team.refusal("v1", "dev").reasons == {("other-inputs", None)}
    shutil.rmtree(team.root / "weights")
    team.write({"assets/editor.log": "ignored, and never pushed"}).promote("v1", "dev")
    commit(team.write({"assets/model.json": "[]"}).root)
    assert team.refusal("v1", "stable").reasons == {("other-inputs", None)}


def test_a_promoter_needs_no_kit_that_git_ignores(team):
    add_settings(team, "kit: site-kit")
    with (team.root / "pins/mini.yaml").open("a") as pins:
        pins.write("overlays: [{name: kit, edits: [], files: []}]\n")
    commit(team.write({".gitignore": "site-kit/\n"}).root)
    team.release("v1")


@pytest.mark.parametrize(
    "name", ["imagegate.yaml", "pins/mini.yaml", "images/mini/image.yaml", "scripts/answer.py"]
)
def test_fault_38_a_release_holds_uncommitted_changes(team, name):
    commit(team.root)
    with (team.root / name).open("a") as file:
        file.write("# not committed\n")
    team.write({"notes.txt": "no input", "images/other/image.yaml": "base: another-variant"})
    team.push("v1")
    for command in (["push", "--tag=v2"], ["release", "--to=dev"], ["promote", "--tag=v1", "--to=dev"]):
        refusal = team.run(*command, "--variant=mini", "--json", status=4)
        assert refusal.reasons == {("dirty", None)}
        assert refusal.json["reasons"][0]["message"].endswith(f"commit: {name}")
    shutil.rmtree(team.root / "images/other")
    team.promote("v1", "dev", "--allow-dirty")
    for command in (["status"], ["history"], ["diff", "--from=v1"], ["report", "--dry"]):
        assert all(word in team.run(*command).text for word in ("dirty", name)), command
    team.run("reject", "--tag=v1", "--reason=it never asks")

    commit(team.root)
    team.change("twin")
    commit(team.root)
    team.write({"notes.txt": "still no input"}).release("v3")
    assert (team.status("stable")["dirty"], team.status("stable")["outside_git"]) == (False, False)


@pytest.mark.parametrize("hidden_by", ["--assume-unchanged", "--skip-worktree", "a link"])
def test_fault_38_so_does_one_that_git_status_does_not_show_under_its_name(team, hidden_by):
    script = team.root / "scripts/answer.py"
    if hidden_by == "a link":
        script.symlink_to(os.path.relpath(script.rename(team.root / "real.py"), script.parent))
    commit(team.root)
    if hidden_by != "a link":
        subprocess.run(["git", "update-index", hidden_by, script], cwd=team.root, check=True)
    team.push("v1")
    team.promote("v1", "dev")
    with script.open("a") as file:
        file.write("# not committed\n")
    assert team.run("push", "--tag=v2", "--json", status=4).reasons == {("dirty", None)}


def test_a_folder_outside_git_is_accepted_and_marked_and_one_that_git_cannot_read_is_not(team):
    team.release("v1", ["dev"])
    for command in (["status"], ["history"], ["diff", "--from=v1"], ["report", "--dry"]):
        assert "outside git" in team.run(*command).text
    team.write({".git": "gitdir: /gone\n"})
    assert "git cannot say" in team.promote("v1", "stable", status=5).stderr


@BOTH
def test_fault_48_an_older_version_with_a_suffix_takes_the_channel(team, fault):
    team.release("v1.3.0-cu121", ["dev"])
    tag = "v1.2.1-cu121" if fault else "v1.10.0-cu121"
    team.push(tag)
    outcome = team.promote(tag, "dev", status=4 if fault else 0)
    assert not fault or outcome.reasons == {("older", None)}


def test_fault_54_one_platform_of_an_index_passed_or_a_release_dropped_one(team):
    amd64, arm64 = (put_image(team.client(), team.labels(), name) for name in ("amd64", "arm64"))
    index = Manifest.index_of([amd64.descriptor, arm64.descriptor])
    team.client().put_manifest(index)
    team.push("v1", index, verified=False)
    team.attest(index, "files", image=amd64.content.config.digest)
    refusal = team.refusal("v1", "dev")
    assert (refusal.reasons, "linux/arm64" in refusal.stderr) == ({("no-evidence", "files")}, True)
    team.attest(index, "files", platform="linux/arm64")
    team.promote("v1", "dev")

    team.push("v2")
    refusal = team.refusal("v2", "dev")
    assert (refusal.reasons, "linux/arm64" in refusal.stderr) == ({("platform-lost", None)}, True)
    add_settings(team, "platforms: [linux/amd64]")
    team.promote("v2", "dev")


@pytest.mark.parametrize("form", ["printed", "printed with its kind", "image ID", "printed image ID"])
def test_good_a_digest_as_the_commands_print_it_or_an_image_id(team, form):
    image = team.push("v1")
    whole = image.content.config.digest if "ID" in form else image.digest
    given = {"printed with its kind": whole[:19], "image ID": whole}.get(form, short(whole))
    outcome = team.run("promote", f"--digest={given}", "--to=dev")
    assert (team.holds("dev"), "is an image ID" in outcome.stderr) == (image.digest, "ID" in form)
    assert team.run("report", f"--digest={given}", "--dry", "--json").json["digest"] == image.digest
    assert "never pushed" in team.run("promote", f"--digest={'0' * 12}", "--to=dev", status=2).stderr
