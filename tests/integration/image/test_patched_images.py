"""A patch reaches the image and wins there, or the build or the `files` stage says why not."""

import os

import pytest

from imagegate.engine.builder import find_client
from tests.support import images
from tests.support.images import CORE, SITE, run_python

PATCHED = CORE.replace("LIMIT = 1", "LIMIT = 2")
ANSWER = "import demo.core; print(demo.core.answer())"
COMPILE = f"RUN python3 -m compileall -q -o 0 -o 1 -o 2 --invalidation-mode unchecked-hash {SITE}/demo"
LINKED = f"RUN mkdir /opt/real && mv {SITE}/demo /opt/real/ && ln -s /opt/real/demo {SITE}/demo"


def built_on(workspace, base):
    workspace.write(images.mini_files(base)).run("pin")
    return workspace.run("build-image", "--json").json["image"]


def files_stage(workspace, image, status):
    outcome = workspace.run("verify", f"--image={image}", "--stage=files", "--json", status=status)
    return outcome.summaries["files"]


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('find: "LIMIT = 1"', 'find: "LIMIT = 7"', "LIMIT = 1"),
        ("demo/core.py", "demo/kern.py", "demo/kern.py"),
    ],
    ids=["no match", "no file"],
)
def test_fault_01_a_patch_that_misses_stops_pin_and_build(mini, old, new, named):
    mini.run("pin")
    mini.run("build-image")
    pins = (mini.root / "pins/mini.yaml").read_text()
    mini.edit("overlays/fix/overlay.yaml", old, new)
    for command in ("pin", "build-image"):
        error = mini.run(command, "--json", status=3).json["error"]
        assert "overlay fix" in error
        assert named in error
    assert (mini.root / "pins/mini.yaml").read_text() == pins


def test_fault_02_old_bytecode_never_wins(workspace, derive, engine):
    base = derive(COMPILE)
    image = built_on(workspace, base)
    assert [run_python(engine, image, ANSWER, *flags) for flags in ([], ["-O"], ["-OO"])] == ["2"] * 3
    files_stage(workspace, image, status=0)

    by_hand = derive(f"COPY core.py {SITE}/demo/", {"core.py": PATCHED}, base)
    assert run_python(engine, by_hand, ANSWER) == "1"
    summary = files_stage(workspace, by_hand, status=4)
    assert all(f"core.cpython-311{level}.pyc wins" in summary for level in ("", ".opt-1", ".opt-2"))


def test_fault_03_an_edit_of_the_same_size_and_time_reaches_the_image(mini, derive, engine):
    mini.write({"overlays/fix/overlay.yaml": "edits: [{id: whole, file: demo/core.py, copy: core.py}]"})
    source = mini.root / "overlays/fix/core.py"
    for limit in ("2", "3"):
        source.write_text(CORE.replace("1", limit))
        os.utime(source, (1_500_000_000, 1_500_000_000))
        mini.run("pin")
        image = mini.run("build-image", "--json").json["image"]
        assert run_python(engine, image, ANSWER) == limit
    files_stage(mini, image, status=0)

    left_behind = derive(f"COPY core.py {SITE}/demo/", {"core.py": PATCHED})
    assert f"{SITE}/demo/core.py has SHA-256" in files_stage(mini, left_behind, status=4)


def test_fault_04_a_linked_folder_stays_a_link(workspace, derive, engine):
    base = derive(LINKED)
    image = built_on(workspace, base)
    code = f"import os; print(os.readlink('{SITE}/demo')); {ANSWER}"
    assert run_python(engine, image, code).split() == ["/opt/real/demo", "2"]
    files_stage(workspace, image, status=0)

    steps = f"RUN rm {SITE}/demo\nCOPY demo/ {SITE}/demo/"
    by_hand = derive(steps, {"demo/__init__.py": "", "demo/core.py": PATCHED}, base)
    assert "a folder has replaced a symbolic link" in files_stage(workspace, by_hand, status=4)


@pytest.mark.parametrize(
    ("steps", "winner"),
    [
        ("COPY demo/ /opt/demo/\nENV PYTHONPATH=/opt", "/opt/demo/core.py"),
        ("COPY demo/ /srv/demo/\nWORKDIR /srv", "/srv/demo/core.py"),
        (f"COPY demo/core.py {SITE}/demo/core/__init__.py", f"{SITE}/demo/core/__init__.py"),
    ],
    ids=["PYTHONPATH", "working directory", "package of that name"],
)
def test_fault_05_another_copy_wins_the_import(workspace, small_base, derive, engine, steps, winner):
    image = built_on(workspace, small_base)
    files_stage(workspace, image, status=0)
    shadowed = derive(steps, {"demo/__init__.py": "", "demo/core.py": CORE}, image)
    assert run_python(engine, shadowed, ANSWER) == "1"
    assert winner in files_stage(workspace, shadowed, status=4)


def test_fault_06_a_local_base_that_moved_is_drift(workspace, derive, engine):
    base = derive("LABEL release=1")
    built_on(workspace, base)
    assert "has no image" in workspace.run("pin", f"--base={base}0", status=5).stderr
    derive("LABEL release=2", name=base)
    assert "is no longer the pinned image" in workspace.run("build-image", status=3).stderr
    workspace.run("pin", "--update-base")
    assert engine.inspect(workspace.run("build-image", "--json").json["image"]).labels["release"] == "2"


