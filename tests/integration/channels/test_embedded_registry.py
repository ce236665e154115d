import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from imagegate.channels import embedded_host, namespace
from imagegate.host import process
from imagegate.reference import Reference
from imagegate.registry import embedded
from imagegate.registry.client import Client
from tests.support.releases import put_image


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEGATE_HOME", str(tmp_path / "it's a home"))
    yield
    embedded_host.stop()


def client():
    return Client(Reference(embedded_host.start(), "team/mini"))


def test_commands_at_once_share_one_registry_which_keeps_its_images_and_its_port():
    with ThreadPoolExecutor(4) as pool:
        (host,) = set(pool.map(lambda _: embedded_host.start(), range(4)))
    image = put_image(client())
    assert embedded_host.stop()
    assert (embedded.running_host(), embedded_host.stop()) == (None, False)
    assert client().manifest(image.digest)
    assert embedded.running_host() == host


def test_its_file_is_all_that_the_garbage_collection_needs():
    kept, deleted = put_image(client()), put_image(client())
    client().delete_manifest(deleted.digest)
    embedded_host.stop()
    assert process.run([embedded.PROGRAM, "garbage-collect", embedded.folder() / "config.yml"]).status == 0
    assert [client().has_blob(image.layers[0].digest) for image in (kept, deleted)] == [True, False]


def test_it_moves_when_another_registry_has_taken_its_port(registry):
    image = put_image(client())
    embedded_host.stop()
    (embedded.folder() / "port").write_text(registry.host.rpartition(":")[2])
    assert client().manifest(image.digest)
    assert embedded.running_host() != registry.host


def test_without_debians_program_it_runs_as_a_container(engine, derive, slim_base, monkeypatch):
    files = {
        "registry": Path(process.find_program(embedded.PROGRAM)).read_bytes(),
        "config.yml": "version: 0.1\nstorage: {filesystem: {}}\n",
    }
    steps = 'COPY --chmod=755 registry config.yml /\nENTRYPOINT ["/registry", "serve", "/config.yml"]'
    monkeypatch.setenv(embedded_host.IMAGE_VARIABLE, derive(steps, files, base=slim_base))
    for name, value in engine.cli_env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(embedded, "PROGRAM", "a-program-that-is-not-installed")
    try:
        image = put_image(client())
        assert embedded.daemon().pid() is None
        assert embedded_host.stop()
        assert embedded.running_host() is None
        assert client().manifest(image.digest)
    finally:
        embedded_host.stop()
        engine.api.remove_volume(f"imagegate-registry-{embedded.mark()}", force=True)


def test_a_repository_keeps_its_channels_when_moved_and_shares_none_with_a_copy(tmp_path):
    original, moved, copy = (tmp_path / name for name in ("My Images", "moved", "copy"))
    original.mkdir()
    name = namespace.claim(original)
    assert Reference.parse(f"localhost/{name}").path.startswith("my-images-")
    original.rename(moved)
    assert namespace.claim(moved) == name
    shutil.copytree(moved, copy)
    assert namespace.claim(copy) != name
    assert namespace.find(moved) == name
