"""Secrets stay out of the registry, a stage's words stay text, and the largest additions are named."""

import json
import re
import zipfile
from xml.etree import ElementTree

from imagegate.engine.store.export import exported_layers
from imagegate.hashing import sha256_of_file
from imagegate.verify.contents.scanning import scan_layer
from tests.support import made_up
from tests.support.images import SITE
from tests.support.made_up import GITHUB, HUGGING_FACE, PASSWORD, VALUE

VARIANT = "images/mini/image.yaml"
WITH_SECRET = "RUN --mount=type=secret,id=hub"


def python(code, run="RUN"):
    return f"{run} {json.dumps(['python3', '-B', '-c', f'import os, shutil; {code}'])}"


def steps(setup="", finish=""):
    blocks = (
        f"{{% block setup %}}\n{setup}\n{{% endblock %}}\n{{% block finish %}}\n{finish}\n{{% endblock %}}\n"
    )
    return {"images/mini/Dockerfile.j2": '{% extends "imagegate/Dockerfile.j2" %}\n' + blocks}


def add_setting(workspace, line):
    workspace.edit(VARIANT, "stages:", f"{line}\nstages:")


def add_stage(workspace, line):
    workspace.edit(VARIANT, "stages:", f"stages:\n  - {line}")


def ships(workspace, tag):
    workspace.run("pin")
    return workspace.run("release", f"--tag={tag}", "--to=stable")


def refused(workspace, **env):
    """The messages of a refused push, which shows no secret."""
    outcome = workspace.run("push", "--tag=bad", "--json", status=4, env=env)
    assert outcome.reasons == {("secret", None)}
    assert not any(secret in outcome.text for secret in (VALUE, PASSWORD, GITHUB, HUGGING_FACE))
    return {reason["message"] for reason in outcome.json["reasons"]}


def test_fault_51_a_secret_in_a_layer_refuses_the_push_though_deleted_and_rotated(slim):
    add_setting(slim, "secrets: {hub: HUB}")
    slim.env["HUB"] = VALUE
    copy = python("shutil.copy('/run/secrets/hub', '/login')", WITH_SECRET)
    slim.write(steps(copy + "\n" + python("os.remove('/login')"))).run("pin")

    # The builder keeps the layer that `pin` made with the first value.
    assert refused(slim, HUB="another-made-up-value") == {"/login holds the value of HUB"}
    assert refused(slim, HUB="") == {"/login holds the value of HUB"}
    assert not list((slim.root.parent / "home").rglob("_manifests"))

    slim.write(steps(python("assert open('/run/secrets/hub').read()", WITH_SECRET)))
    ships(slim, "v1")


def test_fault_51_credentials_in_files_history_and_settings_refuse_the_push(slim, derive, slim_base):
    netrc = f"machine example.com login ci password {PASSWORD}\n"
    vendor = derive(f"COPY netrc /etc/.netrc\nENV THEIRS={HUGGING_FACE}", {"netrc": netrc}, base=slim_base)
    slim.edit(VARIANT, slim_base, vendor)
    add_setting(slim, f"context: [pip.conf]\nbuild_args: {{TOKEN: {GITHUB}}}\nenv: {{OURS: {GITHUB}}}")
    touch_the_vendors = python("os.chmod('/etc/.netrc', 0o600)")
    slim.write(steps(f"ARG TOKEN\n{touch_the_vendors}", "COPY pip.conf /etc/pip.conf"))
    slim.write({"pip.conf": f"[global]\nindex-url = https://ci:{PASSWORD}@example.com/simple\n"}).run("pin")
    assert refused(slim) == {
        "/etc/pip.conf holds a password in a URL",
        "the image's variable OURS holds a GitHub token",
        "the image's history holds a GitHub token",
    }

    slim.edit(VARIANT, GITHUB, "none")
    slim.edit(VARIANT, "check: files", "check: files, accepts: [/etc/pip.conf]")
    ships(slim, "v1")


