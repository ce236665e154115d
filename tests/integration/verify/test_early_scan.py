"""`release` reads a template's layers while the stages run."""

import json
from contextlib import closing
from itertools import takewhile

import pytest

from imagegate.reference import Reference
from tests.support.made_up import GITHUB

VARIANT = "images/mini/image.yaml"


@pytest.fixture
def copying(slim, novel):
    """`slim`, with a template that copies `notes.txt` into a layer that is new."""
    slim.edit(VARIANT, "stages:", "context: [notes.txt]\nstages:")
    template = "FROM {{ base }}\nCOPY notes.txt /notes.txt\n{{ additions }}\n"
    return slim.write({"images/mini/Dockerfile.j2": template, "notes.txt": novel})


def test_the_scan_ends_before_the_stages_do_and_the_push_shares_its_export(copying, engine, novel, tmp_path):
    # The shared cache places the base's layers in other tests' registries, which are gone.
    copying.env["IMAGEGATE_CACHE"] = str(tmp_path / "cache")
    waits = ["sh", "-c", 'until ls "$0"/*; do sleep 0.1; done', f"{tmp_path}/home/scans"]
    stage = {"name": "waits", "check": "host", "command": waits, "timeout": 120}
    copying.edit(VARIANT, "stages:", f"stages:\n  - {json.dumps(stage)}")
    copying.run("pin")
    # The engine keeps few past events, so they are followed from here, up to a mark.
    with closing(engine.api.events(filters={"event": ["save", "tag"]}, decode=True)) as events:
        copying.run("release", "--to=stable")
        image = engine.inspect(copying.run("build-image", "--json").json["image"])
        engine.tag(image, mark := Reference.parse(f"localhost/imagegate-test/mark:{novel}"))
        engine.remove(str(mark))
        seen = list(takewhile(lambda event: event["Actor"]["Attributes"].get("name") != str(mark), events))
    assert [event["id"] for event in seen if event["Action"] == "save"].count(image.id) == 1


def test_a_secret_that_it_finds_refuses_the_release(copying, novel, tmp_path):
    copying.write({"notes.txt": f"{novel} {GITHUB}\n"}).run("pin")
    outcome = copying.run("release", "--to=stable", "--json", status=4)
    assert outcome.reasons == {("secret", None)}
    assert not list(tmp_path.glob("home/**/_manifests"))


def test_a_stage_that_fails_meanwhile_is_what_is_reported(copying):
    right = (copying.root / "scripts/answer.py").read_text()
    copying.write({"scripts/answer.py": "assert 1 == 2\n"}).run("pin")
    assert copying.run("release", "--to=stable", "--json", status=4).reasons == {("failed", "answer")}
    copying.write({"scripts/answer.py": right, "notes.txt": "mended"}).run("release", "--to=stable")
