"""The ways of giving a container GPUs. Device files that act as /dev/zero stand in for the cards."""

import os
import stat
from types import SimpleNamespace

import pytest

from imagegate.config.variant import Device, SearchPath
from imagegate.engine.containers import Gpus
from imagegate.verify import devices
from tests.support import images

COUNTERS = """\
import glob, os, pathlib

def by_variable():
    return len(os.environ["VISIBLE"].split(","))

def by_files():
    pattern = pathlib.Path(os.environ["DRIVER_PATH"].split(":")[-1], "cards").read_text()
    return sum(open(card, "rb").read(1) == b"\\0" for card in glob.glob(pattern))
"""


@pytest.fixture
def find(engine, derive):
    image = engine.inspect(
        derive(f"ENV DRIVER_PATH=/own\nCOPY cards.py {images.SITE}/", {"cards.py": COUNTERS})
    )
    return lambda device, count: devices.find_gpus(engine, image, "python3", device, count)


@pytest.fixture
def two_cards(tmp_path):
    for name in "card0", "card1", "control":
        os.mknod(tmp_path / name, stat.S_IFCHR | 0o666, os.stat("/dev/zero").st_rdev)
    (tmp_path / "driver").mkdir()
    (tmp_path / "driver/cards").write_text(f"{tmp_path}/card?")
    return Device(
        runtime="not-installed",
        files=(f"{tmp_path}/card{{index}}", f"{tmp_path}/control"),
        driver_folders=(f"{tmp_path}/driver",),
        driver_env={"DRIVER_PATH": SearchPath(append=(f"{tmp_path}/driver",))},
        count_with="cards:by_files",
    )


def test_device_files_arrive_with_the_drivers_folder_and_search_path(find, two_cards, tmp_path):
    offer = find(two_cards, 2)
    assert offer.description.startswith("2 x GPU on ")
    assert sorted(offer.gpus.files) == [f"{tmp_path}/{name}" for name in ("card0", "card1", "control")]
    assert offer.gpus.env == {"DRIVER_PATH": f"/own:{tmp_path}/driver"}


def test_one_card_too_few_is_no_offer_and_names_the_missing_file(find, two_cards):
    offer = find(two_cards, 3)
    assert offer.gpus is None
    assert offer.description.startswith("needs 3 GPUs, and this engine offers none\ndevice files: ")
    assert "card2" in offer.description


def test_a_missing_driver_folder_is_no_offer_and_is_named(find, two_cards, tmp_path):
    (tmp_path / "driver").rename(tmp_path / "elsewhere")
    offer = find(two_cards, 1)
    assert offer.gpus is None
    assert f"{tmp_path}/driver" in offer.description


def test_a_runtime_is_told_which_cards_by_its_variable(find):
    offer = find(Device(runtime="runc", visible_variable="VISIBLE", count_with="cards:by_variable"), 2)
    assert offer.gpus == Gpus(runtime="runc", env={"VISIBLE": "0,1"})


def test_a_runtime_that_starts_the_container_and_gives_it_nothing_is_no_offer(find):
    offer = find(Device(runtime="runc", count_with="cards:by_variable"), 1)
    assert offer.gpus is None
    assert "the runc runtime: 0 seen KeyError: 'VISIBLE'" in offer.description


@pytest.mark.parametrize(
    ("info", "ways"),
    [
        ({}, ["--gpus", "device files"]),
        ({"CDISpecDirs": ["/etc/cdi"]}, ["CDI", "--gpus", "device files"]),
        ({"Runtimes": {"nvidia": {}}}, ["the nvidia runtime", "--gpus", "device files"]),
    ],
)
def test_only_ways_that_the_engine_offers_are_tried(info, ways):
    engine, image = SimpleNamespace(info=info, is_podman=False), SimpleNamespace(env={})
    tried = dict(devices._ways(engine, image, devices.NVIDIA, ("0", "1")))
    assert list(tried) == ways
    if "CDI" in ways:
        assert tried["CDI"].request == ("cdi", ("nvidia.com/gpu=0", "nvidia.com/gpu=1"))
