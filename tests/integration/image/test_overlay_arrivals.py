"""All that an overlay or a kit brings arrives in a real image, where it should and nowhere else."""

import json
import os
import secrets
import subprocess

import pytest

from imagegate.engine.builder import find_client
from imagegate.engine.connect import find_running
from tests.integration.engine.test_engines import podman  # noqa: F401
from tests.support import images
from tests.support.images import CORE, SITE, run_python
from tests.unit.config.test_checkout import PEM, POINTER
from tests.unit.overlay.test_copies import listing
from tests.unit.overlay.test_diffs import git, history, run, write

FIX, VARIANT, PINS = "overlays/fix/overlay.yaml", "images/mini/image.yaml", "pins/mini.yaml"
PATCHED = CORE.replace("LIMIT = 1", "LIMIT = 2")
# Prints each entry below some folders: its mode, owner, and content or target.
LISTING = """
import json, os, stat
found = {}
for top in %r:
    for parent, folders, files in os.walk(top):
        for path in [parent, *(os.path.join(parent, name) for name in folders + files)]:
            status = os.lstat(path)
            held = os.readlink(path) if os.path.islink(path) else None
            held = open(path, encoding="latin-1").read() if stat.S_ISREG(status.st_mode) else held
            found[path] = [stat.filemode(status.st_mode), status.st_uid, held]
print(json.dumps(found))
"""


def entries(engine, image, *folders):
    return json.loads(run_python(engine, image, LISTING % (folders,), "-B"))


def python_step(code):
    """The slim base has no shell."""
    return "RUN " + json.dumps(["python3", "-B", "-c", f"import os, shutil; os.chdir({SITE!r}); {code}"])


def ships(workspace):
    """Pins and releases to stable. Returns the image's name in the engine."""
    workspace.run("pin")
    workspace.run("release", "--to=stable")
    return workspace.run("build-image", "--json").json["image"]


def add(workspace, edit, files):
    workspace.edit(FIX, "edits:\n", f"edits:\n  - {edit}\n")
    write(workspace.root / "overlays/fix", files)


def test_fault_41_every_part_of_a_diff_arrives(workspace, derive, slim_base, engine, tmp_path):
    start = {
        "demo/__init__.py": b"",
        "demo/core.py": CORE.encode(),
        "demo/tool": b"t\n",
        "demo/old": (b"o\n", 0o755),
    }
    base = derive(
        python_step(
            "open('demo/tool', 'w').write('t\\n'); open('demo/old', 'w').write('o\\n'); os.chmod('demo/old', 0o750)"
        ),
        base=slim_base,
    )
    commits = [
        {"demo/core.py": PATCHED.encode(), "demo/ops/__init__.py": b"", "demo/tool": (b"t\n", 0o755)},
        {
            "demo/old": None,
            "demo/new": (b"o\n", 0o755),
            "demo/table.bin": b"\0\1",
            "demo/run": (b"r\n", 0o755),
        },
        {"demo/alias.py": "core.py"},
    ]
    author = history(tmp_path / "author", commits, start)
    workspace.write({**images.mini_files(base), FIX: "edits: [{id: up, diff: up.diff}]"})
    workspace.write({"overlays/fix/up.diff": git(author, "diff", "--binary", "HEAD~3")})
    found = entries(engine, ships(workspace), f"{SITE}/demo")
    assert found.pop(f"{SITE}/demo/alias.py")[0].startswith("l")
    assert {
        path.removeprefix(f"{SITE}/demo/"): (mode, held)
        for path, (mode, _, held) in found.items()
        if held is not None
    } == {
        "__init__.py": ("-rw-r--r--", ""),
        "core.py": ("-rw-r--r--", PATCHED),
        "ops/__init__.py": ("-rw-r--r--", ""),
        "tool": ("-rwxr-xr-x", "t\n"),
        "new": ("-rwxr-x---", "o\n"),
        "table.bin": ("-rw-r--r--", "\0\1"),
        "run": ("-rwxr-xr-x", "r\n"),
    }


def test_fault_41_a_private_key_in_a_kit_stops_pin_and_the_rest_of_the_kit_arrives(slim, engine):
    slim.edit(VARIANT, "overlays:", "kit: kit\noverlays:")
    kit = write(slim.root / "kit/demo", {"words.key": b"a 1\n", "notes": PEM, "__init__.py": (b"", 0o755)})
    (kit / "cache/empty").mkdir(parents=True)
    assert "kit/demo/notes holds a private key" in slim.run("pin", status=2).stderr
    (kit / "notes").unlink()
    found = entries(engine, ships(slim), f"{SITE}/demo")
    assert found[f"{SITE}/demo/words.key"] == ["-rw-r--r--", 0, "a 1\n"]
    assert found[f"{SITE}/demo/cache/empty"] == ["drwxr-xr-x", 0, None]
    assert found[f"{SITE}/demo/__init__.py"] == ["-rwxr-xr-x", 0, ""]