def test_fault_51_so_does_a_secret_in_a_layer_of_no_size_or_in_any_setting(slim):
    add_setting(slim, f"secrets: {{hub: HUB}}\nenv: {{DB_PASSWORD: 7{made_up.letters(20)}}}")
    slim.env["HUB"] = VALUE
    link = python("os.symlink(open('/run/secrets/hub').read(), '/link')", WITH_SECRET)
    slim.write(steps(link, f"HEALTHCHECK CMD ask {VALUE}\nONBUILD RUN log-in {GITHUB}")).run("pin")
    assert refused(slim) >= {
        "/link holds the value of HUB",
        "the image's Healthcheck holds the value of HUB",
        "the image's OnBuild holds a GitHub token",
        "the image's variable DB_PASSWORD holds a password or token",
    }


def test_fault_51_a_token_that_only_a_control_holds_refuses_the_push(slim):
    def edit(old, new):
        return f'edits:\n  - {{id: text, file: demo/core.py, find: "{old}", replace: "{new}"}}\n'

    slim.write(
        {
            "overlays/fix/overlay.yaml": edit("LIMIT = 1", f"LIMIT = 3  # {GITHUB}"),
            "overlays/tidy/overlay.yaml": "proved_by: answer\n" + edit(f"3  # {GITHUB}", "2"),
        }
    )
    slim.edit(VARIANT, "[fix]", "[fix, tidy]")
    slim.run("pin")
    assert refused(slim) == {
        f"{SITE}/demo/core.py holds a GitHub token, in a control image that is pushed with it"
    }

    for name in ("fix", "tidy"):
        slim.edit(f"overlays/{name}/overlay.yaml", GITHUB, "no token")
    ships(slim, "v1")


