"""Following a command line to its Python. Each line is also really run, and the two must agree."""

import hashlib
import json
import os
import random
import shlex
import subprocess
import sys
import venv
from functools import partial
from pathlib import Path

import pytest

from imagegate.verify.probes.entry_point import follow, why_dead
from tests.support.workspace import Workspace

OLD, NEW = "LIMIT = 1\n", "LIMIT = 2\n"
SERVE = "import demo.core\nprint(demo.core.LIMIT)\n"
SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
JUDGE = """\
import json, os, sys
from imagegate.verify.checks.files.probes import entry_view
sys.path[0] = os.getcwd()
print(json.dumps(vars(entry_view.judge(json.load(sys.stdin)))))
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """`demo` is patched in the environment `good` and in the folder `fixed`, and unpatched in `bad` and `stale`."""
    root = tmp_path_factory.mktemp("entry").resolve()
    files = {"work/empty": "", "clean/serve.py": SERVE, "stale/__main__.py": SERVE}
    for name in ("good", "bad"):
        venv.create(root / name, symlinks=True)
        files[f"{name}/bin/serve"] = f"#!{root}/{name}/bin/python\n{SERVE}"
        files[f"{name}/bin/long"] = (
            f"#!/bin/sh\n'''exec' {root}/{name}/bin/python \"$0\" \"$@\"\n' '''\n{SERVE}"
        )
    for folder, text in {f"good/{SITE}": NEW, f"bad/{SITE}": OLD, "fixed": NEW, "stale": OLD}.items():
        files |= {
            f"{folder}/demo/__init__.py": "",
            f"{folder}/demo/core.py": text,
            f"{folder}/serve.py": SERVE,
        }
    files["stale/by-env"] = f"#!/usr/bin/env python3\n{SERVE}"
    files["stale/isolated"] = f"#!/usr/bin/env -S python3 -u -I\n{SERVE}"
    files["start.sh"] = (
        f"#!/bin/sh -e\n# It's here.\ncd {root}/stale\necho >&2\nexec python3 \\\n  -m serve\n"
    )
    files["wrap.sh"] = '#!/usr/bin/env bash\nset -eu\n"$@"\n'
    files["prepare.sh"] = f"#!/bin/sh\n{root}/bad/bin/python -c pass\nserve\n"
    files["windows.sh"] = "#!/bin/sh\r\nserve\r\n"
    files["moved"] = f"#!/build/venv/bin/python\n{SERVE}"
    Workspace(root).write(files)
    for name in files:
        (root / name).chmod(0o755)
    (root / "clean/link.py").symlink_to("../stale/serve.py")
    return root


def judged(root, line, path="demo/core.py"):
    argv = shlex.split(line.replace("@", str(root)))
    env = {"PATH": f"{root}/good/bin:/usr/bin:/bin", "PYTHONDONTWRITEBYTECODE": "1"}
    old, new = (hashlib.sha256(text.encode()).hexdigest() for text in (OLD, NEW))
    file = {"path": path, "sha256": new, "before": old, "locations": [f"{root}/good/{SITE}/demo/core.py"]}
    request = {"entry_point": argv, "files": [file], "needs": [], "base_packages": None}
    run = partial(subprocess.check_output, env=env, cwd=root / "work", text=True)
    return json.loads(run([sys.executable, "-c", JUDGE], input=json.dumps(request))), run(argv)


@pytest.mark.parametrize(
    ("line", "unpatched"),
    [
        ("python3 -m serve", None),
        ("@/bad/bin/python -umserve --port 1", "bad"),
        ("serve", None),
        ("@/bad/bin/serve", "bad"),
        ("@/bad/bin/long", "bad"),
        ("python3 @/clean/serve.py -m x", None),
        ("python3 -X dev -W ignore -- ../stale/serve.py", "stale"),
        ("python3 @/clean/link.py", "stale"),
        ("python3 -I @/stale/serve.py", None),
        ("python3 -I @/stale", "stale"),
        ("@/bad/bin/python @/fixed/serve.py", None),
        ("@/stale/by-env", "stale"),
        ("@/stale/isolated", None),
        ("env PYTHONPATH=@/stale python3 -m serve", "stale"),
        ("env PYTHONPATH=@/stale python3 -sEm serve", None),
        ("env -i PATH=@/bad/bin serve", "bad"),
        ("env -C @/stale python3 -c 'import serve'", "stale"),
        ("env --chdir=@/stale serve", None),
        ("sh -c 'cd @/stale && exec python3 -m serve'", "stale"),
        ("sh -ec 'export PATH=@/bad/bin:$PATH; A=1 serve'", "bad"),
        ("@/start.sh", "stale"),
        ("sh @/start.sh", "stale"),
        ("@/wrap.sh python3 @/stale/serve.py", "stale"),
    ],
)
def test_fault_46_the_check_fails_exactly_where_the_command_runs_unpatched_code(root, line, unpatched):
    seen, printed = judged(root, line)
    assert (printed, seen["notes"]) == ("1\n" if unpatched else "2\n", [])
    if unpatched:
        assert f"{root}/{unpatched}/" in seen["problems"][0]
        assert "is still the base's unpatched file" in seen["problems"][0]
    else:
        assert seen["problems"] == []


def test_a_script_is_not_judged_by_a_command_that_only_prepares(root):
    assert follow([f"{root}/prepare.sh"], {"PATH": os.defpath}) is None


@pytest.mark.parametrize(
    ("program", "cause"),
    [("windows.sh", "CRLF"), ("moved", "/build/venv/bin/python"), ("good/pyvenv.cfg", "may not execute")],
)
def test_a_program_that_cannot_start_is_known(root, program, cause):
    with pytest.raises((FileNotFoundError, PermissionError)):
        subprocess.run([root / program], check=False)
    assert cause in why_dead(f"{root}/{program}", {})
    assert not any(why_dead(f"{root}/{sound}", {}) for sound in ("start.sh", "good/bin/python", "mounted"))


def test_fault_46_a_file_patched_by_its_absolute_path_is_followed_too(root):
    path = f"{root}/good/{SITE}/demo/core.py"
    assert judged(root, "serve", path)[0]["problems"] == []
    assert f"{root}/bad/" in judged(root, "@/bad/bin/serve", path)[0]["problems"][0]


@pytest.mark.parametrize(
    "line",
    [
        "true",
        "absent",
        "python3 /absent.py",
        "python3 -m",
        "env",
        "env --new python3",
        "sh -c 'A=$(b) python3'",
    ],
)
def test_any_other_command_is_not_followed(line):
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    assert follow(shlex.split(line), env) is None


def test_no_command_line_raises(root):
    words = [
        "env",
        "sh",
        "python3",
        "serve",
        "-S",
        "-c",
        "-C",
        "-u",
        "-m",
        "-X",
        "-",
        "--",
        "",
        "A=$B",
        "'",
        "\0",
    ]
    words += ["cd", "exec", "export", ";", "/", "-mtorch.distributed.run", "a.py", "--check-hash-based-pycs"]
    draw, env = random.Random(46), {"PATH": f"{root}/good/bin:{os.defpath}"}
    followed = 0
    for _ in range(2000):
        rest = [" ".join(draw.choices(words, k=draw.choice([1, 1, 3]))) for _ in range(draw.randrange(5))]
        if command := follow([draw.choice(words[:4]), *rest], env):
            assert command.python.startswith(f"{root}/good/bin/python")
            followed += 1
    assert followed > 500