def test_fault_06_a_tag_that_moved_leaves_the_pinned_digest_in_use(
    workspace, derive, engine, registry, slim_base
):
    name = registry.with_tag("1")
    images.push(engine, derive("LABEL release=1", base=slim_base), name)
    built_on(workspace, name)
    images.push(engine, derive("LABEL release=2", base=slim_base), name)

    workspace.edit("overlays/fix/overlay.yaml", "LIMIT = 2", "LIMIT = 3")
    workspace.run("pin")
    assert engine.inspect(workspace.run("build-image", "--json").json["image"]).labels["release"] == "1"
    workspace.run("pin", "--check", "--update-base", status=3)
    workspace.run("pin", "--update-base")
    assert engine.inspect(workspace.run("build-image", "--json").json["image"]).labels["release"] == "2"


def test_fault_06_a_file_that_changed_under_a_patch_is_drift(workspace, small_base):
    built_on(workspace, small_base)
    step = f"RUN echo 'OTHER = 1' >> {SITE}/demo/core.py"
    template = f'{{% extends "imagegate/Dockerfile.j2" %}}\n{{% block setup %}}\n{step}\n{{% endblock %}}\n'
    workspace.write({"images/mini/Dockerfile.j2": template})
    error = workspace.run("build-image", "--json", status=3).json["error"]
    assert "demo/core.py" in error
    assert "invoke pin --variant=mini" in error


def test_fault_29_a_builder_that_loads_nothing_leaves_no_older_image_to_verify(mini, tmp_path, novel):
    mini.write({"images/mini/Dockerfile.j2": "FROM {{ base }}\nRUN touch /made\n{{ additions }}\n"}).run(
        "pin"
    )
    mini.run("verify")
    mini.edit("images/mini/Dockerfile.j2", "touch /made", f"echo {novel} > /made")
    # The real client, made to export elsewhere, as a docker-container builder does without --load.
    wrapper = tmp_path / "bin/docker"
    wrapper.parent.mkdir()
    wrapper.write_text(
        f"""#!/bin/sh
        [ "$1" = build ] || exec {find_client().program} "$@"
        for context; do :; done
        exec {find_client().program} build --network=none --output=type=tar,dest=/dev/null "$context"
        """
    )
    wrapper.chmod(0o755)
    outcome = mini.run("verify", "--json", status=5, env={"PATH": f"{wrapper.parent}:{os.environ['PATH']}"})
    assert "loaded no image" in outcome.json["error"]
    assert "stages" not in outcome.json
    assert mini.run("verify", "--json").ran == {"files", "imports", "answer"}


def test_files_and_folders_keep_their_owner_and_mode(workspace, derive, engine):
    base = derive(
        f"RUN chown -R 12:34 {SITE}/demo && chmod 2750 {SITE}/demo && chmod 754 {SITE}/demo/core.py"
    )
    workspace.write(images.mini_files(base))
    with (workspace.root / "overlays/fix/overlay.yaml").open("a") as overlay:
        overlay.write("  - {id: new, file: demo/added.py, copy: added.py}\n")
    workspace.write({"overlays/fix/added.py": "NEW = 1\n"}).run("pin")
    image = workspace.run("build-image", "--json").json["image"]
    code = f"""if True:
        import os
        for name in ("", "core.py", "added.py"):
            found = os.stat("{SITE}/demo/" + name)
            print(found.st_uid, found.st_gid, oct(found.st_mode & 0o7777))"""
    assert run_python(engine, image, code).splitlines() == ["12 34 0o2750", "12 34 0o754", "12 34 0o644"]


def test_two_real_copies_of_a_package_are_both_patched(workspace, derive, engine):
    base = derive(f"RUN mkdir /opt/lib && cp -r {SITE}/demo /opt/lib/\nENV PYTHONPATH=/opt/lib")
    image = built_on(workspace, base)
    assert [run_python(engine, image, ANSWER, *flags) for flags in ([], ["-E"])] == ["2", "2"]


def test_an_overlay_that_is_off_leaves_the_digest_alone(workspace, small_base):
    without = built_on(workspace, small_base)
    edit = "{id: more, file: demo/core.py, find: return LIMIT, replace: return LIMIT + 40}"
    workspace.write({"overlays/extra/overlay.yaml": f"enabled: false\nedits: [{edit}]"})
    workspace.edit("images/mini/image.yaml", "[fix]", "[fix, extra]")
    workspace.run("pin")
    assert workspace.run("build-image", "--json").json["image"] == without
    switched_on = workspace.run("verify", "--enable=extra", "--json", status=4)
    assert switched_on.stages == {"files": "passed", "imports": "passed", "answer": "failed"}


def test_fault_26_two_spellings_of_one_file_are_refused(mini):
    with (mini.root / "overlays/fix/overlay.yaml").open("a") as overlay:
        overlay.write(f"  - {{id: other, file: {SITE}/demo/core.py, find: def answer, replace: def reply}}\n")
    assert "one edit would erase the other" in mini.run("pin", status=3).stderr
