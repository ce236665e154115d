"""`run` edits: what stops one, and how it sits among other edits and overlays."""

import pytest

from tests.support.images import SITE, mini_files, run_python
from tests.unit.config.test_checkout import PEM

DEMO, FIX, IMAGE = f"{SITE}/demo", "overlays/fix/overlay.yaml", "images/mini/image.yaml"
RAISE = f"sed -i 's/LIMIT = 1/LIMIT = 2/' {DEMO}/core.py\n"


def with_script(mini, text, **more):
    return mini.write(
        {FIX: "edits: [{id: site, run: [sh, -e, patch.sh]}]", "overlays/fix/patch.sh": text, **more}
    )


@pytest.mark.parametrize(
    ("script", "status", "message"),
    [
        (f"{RAISE}sed -i s/a/b/ {DEMO}/gone.py", 3, "gone.py: No such file"),
        (f"sed -i s/nowhere/b/ {DEMO}/core.py; touch /tmp/x", 3, "the script site changed nothing"),
        (f"{RAISE}date > {DEMO}/built.txt", 3, f"so they cannot be pinned\n    {DEMO}/built.txt"),
        (f"sed -i 's/= 1/= math.pi/' {DEMO}/core.py", 3, "would use the name 'math'"),
        (f"ln -s $PWD/patch.sh {DEMO}/here.sh", 3, "is a link into the overlay's folder"),
        (
            f"echo {PEM.hex()} | python3 -c 'print(bytes.fromhex(input()).decode())' > /opt/k",
            2,
            "/opt/k holds a private key",
        ),
    ],
    ids=["fails", "idle", "unsteady", "undefined", "dangling", "key"],
)
def test_a_bad_script_stops_pin(mini, script, status, message):
    assert message in with_script(mini, script).run("pin", status=status).stderr
    assert not (mini.root / "pins").exists()


def test_scripts_and_edits_apply_in_order_and_a_control_runs_them_again(mini, engine):
    edits = f"""\
        edits:
          - {{id: first, run: [sh, first.sh]}}
          - {{id: between, file: demo/twin.py, find: "N = 1", replace: "N = 5"}}
          - {{id: second, run: "echo 'N += 1' >> {DEMO}/twin.py"}}
        """
    first = f"\ufeffcp {DEMO}/core.py {DEMO}/twin.py\r\necho 'N = 1' >> {DEMO}/twin.py\r\n"
    mini.write({"overlays/site/overlay.yaml": edits, "overlays/site/first.sh": first.encode()})
    mini.write({"scripts/answer.py": "import demo.twin\nassert demo.twin.answer() == 2\n"})
    mini.edit(FIX, "edits:", "proved_by: answer\nedits:")
    mini.edit(IMAGE, "[fix]", "[fix, site]")
    mini.run("pin")

    assert set(mini.run("verify", "--json").stages.values()) == {"passed"}
    image = mini.run("build-image", "--json").json["image"]
    assert run_python(engine, image, "import demo.twin as t; print(t.answer(), t.N)") == "2 6"

    mini.edit("overlays/site/overlay.yaml", "N += 1", "N += 2")
    assert "demo/twin.py: pinned " in mini.run("build-image", status=3).stderr
    mini.edit(FIX, "edits:", "enabled: false\nedits:")
    assert "List fix after site" in mini.run("pin", status=3).stderr


def test_fault_26_a_script_that_puts_the_old_file_back_erases_an_edit(mini):
    mini.write({"overlays/site/overlay.yaml": f"edits: [{{id: old, run: [cp, core.py, {DEMO}/]}}]"})
    mini.write({"overlays/site/core.py": "LIMIT = 1\n\n\ndef answer():\n    return +LIMIT\n"})
    mini.edit(IMAGE, "[fix]", "[fix, site]")
    assert "site erases the edit text of the overlay fix" in mini.run("pin", status=3).stderr


def test_fault_33_a_file_that_a_script_no_longer_changes_is_lost_unless_its_author_meant_it(mini, derive):
    with_script(mini, f"{RAISE}touch {DEMO}/one.py {DEMO}/two.py").run("pin")
    with_script(mini, f"{RAISE}touch {DEMO}/one.py").run("pin")
    moved = derive(f"RUN sed -i 's/LIMIT = 1/LIMIT=1/' {DEMO}/core.py")

    refused = mini.run("pin", f"--base={moved}", "--json", status=3).json

    assert [loss["message"] for loss in refused["lost"]] == [
        "the edit site of fix no longer applies to demo/core.py"
    ]
    assert {edit["file"]: edit["fate"] for edit in refused["move"]["edits"]} == {
        "demo/core.py": "lapsed",
        "demo/one.py": "applies",
    }
    mini.run("pin", f"--base={moved}", "--allow-lost=site")


def test_fault_51_a_credential_that_a_script_writes_refuses_the_push(mini):
    with_script(mini, f"{RAISE}echo machine example.com login me password hunter2hunter2 > /opt/.netrc").run(
        "pin"
    )
    refused = mini.run("release", "--to=dev", "--json", status=4)
    assert (refused.reasons, "/opt/.netrc" in refused.stdout) == ({("secret", None)}, True)


def test_fault_56_a_script_meets_links_in_an_image_that_runs_as_a_user(workspace, engine, derive):
    other = "/opt/env/site-packages"
    shared = f"mkdir -p {other} && mv {DEMO} {other} && ln -s {other}/demo {DEMO}"
    base = derive(f"RUN {shared} && ln -s core.py {DEMO}/a.py && ln -s core.py {DEMO}/b.py\nUSER 1000")
    with_script(workspace.write(mini_files(base)), f"{RAISE}cd {DEMO}; rm a.py; ln -sf __init__.py b.py")
    assert "a folder that other environments share" in workspace.run("pin", status=3).stderr

    workspace.edit(FIX, "edits:", "follow_links: true\nedits:")
    workspace.run("pin")

    assert workspace.run("verify", "--stage=files", "--json").stages == {"files": "passed"}
    code = (
        f"import os, demo.core as c; os.chdir('{DEMO}');"
        "print(c.answer(), os.path.lexists('a.py'), os.readlink('b.py'))"
    )
    assert (
        run_python(engine, workspace.run("build-image", "--json").json["image"], code)
        == "2 False __init__.py"
    )
