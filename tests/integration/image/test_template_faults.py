"""Bad releases that come of a template, a context or a new base, each with its twin that ships."""

import json

import pytest

from imagegate.errors import BadInput
from tests.support import images
from tests.support.images import SITE
from tests.support.pinned_wheels import offer
from tests.unit.image.test_context_files import KEY, POINTER

EXTENDS = '{% extends "imagegate/Dockerfile.j2" %}\n'
TEMPLATE, VARIANT = "images/mini/Dockerfile.j2", "images/mini/image.yaml"


def configure(repository, settings):
    repository.edit(VARIANT, "overlays: [", f"{settings}\noverlays: [")


def blocks(**texts):
    return {
        TEMPLATE: EXTENDS + "".join(f"{{% block {n} %}}\n{t}\n{{% endblock %}}\n" for n, t in texts.items())
    }


def ships(repository, check=""):
    """`check` is Python that must pass in the image."""
    with (repository.root / "scripts/answer.py").open("a") as script:
        script.write(f"import os\n{check}\n")
    repository.run("pin")
    repository.run("release", "--tag=v1", "--to=stable")


def test_fault_33_an_edit_and_its_stage_lapse_on_a_new_base(slim, derive, slim_base):
    def with_files(*names):
        return derive(f"COPY demo {SITE}/demo", {f"demo/{name}.py": "CAP = 0\n" for name in names}, slim_base)

    slim.edit(
        VARIANT,
        "[fix]\nstages:\n",
        "[fix, cap]\nstages:\n  - {name: capped, script: scripts/answer.py, with_overlay: cap}\n",
    )
    edit = "{id: cap-gate, file: [demo/a.py, demo/b.py], may_lack: all, find: CAP = 0, replace: CAP = 80}"
    slim.write({"overlays/cap/overlay.yaml": f"edits: [{edit}]"})
    slim.run("pin", f"--base={with_files('a', 'b')}")
    pinned = (slim.root / "pins/mini.yaml").read_text()

    partly = slim.run("pin", f"--base={with_files('a')}", status=3)
    assert "the edit cap-gate of cap no longer applies to demo/b.py\n" in partly.stderr
    move = ("pin", f"--base={slim_base}", "--allow-lost=cap-gate")
    wholly = slim.run(*move, "--json", status=3)
    assert [(loss["kind"], loss["id"]) for loss in wholly.json["lost"]] == [
        ("edit", "cap-gate"),
        ("stage", "capped"),
    ]
    assert "--allow-lost=cap-gate --allow-lost=capped" in wholly.stderr
    assert (slim.root / "pins/mini.yaml").read_text() == pinned

    slim.run(*move, "--allow-lost=capped")
    ships(slim)


def test_fault_39_a_block_is_misspelt_or_a_line_is_outside(slim):
    slim.run("pin")
    slim.write(blocks(finnish="USER 10001"))
    assert "Dockerfile.j2:2: " in slim.run("release", "--tag=v1", "--to=stable", status=2).stderr
    slim.write({TEMPLATE: EXTENDS + "USER 10001\n"})
    assert "Dockerfile.j2:2: `USER 10001`" in slim.run("pin", status=2).stderr
    ships(slim.write(blocks(finish="USER 10001")), "assert os.getuid() == 10001")


def test_fault_39_so_is_the_templates_own_name(slim):
    slim.write({"images/mini/dockerfile.j2": EXTENDS + "{% block finish %}\nUSER 10001\n{% endblock %}\n"})
    assert "dockerfile.j2 would not take effect" in slim.run("pin", status=2).stderr
    slim.edit("images/mini/image.yaml", "stages:", "template: dockerfile.j2\nstages:")
    slim.run("pin")
    ships(slim, "assert os.getuid() == 10001")


@pytest.mark.parametrize("lies_in", ["the engine", "a registry"])
def test_fault_14_an_image_that_a_step_copies_from_has_moved(
    slim, derive, slim_base, engine, registry, novel, lies_in
):
    name = f"{'localhost' if lies_in == 'the engine' else registry.host}/tools/{novel}:latest"
    slim.write(blocks(setup=f"COPY --from={name} /kernel /kernel"))
    for text in ("old", "new"):
        derive(f"COPY {text} /kernel", {text: text}, slim_base, name)
        if lies_in == "a registry":
            engine.api.push(name)
            engine.remove(name)
        slim.write({"scripts/answer.py": f"assert open('/kernel').read() == {text!r}"}).run("pin")
        slim.run("verify")


