"""What a variant did to the set of packages, read from real site folders: `first` comes ahead of `site`."""

import platform
import shutil

import msgspec
import pytest

from imagegate.image.inspect.package_set import Environment, introduced_flaws, known_flaws
from imagegate.image.inspect.probes.distributions import describe
from imagegate.image.labels import BuildLabels
from tests.support.distributions import below, distribution

OTHER, OTHER_NUMBER = ("aarch64", 183) if platform.machine() == "x86_64" else ("x86_64", 62)
FOREIGN_LIBRARY = b"\x7fELF\2\1".ljust(18, b"\0") + OTHER_NUMBER.to_bytes(2, "little")
BASE = {
    "torch": distribution("torch", "2.1.0+vendor.3"),
    "tokens": distribution("tokens", "1.0", needs=["rust; extra == 'fast'"]),
    "serving": distribution("serving", "1.0", needs=["Tokens<2", "absent", "old>=2", "x; os_name == 'nt'"]),
    "old": distribution("old", "1.0") | distribution("old", "0.9"),
    "cv": distribution("cv", "1.0", {"cv2/core.py": "1"}),
    "cv_contrib": distribution("cv_contrib", "1.0", {"cv2/core.py": "2"}),
    "odd": distribution("odd", "1.0", tag=f"py3-none-manylinux2014_{OTHER}"),
}


@pytest.fixture
def flaws(workspace):
    def survey(base):
        folders = [str(workspace.root / name) for name in ("first", "site")]
        return msgspec.convert(describe(folders, base), Environment)

    def after(removed, added):
        workspace.write(below("site", *BASE.values()))
        base = survey({})
        listed = {base.folders[1]: [f"{each.name}=={each.version}" for each in base.distributions]}
        shutil.rmtree(workspace.root / "site")
        workspace.write(below("site", *(files for name, files in BASE.items() if name != removed)) | added)
        return [flaw.message for flaw in introduced_flaws(survey(listed), listed, known_flaws(base))]

    return after


def site(*arguments, folder="site", **keys):
    return below(folder, distribution(*arguments, **keys))


@pytest.mark.parametrize(
    ("removed", "added", "message"),
    [
        (
            "torch",
            site("torch", "2.4.0"),
            "torch 2.1.0+vendor.3, the base's own build, was replaced by 2.4.0",
        ),
        ("torch", site("torch", "2.1.0+cpu"), "was replaced by 2.1.0+cpu"),
        ("", site("torch", "2.1.0", folder="first"), "was replaced by 2.1.0"),
        ("torch", {}, "was removed"),
        ("tokens", site("tokens", "2.0"), "serving 1.0 needs Tokens<2, and the image has tokens 2.0"),
        ("tokens", {}, "the image has no tokens"),
        ("", site("new", "1", needs=["tokens>=3"]), "new 1 needs tokens>=3"),
        ("", site("new", "1", needs=["absent; os_name == 'posix'"]), "new 1 needs absent"),
        ("", site("new", "1", needs=["tokens[fast]"]), "new 1 needs rust"),
        ("serving", site("serving", "2", needs=["absent", "more"]), "serving 2 needs more"),
        ("", site("new", "1", {"tokens/__init__.py": ""}), "new 1 and tokens 1.0 both install tokens/"),
        ("", site("new", "1", {"tokens/__init__.py": ""}, folder="first"), "both install"),
        ("", site("tokens", "1.5"), "tokens is installed twice"),
        ("", {"site/tokens-0.5.egg-info": "Name: Tokens\nVersion: 0.5\n"}, "tokens is installed twice"),
        ("", {"first/tokens-1.5.dist-info/METADATA": "Name: tokens\r\nVersion: 1.5\r\n"}, "installed twice"),
        ("", site("new", "1", tag=f"py3-none-linux_{OTHER}"), f"new 1 is built for linux_{OTHER}"),
        ("tokens", site("tokens", "1.0", tag="py3-none-win_amd64"), "is built for win_amd64"),
        ("", site("new", "1", {"new/core.so": FOREIGN_LIBRARY}), f"new 1 is built for {OTHER}"),
        ("", site("new", "1", tag="cp38-cp38-any"), "is built for cp38-cp38-any, and the image has Python"),
    ],
)
def test_fault_49_each_form_is_named(flaws, removed, added, message):
    [found] = flaws(removed, added)
    assert message in found


@pytest.mark.parametrize(
    ("removed", "added"),
    [
        ("", {}),
        ("tokens", site("tokens", "1.5rc1")),
        ("", site("tokens", "1.5", folder="first")),
        ("torch", site("torch", "2.2.0+vendor.3")),
        (
            "",
            site("tokens", "1.5", {"t.py": ""}, folder="first")
            | site("part", "1", {"tokens/__init__.py": ""}, folder="first"),
        ),
        ("serving", site("serving", "2", needs=["absent"])),
        ("old", site("old", "1.5")),
        ("cv", site("cv", "2.0", {"cv2/core.py": "3"})),
        ("", site("new", "1", needs=["torch==2.1.0", "a; extra == 'b'", "c; os_name == 'nt'", "d (>=1.*x"])),
        (
            "",
            site("a", "1", {"ns/__init__.py": "", "LICENSE": "a"})
            | site("b", "1", {"ns/__init__.py": "", "LICENSE": ""}),
        ),
        ("", site("new", "1", tag=f"cp38-abi3-manylinux2014_{platform.machine()}")),
    ],
)
def test_what_the_base_had_and_sound_changes_raise_no_alarm(flaws, removed, added):
    assert flaws(removed, added) == []


def test_a_long_baseline_is_written_in_labels_that_containerd_takes_and_none_is_inherited():
    long, short = BuildLabels(baseline="0123456789" * 1000), BuildLabels(baseline="{}")
    assert max(len(key + value) for key, value in long.written().items()) <= 4096
    assert BuildLabels.read(long.written()) == long
    assert BuildLabels.read(long.written() | short.written()) == short
