"""`pin` on a move to another base: a small one, behind a tag in a real registry."""

import pytest

from imagegate.reference import Reference
from tests.support import images, native
from tests.support.images import SITE
from tests.support.registries import serve_registry

FILLER = "".join(f"FILLER_{number} = {number}\n" for number in range(30))
OLD_CORE = f"STEP = 1\nLIMIT = 1\n{FILLER}FAR = 1\n{FILLER}\n\ndef answer():\n    return LIMIT\n"


def dist_info(name, version):
    return {f"site/{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n"}


class Vendor:
    """Publishes releases of a base under one tag."""

    def __init__(self, engine, derive, host, base):
        self.engine, self.derive, self.base = engine, derive, base
        self.tag = Reference.parse(f"{host}/vendor/llm:1")
        self.digests = []

    def publish(self, core, version, files=None):
        files = {"site/demo/core.py": core, **dist_info("demo", version), **(files or {})}
        name = self.derive(f"COPY site/ {SITE}/", files, self.base)
        self.digests.append(images.push(self.engine, name, self.tag))
        self.engine.remove(name)
        self.forget(self.digests[-1])
        return self.digests[-1]

    def forget(self, digest):
        self.engine.remove(str(self.tag.with_digest(digest)))

    def is_pulled(self, digest):
        return self.engine.inspect(str(self.tag.with_digest(digest))) is not None


@pytest.fixture(scope="module")
def registry_host(tmp_path_factory):
    """One for all tests, so that Python's layer is pushed once."""
    with serve_registry(tmp_path_factory.mktemp("vendor")) as registry:
        yield registry.host


@pytest.fixture
def vendor(engine, derive, registry_host, slim_base):
    vendor = Vendor(engine, derive, registry_host, slim_base)
    yield vendor
    engine.remove(str(vendor.tag))
    for digest in vendor.digests:
        vendor.forget(digest)


@pytest.fixture
def pinned(workspace, vendor):
    vendor.publish(OLD_CORE, "1.0", dist_info("gone", "3"))
    workspace.write(images.mini_files(vendor.tag)).run("pin")
    return workspace


def pin_file(workspace):
    return (workspace.root / "pins/mini.yaml").read_bytes()


def fates(outcome):
    return {edit["id"]: edit["fate"] for edit in outcome.json["move"]["edits"]}


def test_a_moved_tag_is_noticed_without_a_pull_and_pinned_with_a_preview(pinned, vendor):
    before, ask = pin_file(pinned), ("pin", "--check", "--update-base")
    assert "has not moved" in pinned.run(*ask, "--dry").stdout
    newer = OLD_CORE.replace("STEP = 1", "STEP = 2").replace("FAR = 1", "FAR = 2")
    digest = vendor.publish(newer, "2.0", dist_info("extra", "7"))

    asked = pinned.run(*ask, "--dry", "--json", status=3)
    assert asked.json["tag"] == {"reference": str(vendor.tag), "pinned": vendor.digests[0], "now": digest}
    assert "move" not in pinned.run("pin", "--json").json
    assert not vendor.is_pulled(digest)

    checked = pinned.run(*ask, "--json", status=3)
    assert pin_file(pinned) == before
    assert checked.json["move"]["packages"] == [
        {"name": "pypi/demo", "before": "1.0", "after": "2.0"},
        {"name": "pypi/extra", "before": None, "after": "7"},
        {"name": "pypi/gone", "before": "3", "after": None},
    ]
    assert fates(checked) == {"text": "applies"}

    shown = pinned.run("pin", "--update-base").stdout
    assert "1.0 -> 2.0" in shown
    assert shown.index("+STEP = 2") < shown.index("Wrote pins/mini.yaml")
    assert "FAR = 2" not in shown
    assert "@@ overlays: fix" in shown
    assert digest.encode() in pin_file(pinned)