def test_fault_40_a_command_fails_within_a_step(slim, small_base):
    def with_step(step):
        return slim.write(
            blocks(stages=f"FROM {small_base} AS build\nRUN {step}", finish="COPY --from=build /log /")
        )

    slim.run("pin")
    for step in ("test -e /missing; touch /log", "test -e /missing | tee /log"):
        refused = with_step(step).run("release", "--tag=v1", "--to=stable", "--json", status=4)
        assert refused.reasons == {("step-failed", None)}
        assert step in refused.stderr
        assert "`lenient_shell: true` in images/mini/image.yaml" in refused.stderr
    ships(with_step("test -e /bin; echo made | tee /log"), "assert open('/log').read() == 'made\\n'")
    configure(with_step("test -e /missing | tee /log"), "lenient_shell: true")
    slim.run("build-image")


@pytest.mark.parametrize("shell", [None, ["/bin/bash", "-c"]])
def test_a_rendered_context_is_as_strict_and_keeps_its_shell(mini, engine, small_base, shell):
    own = f"SHELL {json.dumps(shell)}\n" if shell else ""
    text = f"FROM {small_base}\n{own}ARG STEP=true\nRUN $STEP | cat\nENTRYPOINT a; b\n"
    configure(mini.write({"images/mini/Dockerfile": text}), "template: Dockerfile")
    mini.run("pin")
    mini.run("render", "--out=out")
    folder = mini.root / "out"
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    rendered = files["Dockerfile"].decode()
    name = images.build(engine, rendered, files)
    config = engine.api.inspect_image(name)["Config"]
    engine.remove(name)
    assert (config.get("Shell"), config["Entrypoint"]) == (shell, [*(shell or ["/bin/sh", "-c"]), "a; b"])
    with pytest.raises(BadInput, match="exit code: 1"):
        images.build(engine, rendered.replace("STEP=true", "STEP=false"), files)


@pytest.fixture
def with_assets(slim):
    configure(
        slim.write({"assets/words.key": "a 1\n", **blocks(finish="COPY assets /assets")}), "context: [assets]"
    )
    return slim


def test_fault_41_part_of_a_context_would_be_dropped(with_assets):
    assets = with_assets.root / "assets"
    with_assets.write({"assets/notes.txt": KEY, "shared/model": ""})
    assert "assets/notes.txt holds a private key" in with_assets.run("pin", status=2).stderr
    (assets / "notes.txt").unlink()
    (assets / "link").symlink_to("../shared/model")
    assert "assets/link in `context` is a link" in with_assets.run("pin", status=2).stderr
    (assets / "link").unlink()
    (assets / "link").symlink_to("words.key")
    (assets / "empty").mkdir()
    ships(with_assets, "assert open('/assets/link').read() == 'a 1\\n' and os.listdir('/assets/empty') == []")


def test_fault_50_a_context_holds_an_lfs_pointer(with_assets):
    with_assets.run("pin")
    with_assets.write({"assets/model.bin": POINTER})
    for command in ("pin", "build-image"):
        assert "assets/model.bin is a Git LFS pointer" in with_assets.run(command, status=2).stderr
    ships(with_assets.write({"assets/model.bin": "weights"}))


def test_fault_56_litter_in_a_context_is_left_out(with_assets):
    with_assets.write({"assets/._words.key": "", "assets/.DS_Store": ""})
    ships(with_assets, "assert os.listdir('/assets') == ['words.key']")


def test_good_requirements_from_pip_compile(slim, derive, small_base, slim_base, tmp_path_factory):
    codec = "/usr/lib/python3.11/encodings/cp437.py"  # which zipfile needs, and the slim base lacks
    slim.edit(VARIANT, slim_base, derive(f"COPY --from={small_base} {codec} {codec}", base=slim_base))
    folder = tmp_path_factory.mktemp("private-index")
    text = (
        f"# Compiled\n--find-links {folder}\n\n"
        f"colours==1.0 ; sys_platform == 'win32' \\\n    {offer(folder, 'colours')}\n    # via web\n"
        f"web[standard]==1.0 ; python_full_version < '3.12' \\\n    {offer(folder, 'web')}\n"
    )
    configure(slim.write({"requirements.txt": text}), "requirements: requirements.txt")
    ships(slim, "import web, importlib.util\nassert not importlib.util.find_spec('colours')")
    slim.run("render", "--out=out")
    for name in ("pins/mini.yaml", "out/Dockerfile"):
        assert "private-index" not in (slim.root / name).read_text()


def test_good_dockerfile_in_every_form(slim, slim_base):
    name, tag = slim_base.split(":")
    text = f'# escape=`\nArg NAME={name} TAG={tag}\nFrom `\n  $NAME:$TAG as final\nCopy ["a b", "/a b"]\n'
    value = 'a`b\\"$c\\'
    settings = f"template: Dockerfile\ncontext: [a b]\nenv: {{A: '{value}', B: b}}\nlabels: {{l: '{value}'}}"
    configure(slim.write({"images/mini/Dockerfile": text, "a b": ""}), settings)
    ships(slim, f"assert os.path.exists('/a b') and os.environ['A'] == {value!r}")
