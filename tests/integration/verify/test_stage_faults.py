"""Bad releases that a stage must stop, each beside a twin that ships, and good ones that it must not."""

import importlib.util
import json
import os
import secrets
from pathlib import Path

import pytest

from tests.integration.verify import test_stages
from tests.integration.verify.test_stages import SERVER, WRITE_RESULTS
from tests.support.images import SITE


def with_stages(*arguments):
    return test_stages.with_stages(*arguments).write(
        {"imagegate.yaml": "channels: {stable: {requires: all}}"}
    )


def ships(workspace):
    return workspace.run("release", "--tag=1", "--to=stable", "--json")


def stopped_by(workspace, stage):
    """The summary of that stage, which must be all that stops a release."""
    outcome = workspace.run("release", "--tag=bad", "--to=stable", "--json", status=4)
    assert outcome.reasons == {("failed", stage)}
    return outcome.summaries[stage]


def conclusive(workspace):
    """Whether each failure on this machine is recorded as conclusive, by stage."""
    paths = Path(workspace.env["IMAGEGATE_HOME"], "results").glob("*/mini/**/*.json")
    records = sorted((json.loads(path.read_text()) for path in paths), key=lambda each: each["finished"])
    return {each["stage"]: each["conclusive"] for each in records if each["result"] == "failed"}


def test_fault_31_bad_news_in_another_shape(workspace, slim_base):
    def reports(results):
        return workspace.write({"scripts/scored.py": WRITE_RESULTS.format(results)})

    with_stages(reports({"name": "error", "value": 3.3, "max": 1e-4}), slim_base, {"scored": {}})
    assert stopped_by(workspace, "scored") == "error = 3.3 (at most 0.0001)"
    summary = stopped_by(reports({"status": "FAILED"}), "scored")
    assert '`status`: "FAILED" is not understood' in summary
    assert '"measurements": [{"name"' in summary
    ships(reports({"name": "error", "value": 3e-7, "max": 1e-4, "passed": True}))


def test_fault_32_tests_that_nothing_calls(workspace, slim_base):
    tests = "import demo.core\n\ndef test_answer():\n    assert demo.core.answer() == 2\n"
    with_stages(workspace, slim_base, {"tests": {}}, {"tests": tests})
    assert "scripts/tests.py checks nothing: it defines tests that nothing calls" in stopped_by(
        workspace, "tests"
    )
    ships(workspace.write({"scripts/tests.py": f"{tests}test_answer()\n"}))