def test_fault_41_a_removal_under_the_wrong_prefix_stops_pin(slim, tmp_path):
    trees = write(tmp_path / "trees", {"old/demo/gone.py": b"x = 1\n", "old/demo/a": b"", "new/demo/a": b""})
    add(slim, "{id: up, diff: up.diff}", {"up.diff": run(trees, "diff", "-ruN", "old", "new", check=False)})
    assert "new/demo/gone.py: the image's Python finds no package 'new'" in slim.run("pin", status=3).stderr
    slim.edit(FIX, "up.diff", "up.diff, strip: 1")
    slim.run("pin")


def test_fault_50_a_git_lfs_pointer_stops_pin_and_builds(slim):
    add(slim, "{id: table, file: demo/table.bin, copy: table.bin}", {"table.bin": b"\0real"})
    ships(slim)
    slim.write({"overlays/fix/table.bin": POINTER})
    for command in ("pin", "build-image", "release"):
        message = slim.run(command, status=2).stderr
        assert "overlays/fix/table.bin is a Git LFS pointer" in message
        assert "git lfs pull" in message


@pytest.mark.parametrize("link", ["symlink", "link"])
def test_fault_56_an_edit_replaces_a_link_and_leaves_what_others_share(
    link, workspace, derive, slim_base, engine
):
    share = f"[os.{link}('/store/core.py', name) for name in ('demo/core.py', '/other/core.py')]"
    step = f"os.mkdir('/store'); os.mkdir('/other'); shutil.move('demo/core.py', '/store'); {share}"
    workspace.write(images.mini_files(derive(python_step(step), base=slim_base)))
    code = f"print([open(p + '/core.py').readline().strip() for p in ('{SITE}/demo', '/store', '/other')])"
    assert run_python(engine, ships(workspace), code) == "['LIMIT = 2', 'LIMIT = 1', 'LIMIT = 1']"


def test_fault_56_an_edit_in_a_linked_folder_that_others_share_stops_pin(workspace, derive, slim_base):
    share = "[os.symlink('/store/demo', name) for name in ('demo', '/other/demo')]"
    step = f"os.mkdir('/store'); os.mkdir('/other'); shutil.move('demo', '/store'); {share}"
    workspace.write(images.mini_files(derive(python_step(step), base=slim_base)))
    message = workspace.run("pin", status=3).stderr
    assert "demo/core.py: is /store/demo/core.py, so /other/demo/core.py would change too" in message
    workspace.edit(FIX, "edits:", "follow_links: true\nedits:")
    ships(workspace)


def test_fault_56_litter_is_left_out(slim, engine):
    files = {"more/table.json": b"{}\n", "more/._table.json": b"\0\5\26\7", "more/.DS_Store": b"\0"}
    add(slim, "{id: more, file: demo/more, copy: more}", files)
    assert (
        run_python(engine, ships(slim), f"import os; print(os.listdir('{SITE}/demo/more'))")
        == "['table.json']"
    )
    assert "._" not in (slim.root / PINS).read_text()


def test_pins_that_name_litter_or_the_target_of_a_link_stand_until_the_team_acts(
    workspace, derive, slim_base
):
    step = "shutil.move('demo/core.py', '/core.py'); os.symlink('/core.py', 'demo/core.py')"
    workspace.write(images.mini_files(derive(python_step(step), base=slim_base)))
    add(workspace, "{id: more, file: demo/more, copy: more}", {"more/a": b"a", "more/--a": b"\0"})
    workspace.edit(FIX, "edits:", "follow_links: true\nedits:")
    workspace.run("pin")
    # These are the pins that the first release made of such a repository.
    workspace.edit(FIX, "follow_links: true\n", "")
    workspace.edit(PINS, "more/--a", "more/._a")
    (workspace.root / "overlays/fix/more/--a").rename(workspace.root / "overlays/fix/more/._a")
    workspace.run("pin", "--check")
    warnings = workspace.run("verify").stderr
    assert "demo/more/._a" in warnings
    assert "also changes /core.py" in warnings

    workspace.edit(FIX, "edits:", "follow_links: false\nedits:")
    (workspace.root / "overlays/fix/more/._a").unlink()
    workspace.run("pin")
    assert "warning" not in workspace.run("verify").stderr