def test_fault_51_a_wheels_samples_ship_and_its_login_does_not(mini, tmp_path):
    def wheel(path, name, files):
        info = f"{name}-1.0.dist-info"
        files |= {
            f"{name}/__init__.py": f"# For example: {GITHUB}\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        with zipfile.ZipFile(path / f"{name}-1.0-py3-none-any.whl", "w") as archive:
            for file, content in files.items():
                archive.writestr(file, content)
        return sha256_of_file(path / f"{name}-1.0-py3-none-any.whl")

    samples = {
        "web/.netrc": f"default login ci password {PASSWORD}",
        "web/tests/server.pem": made_up.private_key(),
    }
    required = wheel(tmp_path, "web", samples)
    added = wheel(mini.root / "overlays/fix", "extra", {})
    edit = f"{{id: extra, wheel: extra-1.0-py3-none-any.whl, sha256: '{added}'}}"
    mini.edit("overlays/fix/overlay.yaml", "edits:", f"edits:\n  - {edit}")
    mini.write({"extra.txt": f"web==1.0 --hash=sha256:{required}\n"})
    add_setting(mini, "requirements: extra.txt")
    mini.env["PIP_FIND_LINKS"] = str(tmp_path)
    mini.run("pin")
    assert refused(mini) == {"web/.netrc in /web-1.0-py3-none-any.whl holds a netrc password"}

    mini.edit(VARIANT, "check: files", f"check: files, accepts: [{SITE}/web/.netrc]")
    ships(mini, "v1")


def test_fault_51_the_signing_key_cannot_be_accepted(slim, tmp_path):
    key = made_up.private_key()
    (tmp_path / "ci.key").write_bytes(key)
    slim.edit(VARIANT, "check: files", "check: files, accepts: [/key]")
    slim.write(steps(python(f"open('/key', 'wb').write({key[::-1]!r}[::-1])"))).run("pin")
    assert refused(slim, IMAGEGATE_KEY=str(tmp_path / "ci.key")) == {"/key holds the signing key"}


def test_fault_51_a_stages_log_and_results_are_masked_in_signed_evidence(slim, tmp_path):
    add_setting(slim, "secrets: {hub: HUB}")
    add_stage(slim, "{name: scan, check: host, command: [sh, -c, 'echo login $HUB $REGISTRY_PASSWORD.']}")
    results = {"summary": f"saw {VALUE}", "measurements": [{"name": "user", "value": f"is {GITHUB}"}]}
    script = f"import json, os\njson.dump({results}, open(os.environ['IMAGEGATE_RESULTS'], 'w'))\n"
    slim.write({"scripts/answer.py": script})
    slim.env |= {"HUB": VALUE, "REGISTRY_PASSWORD": PASSWORD}
    released = ships(slim, "v1")

    slim.run("report", "--tag=v1", f"--out={tmp_path}/report", env={"HUB": "", "REGISTRY_PASSWORD": ""})
    report = "".join(path.read_text() for path in (tmp_path / "report").iterdir())
    assert all(words in report for words in ("login *** ***.", "saw ***", "is ***"))
    stored = "".join(path.read_text() for path in (tmp_path / "home/results").rglob("*.json"))
    assert not any(secret in report + stored + released.text for secret in (VALUE, PASSWORD, GITHUB))


def test_fault_52_a_stages_words_stay_text_on_every_way_out(slim, tmp_path):
    words = "\x1b]0;title\x07 ##[error]a ##vso[task.complete]\n::stop-commands::b\r::error::c\n[[ATTACHMENT|/d]]<img>"
    report = f"json.dump({{'summary': {words!r}}}, open(os.environ['IMAGEGATE_RESULTS'], 'w'))"
    slim.write({"scripts/answer.py": f"import json, os\nprint({words!r})\n{report}\n"})
    slim.env |= {"GITHUB_ACTIONS": "true", "CI": "true"}
    shown = ships(slim, "v1").text

    slim.write({"scripts/answer.py": f"raise SystemExit({words!r})\n"})
    failed = slim.run("verify", "--image=v1", status=4)
    assert "| ::stop-commands::b" in failed.text
    shown += failed.text + slim.run("verify", "--image=v1", "--json", status=4).text
    shown += slim.run("promote", "--tag=v1", "--to=dev", status=None).text + slim.run("status").text
    slim.run("report", "--tag=v1", f"--out={tmp_path}/report")
    files = {path.suffix: path.read_text() for path in (tmp_path / "report").iterdir()}

    assert "title" in shown
    assert not re.search(
        r"(?m)^\s*::(?!group::The end|endgroup::$)|##(vso)?\[|[\x1b\x07]", shown + files[".md"]
    )
    assert "<img>" not in files[".html"]
    outputs = [element.text or "" for element in ElementTree.fromstring(files[".xml"]).iter("system-out")]
    assert "[[ ATTACHMENT|/d]]" in "".join(outputs)


def test_fault_58_build_image_names_a_cache_that_a_later_step_deleted(slim):
    fill = "os.makedirs('/root/.cache/pip'); [open(f'/root/.cache/pip/{n}', 'wb').write(bytes(10**6)) for n in 'abc']"
    slim.write(steps(python(fill) + "\n" + python("shutil.rmtree('/root/.cache')"))).run("pin")
    built = slim.run("build-image", "--json")
    assert built.json["largest"][0] == {"path": "/root/.cache/pip/", "bytes": 3_000_000}
    assert "3.0 MB  /root/.cache/pip/" in built.stderr

    slim.write(steps(python(f"{fill}; shutil.rmtree('/root/.cache')")))
    ships(slim, "v1")
    largest = slim.run("build-image", "--json").json["largest"]
    assert [thing["path"] for thing in largest] == [f"{SITE}/demo/core.py"]


def test_good_a_host_stage_that_prints_a_gigabyte_on_one_line_ships(slim):
    add_stage(slim, "{name: scan, check: host, command: [head, -c, '1000000000', /dev/zero]}")
    slim.run("pin")
    assert slim.peak_bytes("release", "--tag=v1", "--to=stable") < 300e6


def test_a_layer_that_is_larger_than_expected_or_occurs_twice_is_still_read(engine, derive):
    files = {"large": bytes(17 << 20), "small": GITHUB}
    name = derive("COPY large /\nCOPY small /\nCOPY small /", files, base="scratch")
    image = engine.inspect(name)
    scans = [scan_layer(archive, ()) for _, archive in exported_layers(engine, image, image.layers, 0)]
    assert {thing.path for scan in scans for thing in scan.largest} == {"/large", "/small"}
    assert {find.path for scan in scans for find in scan.finds} == {"/small"}
