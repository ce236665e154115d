"""The rendered context stands alone, and users' text stays text in it."""

import json
import os
import secrets
import subprocess

from imagegate.engine.builder import find_client
from tests.support import images
from tests.support.images import run_python

TEXT = """it's "quoted" $HOME ${PATH} `id` \\ \\n {{ 7 * 7 }} {% x %} # café \\"""


def test_plain_docker_builds_the_rendered_context(mini, engine, tmp_path):
    mini.run("pin")
    context = tmp_path / "handed over"
    mini.run("render", f"--out={context}")
    name = f"localhost/imagegate-test/plain:{secrets.token_hex(6)}"
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **engine.cli_env}
    subprocess.run(
        [find_client().program, "build", "--network=none", "-t", name, context], env=env, check=True
    )
    try:
        assert set(mini.run("verify", f"--image={name}", "--json").stages.values()) == {"passed"}
    finally:
        engine.remove(name)


def test_text_stays_text_in_variables_labels_arguments_and_paths(workspace, small_base, engine):
    workspace.root = workspace.root / "café and space"
    path = "/opt/a b/$HOME 'x' \"y\" [1]*/é.txt"
    variant = {
        "base": small_base,
        "description": TEXT,
        "env": {"TEXT": TEXT, "EMPTY": "", "PATH": {"prepend": ["/opt/$x"]}},
        "labels": {TEXT: TEXT},
        "entrypoint": ["echo", TEXT, "two\nlines"],
        "overlays": ["fix"],
    }
    files = {
        "images/mini/image.yaml": json.dumps(variant, ensure_ascii=False),
        "overlays/fix/overlay.yaml": json.dumps({"edits": [{"id": "odd", "file": path, "copy": "odd.txt"}]}),
        "overlays/fix/odd.txt": TEXT,
    }
    workspace.write({**images.mini_files(small_base), **files}).run("pin")
    name = workspace.run("build-image", "--json").json["image"]
    image = engine.inspect(name)
    assert (image.env["TEXT"], image.env["EMPTY"], image.labels[TEXT]) == (TEXT, "", TEXT)
    assert image.env["PATH"] == "/opt/$x:" + engine.inspect(small_base).env["PATH"]
    assert image.entrypoint == ("echo", TEXT, "two\nlines")
    assert run_python(engine, name, f"print(open({path!r}, encoding='utf-8').read())") == TEXT

    workspace.edit("images/mini/image.yaml", '"EMPTY": ""', r'"EMPTY": "x\nRUN false"')
    assert "holds a line break" in workspace.run("build-image", status=2).stderr


def test_a_template_must_build_on_the_pinned_base(mini, debian_base):
    mini.run("pin")
    mini.write(
        {"images/mini/Dockerfile.j2": f"FROM {{{{ base }}}}\n{{{{ additions }}}}\nFROM {debian_base}\n"}
    )
    assert "was not built on its pinned base" in mini.run("build-image", status=3).stderr


def test_a_failing_step_of_the_template_is_bad_input(mini):
    mini.write({"images/mini/Dockerfile.j2": "FROM {{ base }}\nRUN echo no such package && false\n"})
    assert "no such package" in mini.run("pin", status=2).stderr
    assert not (mini.root / "pins").exists()


def test_a_base_without_that_python_says_which_key_to_set(mini):
    mini.edit("images/mini/image.yaml", "overlays:", "python: python2\noverlays:")
    assert "Set `python:`" in mini.run("pin", status=2).stderr
