"""A team's own image or Dockerfile, with build arguments, secrets, extra packages and labels."""

import secrets
import zipfile

import pytest

from imagegate.engine import builder
from imagegate.hashing import sha256_of_file
from imagegate.reference import Reference
from tests.support.images import SITE, run_python

OCI = "org.opencontainers.image."


def test_init_from_an_image_verifies_as_it_stands(workspace, engine, derive):
    base = derive(f'LABEL {OCI}revision="theirs" {OCI}title="theirs" {OCI}licenses="MIT"')
    assert workspace.run("init", ".", f"--base={base}", "--json").json["pinned"]
    verified = workspace.run("verify", "--json")
    assert verified.stages == dict.fromkeys(["files", "libraries", "imports"], "passed")
    labels = engine.inspect(verified.json["image"]).labels
    assert {name.removeprefix(OCI): value for name, value in labels.items() if name.startswith(OCI)} == {
        "title": "app",
        "base.name": base,
        "revision": "",
        "licenses": "MIT",
    }


def test_a_dockerfile_builds_with_its_files_arguments_and_secret(workspace, engine, small_base, tmp_path):
    token = secrets.token_hex(16)
    dockerfile = f"""\
        ARG BASE={small_base}
        FROM ${{BASE}}
        ARG MODEL=small OTHER="a b" STATUS=0
        LABEL {OCI}title=theirs
        COPY app/ /app/
        RUN echo "$MODEL|$OTHER" > /app/model
        RUN --mount=type=secret,id=hub-token cat /run/secrets/hub-token && wc -c < /run/secrets/hub-token > /app/size \\
            && exit $STATUS
        WORKDIR /app
        """
    workspace.write({"server/Dockerfile": dockerfile, "server/app/main.py": "", "server/notes.txt": ""})
    workspace.env["HUB_TOKEN"] = token
    started = workspace.run("init", ".", "--from-dockerfile=server/Dockerfile", "--json")
    assert started.json["pinned"], started.stderr
    assert (workspace.root / "images/app/Dockerfile").read_bytes() == (
        workspace.root / "server/Dockerfile"
    ).read_bytes()
    assert not (workspace.root / "notes.txt").exists()

    settings = (
        """build_args: {MODEL: 'big "$1"', STATUS: 0, MODLE: x}\nlabels: {team: serving}\noverlays: []"""
    )
    workspace.edit("images/app/image.yaml", "overlays: []", settings)
    assert "no `ARG MODLE`" in workspace.run("build-image", status=2).stderr
    workspace.edit("images/app/image.yaml", ", MODLE: x", "")
    built = workspace.run("build-image", "--json")
    image, code = built.json["image"], "import main; print(open('model').read().strip(), open('size').read())"
    assert run_python(engine, image, code) == 'big "$1"|a b 32'
    assert (engine.inspect(image).labels["team"], engine.inspect(image).labels[f"{OCI}title"]) == (
        "serving",
        "theirs",
    )
    assert token.encode() not in b"".join(engine.api.get_image(image))

    workspace.run("render", f"--out={tmp_path}/context")
    plain = Reference.parse(f"localhost/imagegate-test/plain:{token[:8]}")
    options = builder.Options(secrets={"hub-token": "HUB_TOKEN"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUB_TOKEN", token)
        builder.build(engine, tmp_path / "context", lambda _: plain, "Building with no arguments", options)
    assert run_python(engine, str(plain), code) == 'big "$1"|a b 32'
    engine.remove(str(plain))

    workspace.edit("images/app/image.yaml", "STATUS: 0", "STATUS: 1")
    failed = workspace.run("build-image", status=2)
    assert "***" in failed.stderr
    assert token not in built.text + failed.text
    assert (
        "HUB_TOKEN, which is not set" in workspace.run("build-image", status=2, env={"HUB_TOKEN": ""}).stderr
    )


def make_wheel(folder, name, version, files):
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(zipfile.ZipInfo(file), text)
    return path


def test_requirements_replace_the_vendors_copy_and_overlays_patch_them(workspace, engine, derive, tmp_path):
    old = make_wheel(
        tmp_path, "imagegate_sample", "1.0", {"sample/__init__.py": "N = 1\n", "sample/gone.py": ""}
    )
    new = make_wheel(tmp_path, "imagegate_sample", "2.0", {"sample/__init__.py": "N = 2\n"})
    steps = "COPY old.zip /\nRUN python3 -m zipfile -e /old.zip /vendor\nENV PYTHONPATH=/vendor\nUSER 1000"
    base = derive(steps, {"old.zip": old.read_bytes()})
    workspace.env["PIP_FIND_LINKS"] = str(tmp_path)
    workspace.write(
        {
            "imagegate.yaml": "",
            "images/app/image.yaml": f"{{base: {base}, requirements: extra.txt, overlays: [fix]}}",
            "overlays/fix/overlay.yaml": "edits: [{id: n, file: sample/__init__.py, find: N = 2, replace: N = 3}]",
            "extra.txt": "imagegate-sample==2.0\n",
        }
    )
    assert "extra.txt:1: expected `name==version --hash" in workspace.run("pin", status=2).stderr
    workspace.write({"extra.txt": f"imagegate-sample==2.0 --hash=sha256:{'0' * 64}\n"})
    assert "pinned hash" in workspace.run("pin", status=3).stderr

    workspace.write({"extra.txt": f"imagegate-sample==2.0 --hash=sha256:{sha256_of_file(new)}\n"})
    workspace.run("pin")
    code = (
        "import sample, os, importlib.metadata as m, importlib.util as u;"
        "print(sample.N, sample.__file__, u.find_spec('sample.gone'), os.getuid(), os.listdir('/vendor'),"
        "[d.version for d in m.distributions(name='imagegate-sample')])"
    )
    image = workspace.run("build-image", "--json").json["image"]
    assert run_python(engine, image, code) == f"3 {SITE}/sample/__init__.py None 1000 [] ['2.0']"

    workspace.write({"extra.txt": f"imagegate-sample==1.0 --hash=sha256:{sha256_of_file(old)}\n"})
    assert "imagegate-sample==1.0, imagegate-sample==2.0" in workspace.run("build-image", status=3).stderr


def test_init_offers_a_serving_stage_for_a_known_server_once(workspace, derive, slim_base):
    base = derive('ENTRYPOINT ["llama-server", "--port", "9000"]', base=slim_base)
    for _ in range(2):
        workspace.run("init", ".", f"--base={base}")
    definition = (workspace.root / "images/app/image.yaml").read_text()
    assert definition.count("check: serving") == 1
    assert "port: 9000" in definition
    workspace.run("pin", "--check")