def test_fault_32_an_image_with_pytest_runs_them(workspace, small_base):
    packages = str(Path(importlib.util.find_spec("pytest").origin).parents[1])
    stage = {
        "mounts": [{"source": packages, "target": "/packages"}],
        "env": {"PYTHONPATH": "/packages", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        "read_only": True,
    }
    test = "import demo.core\n\ndef test_answer():\n    assert demo.core.answer() == {}\n"
    scripts = {"right": test.format(2), "wrong": test.format(9)}
    with_stages(workspace, small_base, dict.fromkeys(scripts, stage), scripts)
    assert workspace.run("verify", "--json", status=4).summaries == {
        "right": "scripts/right.py under pytest: 1 passed",
        "wrong": "scripts/wrong.py under pytest: 1 failed",
    }


def test_fault_42_a_mounted_file_or_a_host_program_changed(workspace, slim_base, tmp_path):
    weights, program = tmp_path / "weights/w", tmp_path / "scanner"
    weights.parent.mkdir()
    weights.write_text("good")
    program.write_text("exit 0")
    stages = {
        "weights": {"mounts": [{"source": str(weights.parent), "target": "/weights"}]},
        "scan": {"check": "host", "command": ["sh", str(program)]},
    }
    with_stages(workspace, slim_base, stages, {"weights": "assert open('/weights/w').read() == 'good'"})
    ships(workspace)
    assert workspace.run("verify", "--json").ran == {"scan"}

    before = weights.stat()
    weights.write_text("evil")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    program.write_text("exit 1")
    outcome = workspace.run("verify", "--json", status=4)
    assert outcome.reasons == {("failed", "weights"), ("failed", "scan")}


def test_fault_43_a_relative_mount_is_never_an_empty_volume(workspace, slim_base, engine):
    name = f"golden-{secrets.token_hex(4)}"
    script = (
        "import pathlib\nfor path in pathlib.Path('/golden').iterdir():\n    assert path.read_text() == '2'"
    )
    stages = {"golden": {"mounts": [{"source": name, "target": "/golden"}]}}
    with_stages(workspace, slim_base, stages, {"golden": script})
    assert (
        f"mounts {name}, which is neither in the repository nor a volume"
        in workspace.run("verify", status=2).stderr
    )

    engine.api.create_volume(name)
    try:
        # A volume's files cannot be seen from here, so its pass is never reused.
        assert [workspace.run("verify", "--json").ran for _ in range(2)] == [{"golden"}] * 2
        assert "exited 1" in stopped_by(workspace.write({f"{name}/1": "3"}), "golden")
    finally:
        engine.api.remove_volume(name)
    ships(workspace.write({f"{name}/1": "2"}))


def test_fault_44_a_server_that_listens_on_loopback(workspace, derive, slim_base):
    server = SERVER.replace('"0.0.0.0"', "sys.argv[1] or os.uname().nodename")
    base = derive('COPY server.py /\nENTRYPOINT ["python3", "/server.py"]', {"server.py": server}, slim_base)

    def service(address, **more):
        return {"check": "service", "port": 8000, "requests": [{"path": "/"}], "args": [address], **more}

    good = {
        "anywhere": service("0.0.0.0", read_only=True),
        "own-name": service(""),
        "proxied": service("127.0.0.2", accepts=["loopback"]),
    }
    ships(with_stages(workspace, base, good))
    summary = stopped_by(with_stages(workspace, base, {"local": service("localhost")}), "local")
    assert "listens on 127.0.0.1 only" in summary
    assert "accepts: [loopback]" in summary


def test_fault_45_the_image_hides_or_weakens_a_helper(workspace, derive, slim_base):
    base = derive(
        "WORKDIR /app\nENV PYTHONOPTIMIZE=1\nCOPY checks.py ./", {"checks.py": "def run(): pass"}, slim_base
    )

    def with_helper(name, expected):
        helper = f"import demo.core\ndef run():\n    assert demo.core.answer() == {expected}\n"
        scripts = {"limits": f"import {name}\n{name}.run()", name: helper}
        return with_stages(workspace, base, {"limits": {"helpers": [f"scripts/{name}.py"]}}, scripts)

    assert "`import checks` finds /app/checks.py" in stopped_by(with_helper("checks", 9), "limits")
    assert "exited 1" in stopped_by(with_helper("own_checks", 9), "limits")
    ships(with_helper("own_checks", 2))


GUARD = """\
    proved_by: answer
    edits:
      - {id: helper, file: demo/guard.py, copy: guard.py}
      - {id: text, file: demo/core.py, find: "LIMIT = 1", replace: "LIMIT = 2"}
    """


def test_fault_47_a_patch_is_not_proved_by_its_missing_helper(slim):
    later = 'edits:\n  - {id: more, file: demo/guard.py, find: "CAP = 2", replace: "CAP = 2; MORE = 1"}'
    slim.write({"overlays/fix/overlay.yaml": GUARD, "overlays/fix/guard.py": "CAP = 2\n"})
    slim.write({"overlays/later/overlay.yaml": later}).edit("images/mini/image.yaml", "[fix]", "[fix, later]")
    slim.write({"scripts/answer.py": "import demo.guard\nassert demo.guard.MORE\n"}).run("pin")
    summary = stopped_by(slim, "answer")
    assert "it also passes without the overlay fix" in summary
    assert "proves: files" in summary

    slim.write(
        {"scripts/answer.py": "import demo.core, demo.guard\nassert demo.core.answer() == demo.guard.CAP\n"}
    )
    assert "fails without fix" in ships(slim).summaries["answer"]

    slim.write({"scripts/answer.py": "import demo.guard\n"})
    slim.edit("overlays/fix/overlay.yaml", "edits:", "proves: files\nedits:")
    assert "fails without fix" in slim.run("verify", "--stage=answer", "--json").summaries["answer"]


def test_fault_47_nor_by_the_file_in_which_the_image_describes_itself(slim):
    slim.edit("overlays/fix/overlay.yaml", "edits:", "proved_by: answer\nedits:")
    slim.write({"scripts/answer.py": "import json\nassert json.load(open('/etc/imagegate.json'))['variant']"})
    slim.run("pin")
    assert slim.run("verify", "--json", status=4).reasons == {("failed", "answer")}


def test_fault_47_a_probe_that_dies_is_no_proof(workspace, derive, slim_base):
    dies = {
        "sitecustomize.py": "import os, demo.core\nif demo.core.LIMIT == 1 and 'STAGE' in os.environ: os._exit(1)"
    }
    base = derive(f"COPY sitecustomize.py {SITE}/\nENV PYTHONPATH={SITE}", dies, slim_base)
    with_stages(workspace, base, {"answer": {"env": {"STAGE": "1"}}})
    workspace.edit("overlays/fix/overlay.yaml", "edits:", "proved_by: answer\nedits:")
    assert "which proves nothing: the check ended with status 1" in stopped_by(workspace, "answer")
    assert conclusive(workspace) == {"answer": False}


def test_fault_50_a_stages_own_file_is_a_git_lfs_pointer(slim):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 9\n"
    slim.edit("images/mini/image.yaml", "scripts/answer.py", "scripts/answer.py, helpers: [golden.txt]")
    slim.write({"golden.txt": pointer}).run("pin")
    assert "golden.txt is a Git LFS pointer" in slim.run("verify", status=2).stderr
    slim.write({"golden.txt": "the truth"}).run("verify")


def test_fault_53_an_image_that_needs_a_writable_root(workspace, slim_base):
    stages = {"start": {"read_only": True, "user": "1234"}, "files": {"check": "files", "read_only": True}}
    with_stages(workspace, slim_base, stages, {"start": "open('/compiled', 'w').close()"})
    summary = stopped_by(workspace, "start")
    assert "Read-only file system: '/compiled'" in summary
    assert "remove `read_only`" in summary
    runs_from_tmp = (
        "import shutil, subprocess, sys\nsubprocess.check_call([shutil.copy(sys.executable, '/tmp'), '-V'])"
    )
    ships(workspace.write({"scripts/start.py": runs_from_tmp}))


@pytest.mark.parametrize(("cache", "is_set"), [("/tmp/cache", True), ("/cache", False)])
def test_fault_53_init_sets_read_only_where_the_image_passes_so(workspace, derive, slim_base, cache, is_set):
    starts = {"sitecustomize.py": f"open({cache!r}, 'w').close()"}
    base = derive(f"COPY sitecustomize.py {SITE}/\nENV PYTHONPATH={SITE}", starts, slim_base)
    for _ in range(2):
        workspace.run("init", ".", f"--base={base}")
    assert ("[zlib], read_only: true" in (workspace.root / "images/app/image.yaml").read_text()) == is_set
    workspace.run("verify", "--stage=imports")


def test_only_a_check_that_said_no_is_conclusive(workspace, derive, slim_base):
    base = derive('COPY server.py /\nENTRYPOINT ["python3", "/server.py"]', {"server.py": SERVER}, slim_base)
    service = {"check": "service", "port": 8000, "requests": [{"path": "/"}]}
    stages = {
        "host-no": {"check": "host", "command": ["false"]},
        "host-2": {"check": "host", "command": ["sh", "-c", "exit 2"]},
        "host-late": {"check": "host", "command": ["sleep", "60"], "timeout": 0.1},
        "crash": {**service, "args": ["crash"]},
        "sick": {**service, "args": ["sick"], "timeout": 1},
        "slow": {**service, "min_requests_per_second": 1e9},
    }
    with_stages(workspace, base, stages).run("verify", status=4)
    assert conclusive(workspace) == {name: name in ("host-no", "crash") for name in stages}
    assert "as in an earlier run" in workspace.run("verify", "--stage=slow", status=4).text
    assert conclusive(workspace)["slow"]


def test_another_stages_error_loses_no_failure(workspace, slim_base):
    floods = """\
        import os, time
        while not os.path.exists("/signals/scanned"):
            time.sleep(0.1)
        open("/.imagegate/out/flood", "wb").truncate(70 << 20)
        """
    stages = {
        "floods": {"mounts": [{"source": "signals", "target": "/signals"}]},
        "scan": {"check": "host", "command": ["sh", "-c", "touch signals/scanned; exit 1"]},
    }
    with_stages(workspace.write({"signals/.keep": ""}), slim_base, stages, {"floods": floods})
    assert "left more than 64 MiB" in workspace.run("verify", status=5).stderr
    assert conclusive(workspace) == {"scan": True}


def test_good_same_as_base_with_outputs_that_json_lacks(workspace, slim_base):
    outputs = "{'outputs': [float('-inf'), float('nan'), 2 ** 70, '\\ud83d']}"
    with_stages(
        workspace, slim_base, {"same": {"same_as_base": True}}, {"same": WRITE_RESULTS.format(outputs)}
    )
    assert "(control: base)" in workspace.run("verify").stderr
    workspace.edit("overlays/fix/overlay.yaml", "LIMIT = 2", "LIMIT = 3")
    workspace.run("pin")
    released = ships(workspace)
    assert released.ran == {"same"}
    assert "(control: base)" not in released.stderr


def test_good_stage_resolves_its_own_host_name(workspace, slim_base):
    script = """\
        import socket
        with socket.create_server((socket.gethostbyname(socket.gethostname()), 0)) as server:
            socket.create_connection((socket.getfqdn(), server.getsockname()[1])).close()
        """
    ships(with_stages(workspace, slim_base, {"ranks": {}}, {"ranks": script}))


def test_good_stage_reports_a_lone_surrogate(workspace, slim_base):
    half = "half \ud83d"
    results = {"summary": half, half: {"value": half, "unit": half}}
    with_stages(workspace, slim_base, {"tokens": {}}, {"tokens": WRITE_RESULTS.format(ascii(results))})
    assert ships(workspace).summaries["tokens"] == "half \\ud83d"
