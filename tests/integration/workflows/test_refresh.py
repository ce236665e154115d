"""`pin --refresh`, and the patches of an adopted Dockerfile, on a move to another base."""

import re

from imagegate.overlay.diffs.unified import unified_diff
from tests.support.images import SITE, mini_files, run_python
from tests.unit.overlay.test_refresh import OLD, changed


def test_diffs_and_copies_are_carried_over_and_a_conflict_changes_nothing(workspace, engine, derive):
    def base(one, two):
        return derive(f"COPY *.py {SITE}/demo/", {"one.py": one, "two.py": two})

    edits = "edits: [{id: one, diff: one.diff}, {id: two, file: demo/two.py, copy: two.py}]"
    diff = unified_diff({"demo/one.py": OLD}, {"demo/one.py": changed(5)}).encode()
    workspace.write(mini_files(base(OLD, OLD)))
    workspace.write(
        {"overlays/fix/overlay.yaml": edits, "overlays/fix/one.diff": diff, "overlays/fix/two.py": changed(5)}
    )
    workspace.run("pin")
    before, move = (
        workspace.contents(),
        ["pin", f"--base={base(changed(7, to=b'0'), changed(5, 20, to=b'0'))}"],
    )
    assert "--refresh" in workspace.run(*move, status=3).stderr

    said = workspace.run(*move, "--refresh", status=3).stderr

    assert workspace.contents(but="build") == before
    marked = re.search(r"marked up in (\S+/demo/two.py)", said)[1]
    workspace.edit(
        marked, "<<<<<<< ours\ncore_5 = -1\n=======\ncore_5 = 0\n>>>>>>> new base\n", "core_5 = 9\n"
    )
    workspace.run(*move, "--refresh", "--check", status=3)
    assert workspace.contents(but="build") == before
    assert len(workspace.run(*move, "--refresh", "--json").json["refreshed"]) == 2
    workspace.run("pin", "--check")
    code = "from demo import one, two; print(one.core_5, one.core_7, two.core_5, two.core_20)"
    assert run_python(engine, workspace.run("build-image", "--json").json["image"], code) == "-1 0 9 0"


def test_the_python_that_a_dockerfile_patches_is_pinned_checked_and_not_lost(workspace, small_base, derive):
    step = f"RUN sed -i 's/LIMIT = 1/LIMIT = 2/' {SITE}/demo/core.py"
    workspace.write({"Dockerfile": f"FROM {small_base}\n{step}\nRUN touch {SITE}/own.py\n"})
    said = workspace.run("init", ".", "--from-dockerfile=Dockerfile").stderr
    assert "changes 1 Python file of the base's packages" in said
    assert "`network: true`" in said
    workspace.run("pin", "--check")

    assert workspace.run("verify", "--stage=files", "--json").summaries["files"].startswith("1 files have")
    unpatched = workspace.run("verify", "--stage=files", f"--image={small_base}", status=4)
    assert "is still the base's unpatched file" in unpatched.text
    moved = derive(f"RUN sed -i 's/LIMIT = 1/LIMIT=1/' {SITE}/demo/core.py")
    assert "no longer change demo/core.py" in workspace.run("pin", f"--base={moved}", status=3).stderr
    workspace.edit("images/app/Dockerfile", "LIMIT = 2", "LIMIT = 3")
    assert "demo/core.py: differs" in workspace.run("build-image", status=3).stderr