def test_good_series_with_odd_names_a_dated_diff_and_a_padded_checksum_list_ship(slim, engine, tmp_path):
    commits = [
        {"demo/core.py": CORE.replace("1", str(n)).encode(), "demo/größe.py": b"N = %d\n" % n} for n in (5, 2)
    ]
    author = history(tmp_path / "author", commits, {"demo/core.py": CORE.encode()})
    series = git(author, "format-patch", "--stdout", "HEAD~2")
    git(write(author, {"demo/staged.py": b"N = 3\n"}), "add", "-A")
    trees = write(
        tmp_path / "trees", {"a/demo/same.py": b"", "b/demo/same.py": b"", "b/demo/east.py": b"N = 4\n"}
    )
    edits = "{id: a, diff: a.mbox}, {id: b, diff: b.diff}, {id: c, diff: c.diff}, {id: d, file: demo, prebuilt: d}"
    files = {
        "overlay.yaml": f"edits: [{edits}]".encode(),
        "a.mbox": series,
        "b.diff": git(author, "-c", "diff.mnemonicPrefix=true", "diff", "--cached"),
        "c.diff": run(trees, "diff", "-ruN", "a", "b", check=False, TZ="CST-8"),
        "d/built.py": b"N = 5\n",
        "d/SHA256SUMS": listing({"built.py": b"N = 5\n"}, "  \n"),
    }
    write(slim.root / "overlays/fix", files)
    code = "from demo import größe, staged, east, built; print(größe.N, staged.N, east.N, built.N)"
    assert run_python(engine, ships(slim), code) == "2 3 4 5"


WIDE = 210


@pytest.fixture
def wide(workspace, derive, slim_base):
    """An overlay over many folders, of which one is a link and one is private. One of its files is a link."""
    step = (
        f"import py_compile; parts = [f'demo/part{{n}}' for n in range({WIDE})]; list(map(os.mkdir, parts)); "
        "[open(f'{p}/size.py', 'w').write('N = 1\\n') for p in parts]; "
        "[py_compile.compile(f'{p}/size.py') for p in parts]; "
        "os.mkdir('/store'); shutil.move(parts[0], '/store'); os.symlink('/store/part0', parts[0]); "
        "os.chown(parts[1], 7, 7); os.chmod(parts[1], 0o2750); "
        "os.chown(parts[1] + '/size.py', 8, 8); os.chmod(parts[1] + '/size.py', 0o640); "
        "shutil.move(parts[2] + '/size.py', '/store'); os.symlink('/store/size.py', parts[2] + '/size.py')"
    )
    base = derive(python_step(step), base=slim_base)
    files = ", ".join(f"demo/part{number}/size.py" for number in range(WIDE))
    workspace.write(images.mini_files(base))
    add(workspace, f'{{id: size, file: [{files}], find: "N = 1", replace: "N = 2"}}', {})
    add(workspace, "{id: new, file: demo/part1/größer/new.txt, copy: new.txt}", {"new.txt": b"new"})
    return base


def assert_only_the_edits_differ(engine, base, image):
    before, after = (entries(engine, name, f"{SITE}/demo", "/store") for name in (base, image))
    expected = {
        path: entry for path, entry in before.items() if not (path.endswith(".pyc") and "/size." in path)
    }
    for path, (mode, owner, held) in before.items():
        if path.endswith("/size.py") and path != "/store/size.py":
            expected[path] = [mode if held == "N = 1\n" else "-rw-r--r--", owner, "N = 2\n"]
    expected[f"{SITE}/demo/core.py"][2] = PATCHED
    expected[f"{SITE}/demo/part1/größer"] = ["drwxr-xr-x", 7, None]
    expected[f"{SITE}/demo/part1/größer/new.txt"] = ["-rw-r--r--", 7, "new"]
    assert after == expected
    assert len(engine.inspect(image).layers) <= len(engine.inspect(base).layers) + 4


def test_good_overlay_over_more_folders_than_an_image_has_layers(workspace, wide, engine, tmp_path):
    assert_only_the_edits_differ(engine, wide, ships(workspace))

    workspace.run("render", f"--out={tmp_path / 'context'}")
    name = f"localhost/imagegate-test/plain:{secrets.token_hex(6)}"
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **engine.cli_env}
    build = [find_client().program, "build", "-q", "--network=none", "-t", name, tmp_path / "context"]
    subprocess.run(build, env=env, check=True)
    try:
        assert_only_the_edits_differ(engine, wide, name)
    finally:
        engine.remove(name)


def test_good_overlay_over_many_folders_with_podman(workspace, wide, engine, podman):  # noqa: F811
    other = find_running(podman["DOCKER_HOST"])
    list(other.api.load_image(engine.api.get_image(wide)))
    workspace.env.update(podman)
    workspace.run("pin")
    assert_only_the_edits_differ(other, wide, workspace.run("build-image", "--json").json["image"])


def test_good_large_kit_ships_in_less_memory_than_its_size(slim, engine, derive, slim_base):
    size = int(os.environ.get("KIT_MEGABYTES", "200")) << 20
    slim.edit(VARIANT, "overlays:", "kit: kit\noverlays:")
    with (write(slim.root, {"kit/demo/weights.bin": b""}) / "kit/demo/weights.bin").open("wb") as file:
        file.truncate(size)
    move = ["pin", f"--base={derive('LABEL newer=1', base=slim_base)}"]
    for command in (["pin"], move, ["build-image"], ["release", "--to=stable"]):
        assert slim.peak_bytes(*command) < 160 << 20
    image = slim.run("build-image", "--json").json["image"]
    assert run_python(engine, image, f"import os; print(os.path.getsize('{SITE}/demo/weights.bin'))") == str(
        size
    )
    engine.remove(image)