def test_drift_shows_the_upstream_change_and_the_ways_out_and_writes_nothing(pinned, vendor):
    before = pin_file(pinned)
    vendor.publish(OLD_CORE.replace("LIMIT = 1", "LIMIT = int('1')"), "2.0")

    outcome = pinned.run("pin", "--update-base", "--json", status=3)

    assert pin_file(pinned) == before
    assert fates(outcome) == {"text": "drifted"}
    assert "-LIMIT = 1\n+LIMIT = int('1')" in outcome.json["move"]["edits"][0]["upstream"]
    for words in (
        "update overlays/fix/overlay.yaml",
        "take fix out of `overlays:` in images/mini/image.yaml",
        "invoke pin --variant=mini --update-base",
    ):
        assert words in outcome.json["error"]
    pinned.edit("overlays/fix/overlay.yaml", '"LIMIT = 1"', "\"LIMIT = int('1')\"")
    assert fates(pinned.run("pin", "--update-base", "--json")) == {"text": "applies"}


def test_an_overlay_that_upstream_merged_is_said_to_be_droppable(pinned, vendor):
    vendor.publish(OLD_CORE.replace("LIMIT = 1", "LIMIT = 2"), "2.0")
    shown = pinned.run("pin", "--update-base").stdout
    assert "merged upstream  text" in shown
    assert "The new base has all of it" in shown


def test_an_old_base_that_is_gone_is_not_pulled_to_compare(pinned, vendor, engine, tmp_path):
    engine.remove(str(vendor.tag))
    vendor.forget(vendor.digests[0])
    vendor.publish(OLD_CORE.replace("STEP = 1", "STEP = 2"), "2.0")

    outcome = pinned.run("pin", "--update-base", "--json", env={"XDG_CACHE_HOME": str(tmp_path / "cold")})

    move = outcome.json["move"]
    assert not vendor.is_pulled(vendor.digests[0])
    assert (move["old_base_at_hand"], move["packages"]) == (False, None)
    assert [(e["fate"], e["file_changed"], e["upstream"]) for e in move["edits"]] == [("applies", True, None)]
    assert "not fetched just to compare" in outcome.stderr


def test_a_release_remembers_the_packages_of_a_base_that_is_gone(pinned, vendor, engine):
    pinned.run("release", "--to=dev")
    engine.remove(str(vendor.tag))
    vendor.forget(vendor.digests[0])
    vendor.publish(OLD_CORE, "2.0", dist_info("gone", "3"))

    move = pinned.run("pin", "--update-base", "--json").json["move"]

    assert not move["old_base_at_hand"]
    assert move["packages"] == [{"name": "pypi/demo", "before": "1.0", "after": "2.0"}]


def test_a_scheduled_job_needs_no_engine_and_a_check_that_cannot_run_is_no_pass(pinned, vendor, tmp_path):
    no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    ask = ("pin", "--check", "--update-base", "--dry", "--json")
    assert pinned.run(*ask, env=no_engine).json["changed"] is False
    pinned.run("pin", "--check", "--dry", status=5, env=no_engine)

    for name in ("images/mini/image.yaml", "pins/mini.yaml"):
        pinned.edit(name, "llm:1", "llm:withdrawn")
    assert "is gone from its registry" in pinned.run(*ask, status=3, env=no_engine).json["error"]


def test_a_library_that_the_new_base_cannot_load_is_named(workspace, derive, small_base, tmp_path):
    needed = tmp_path / "libvendor.so.1"
    native.library(needed, "int vendor(void) { return 1; }")
    module = tmp_path / "fast.so"
    native.module(module, "int vendor(void);", str(needed), answer="vendor()")
    with_library = derive("COPY libvendor.so.1 /usr/lib/", {needed.name: needed.read_bytes()})
    workspace.write(images.mini_files(small_base)).write(
        {
            "overlays/fix/overlay.yaml": "edits: [{id: fast, file: demo/fast.so, copy: fast.so}]",
            "overlays/fix/fast.so": module.read_bytes(),
        }
    )
    workspace.run("pin")

    assert workspace.run("pin", f"--base={with_library}", "--json").json["move"]["libraries"] == []
    refused = workspace.run("pin", f"--base={small_base}", "--json", status=3)
    assert "--allow-lost=demo/fast.so" in refused.stderr
    # With a stage that names it, that stage is what stops the release.
    workspace.edit(
        "images/mini/image.yaml", "stages:", "stages:\n  - {name: l, check: libraries, modules: [demo.fast]}"
    )
    [problem] = workspace.run("pin", f"--base={small_base}", "--json").json["move"]["libraries"]
    assert "demo/fast.so" in problem
    assert "libvendor.so.1" in problem
