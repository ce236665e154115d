"""Stages in containers: what passes, what does not, and what is run again."""

import json

import pytest

from tests.support import images
from tests.support.images import SITE

WRITE_RESULTS = "import json, os; json.dump({}, open(os.environ['IMAGEGATE_RESULTS'], 'w'))"


def with_stages(workspace, base, stages, scripts=None, **more):
    """A pinned variant with these stages. A stage with no `check` runs the script of its own name."""
    listed = [
        {"name": name, **({} if "check" in keys else {"script": f"scripts/{name}.py"}), **keys}
        for name, keys in stages.items()
    ]
    variant = {"base": base, "overlays": ["fix"], "stages": listed, **more}
    files = {f"scripts/{name}.py": text for name, text in (scripts or {}).items()}
    workspace.write({**images.mini_files(base), **files, "images/mini/image.yaml": json.dumps(variant)})
    workspace.run("pin")
    return workspace


def test_stages_need_no_shell_and_ignore_the_entry_point(workspace, derive):
    base = derive(
        """RUN python3 -m compileall -q /usr/local/lib && mkdir -m 555 /srv/app && rm /bin/sh /bin/bash /bin/dash
        USER 1234:1234
        WORKDIR /srv/app
        ENV PYTHONOPTIMIZE=2
        ENTRYPOINT ["/bin/true"]
        CMD ["serve"]"""
    )
    scripts = {
        "seen": "import os; assert (os.getuid(), os.getcwd()) == (1234, '/srv/app')",
        "asserts": "assert 1 == 2",
    }
    stages = {"files": {"check": "files"}, "answer": {}, "seen": {}, "asserts": {}}
    outcome = with_stages(workspace, base, stages, scripts).run("verify", "--json", status=4)
    assert outcome.stages == {"files": "passed", "answer": "passed", "seen": "passed", "asserts": "failed"}
    assert "AssertionError" in outcome.stderr
    assert "invoke verify --variant=mini --stage=asserts" in outcome.stderr


def test_only_the_probes_own_report_is_a_pass(mini, derive):
    mini.run("pin")
    image = mini.run("build-image", "--json").json["image"]
    silent = derive("RUN ln -s /bin/true /usr/local/bin/python3", base=image)
    outcome = mini.run("verify", f"--image={silent}", "--json", status=4)
    assert set(outcome.summaries.values()) == {"the check ended with status 0 and reported no result"}

    for leaves in ("import os; os._exit(0)", "import sys; sys.exit(0)"):
        left = derive(f"COPY __init__.py {SITE}/demo/", {"__init__.py": leaves}, image)
        assert mini.run("verify", f"--image={left}", "--stage=imports", "--json", status=4).reasons == {
            ("failed", "imports")
        }


def test_measurements_are_held_to_their_limits(workspace, small_base):
    results = {
        "within": "{'error': {'value': 1e-5, 'max': 1e-4}, 'tokens': 16}",
        "beyond": "[{'name': 'error', 'value': 0.3, 'limit': 1e-4}]",
        "nan": "{'error': {'value': float('nan'), 'max': 1e-4}}",
        "misspelt": "{'error': {'value': 0.3, 'maximum': 1e-4}}",
    }
    scripts = {name: WRITE_RESULTS.format(value) for name, value in results.items()}
    with_stages(workspace, small_base, {name: {} for name in scripts}, scripts)
    outcome = workspace.run("verify", "--json", status=4)
    assert outcome.reasons == {("failed", "beyond"), ("failed", "nan"), ("failed", "misspelt")}
    assert outcome.summaries["beyond"] == "error = 0.3 (at most 0.0001)"
    assert "`maximum`" in outcome.summaries["misspelt"]
    assert outcome.json["stages"][0]["measurements"] == [
        {"name": "error", "value": 1e-5, "max": 1e-4},
        {"name": "tokens", "value": 16},
    ]


def test_a_stage_gets_its_settings_and_nothing_of_another(workspace, small_base, tmp_path):
    weights = tmp_path / "weights"
    weights.mkdir()
    (weights / "model.bin").write_text("weights")
    text = "a 'b' \"c\" $HOME \\n {{ x }}\nnext line"
    given = f"""\
        import os, shutil, socket, sys
        assert sys.argv[1:] == [{text!r}, ""] and os.environ["TEXT"] == {text!r}
        assert (os.getuid(), os.getgid()) == (77, 88)
        assert shutil.disk_usage("/dev/shm").total == 200 << 20
        assert open("/weights/model.bin").read() == "weights"
        assert os.statvfs("/weights").f_flag & os.ST_RDONLY
        open("/tmp/left-behind", "w").close()
        """
    plain = """\
        import os, socket
        assert "TEXT" not in os.environ and not os.path.exists("/tmp/left-behind")
        interfaces = os.listdir("/sys/class/net")
        assert "lo" in interfaces and "eth0" not in interfaces
        """
    settings = {
        "args": [text, ""],
        "env": {"TEXT": text},
        "user": "77:88",
        "shm_size": "200m",
        "mounts": [{"source": str(weights), "target": "/weights"}],
    }
    with_stages(workspace, small_base, {"given": settings, "plain": {}}, {"given": given, "plain": plain})
    assert workspace.run("verify", "--stage=given", "--json").stages == {"given": "passed"}
    assert workspace.run("verify", "--stage=plain", "--json").stages == {"plain": "passed"}

    (weights / "model.bin").unlink()
    weights.rmdir()
    assert str(weights) in workspace.run("verify", "--stage=given", "--force", status=5).stderr


def test_only_what_changed_runs_again(mini):
    mini.run("pin")
    assert mini.run("verify", "--json").ran == {"files", "imports", "answer"}
    assert mini.run("verify", "--json").ran == set()

    script = mini.root / "scripts/answer.py"
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    assert mini.run("verify", "--json").ran == set()
    mini.edit("scripts/answer.py", "import demo.core", "import demo.core  # changed")
    assert mini.run("verify", "--json").ran == {"answer"}
    mini.edit("images/mini/image.yaml", "[demo.core]", "[demo.core, json]")
    assert mini.run("verify", "--json").ran == {"imports"}
    assert mini.run("verify", "--stage=files", "--force", "--json").ran == {"files"}

    mini.edit("images/mini/image.yaml", "overlays:", "env: {ANY: change}\noverlays:")
    assert mini.run("verify", "--json").ran == {"files", "imports", "answer"}


def test_a_pass_does_not_stand_on_another_device_or_under_other_pins(mini, engine):
    mini.run("pin")
    image = mini.run("verify", "--stage=answer", "--json").json["image"]
    again = ("verify", f"--image={image}", "--stage=answer", "--json")
    assert mini.run(*again).ran == set()
    mini.edit("images/mini/image.yaml", "answer.py", f"answer.py, runs_on: '{engine.host}'")
    assert mini.run(*again).ran == {"answer"}
    mini.edit("overlays/fix/overlay.yaml", "LIMIT = 2", "LIMIT = 3")
    mini.run("pin")
    assert mini.run(*again).ran == {"answer"}


def test_a_later_failure_replaces_a_pass_and_is_never_reused(workspace, small_base):
    with_stages(workspace, small_base, {"scan": {"check": "host", "command": ["test", "-e", "clean"]}})
    workspace.write({"clean": ""}).run("verify")
    (workspace.root / "clean").unlink()
    workspace.run("verify", "--force", status=4)
    assert workspace.run("verify", "--json", status=4).ran == {"scan"}
    assert workspace.run("release", "--to=stable", "--json", status=4).reasons == {("failed", "scan")}


def test_a_host_stage_gets_the_exact_image(workspace, small_base, engine):
    stages = {
        "scan": {"check": "host", "command": ["sh", "-c", 'echo "$0 $IMAGEGATE_IMAGE" > seen', "{image}"]},
        "absent": {"check": "host", "command": ["no-such-scanner", "{image}"]},
    }
    outcome = with_stages(workspace, small_base, stages).run("verify", "--json", status=5)
    assert outcome.stages == {"scan": "passed", "absent": "not-run"}
    assert (workspace.root / "seen").read_text().split() == [engine.inspect(outcome.json["image"]).id] * 2


def test_a_host_stage_reports_measurements_as_a_script_does(workspace, slim_base):
    def writing(results):
        return {
            "check": "host",
            "command": ["sh", "-c", 'echo "$0" > "$IMAGEGATE_RESULTS"', json.dumps(results)],
        }

    stages = {
        "good": writing({"score": {"value": 0.945, "better": "higher"}}),
        "low": writing({"score": {"value": 0.895, "min": 0.9}}),
        "unread": writing({"score": {"value": 0.945, "better": "more"}}),
    }
    outcome = with_stages(workspace, slim_base, stages).run("verify", "--json", status=4)
    assert outcome.reasons == {("failed", "low"), ("failed", "unread")}
    assert outcome.json["stages"][0]["measurements"] == [
        {"name": "score", "value": 0.945, "better": "higher"}
    ]
    assert outcome.summaries["low"] == "score = 0.895 (at least 0.9)"
    assert '"higher" or "lower"' in outcome.summaries["unread"]


def test_fault_19_no_gpu_is_not_run_and_blocks_the_channel(workspace, slim_base):
    stages = {"files": {"check": "files"}, "answer": {"needs": "gpu"}}
    # No device arrives, and the engine gives no error: as with a bad index on Iluvatar's runtime.
    device = {"files": ["/dev/null"], "count_with": "builtins:int"}
    with_stages(workspace, slim_base, stages, device=device)
    outcome = workspace.run("verify", "--json", status=5)
    assert outcome.stages == {"files": "passed", "answer": "not-run"}
    assert "needs a GPU" in outcome.json["error"]
    workspace.run("release", "--tag=1", "--to=dev")
    refused = workspace.run("promote", "--tag=1", "--to=stable", "--json", status=4)
    assert refused.reasons == {("not-run", "answer")}

    workspace.edit("images/mini/image.yaml", "builtins:int", "demo.core:answer")
    assert workspace.run("verify", "--json").stages == {"files": "passed", "answer": "passed"}


def test_fault_19_a_check_that_hangs_or_is_killed_for_memory_fails(workspace, small_base):
    scripts = {
        "hangs": "import time; time.sleep(600)",
        "grows": "data = b'x' * (400 << 20)",
        "hides": "import subprocess; subprocess.call(['python3', '-c', 'b\"x\" * (400 << 20)'])",
    }
    limit = {"memory": "100m"}
    stages = {"hangs": {"timeout": 1}, "grows": limit, "hides": limit, "answer": {**limit, "timeout": 300}}
    outcome = with_stages(workspace, small_base, stages, scripts).run("verify", "--json", status=4)
    assert outcome.reasons == {("failed", "hangs"), ("failed", "grows"), ("failed", "hides")}
    assert outcome.summaries["hangs"] == "timed out after 1 s"
    assert outcome.summaries["grows"] == "killed for using too much memory (the limit is 100m)"


@pytest.mark.parametrize(("mode", "status"), [("600", 4), ("644", 0)])
def test_fault_28_an_image_that_works_only_as_root(workspace, derive, mode, status):
    base = derive(f"RUN chmod {mode} {SITE}/demo/core.py")
    imports = {"check": "imports", "modules": ["demo.core"]}
    stages = {"as-root": imports, "deployed": {**imports, "user": "2000"}}
    outcome = with_stages(workspace, base, stages).run("verify", "--json", status=status)
    assert outcome.stages == {"as-root": "passed", "deployed": "failed" if status else "passed"}
    assert ("Permission denied" in outcome.summaries["deployed"]) == bool(status)


def test_a_log_is_bounded_and_its_end_is_kept(workspace, small_base):
    script = "for n in range(30_000): print('x' * 100)\nraise SystemExit('the last word')"
    outcome = with_stages(workspace, small_base, {"noisy": {}}, {"noisy": script}).run("verify", status=4)
    assert "the last word" in outcome.stderr
    assert len(outcome.stderr) < 10_000


def test_a_patch_proves_itself_anew_for_each_check(mini):
    def verdict(script, status):
        mini.write({"scripts/answer.py": f"import demo.core; {script}"})
        return mini.run("verify", "--stage=answer", "--json", status=status).summaries["answer"]

    mini.run("pin")
    verdict("pass", status=0)
    mini.edit("overlays/fix/overlay.yaml", "edits:", "proved_by: answer\nedits:")
    assert "that patch is no longer needed, or this check is too weak" in verdict("pass", status=4)
    assert "fails without fix" in verdict("assert demo.core.answer() == 2", status=0)
    assert "which proves nothing" in verdict("exit(0 if demo.core.answer() == 2 else 2)", status=4)

    mini.edit("overlays/fix/overlay.yaml", "proved_by: answer", "proved_by: anwser")
    assert "Did you mean 'answer'?" in mini.run("verify", status=2).stderr


def test_outputs_are_compared_with_the_unpatched_base(workspace, small_base):
    scripts = {
        "same": WRITE_RESULTS.format("{'outputs': [1, 2]}"),
        "differs": "import demo.core; " + WRITE_RESULTS.format("{'outputs': [demo.core.answer()]}"),
        "silent": "",
    }
    with_stages(workspace, small_base, {name: {"same_as_base": True} for name in scripts}, scripts)
    outcome = workspace.run("verify", "--json", status=4)
    assert outcome.reasons == {("failed", "differs"), ("failed", "silent")}
    assert "[2] against [1]" in outcome.summaries["differs"]


SERVER = """\
import http.server, json, os, signal, sys
import demo.core

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(500 if "sick" in sys.argv else 200)
        self.end_headers()

    def do_POST(self):
        given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()
        self.wfile.write(json.dumps({"products": [given["n"] * demo.core.answer()]}).encode())

if "crash" in sys.argv:
    sys.exit("no model here")
if "deaf" not in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(3 if "messy" in sys.argv else 0))
http.server.HTTPServer(("0.0.0.0", 8000), Handler).serve_forever()
"""


def test_a_service_starts_answers_and_stops(workspace, derive):
    base = derive('COPY server.py /\nENTRYPOINT ["python3", "/server.py"]', {"server.py": SERVER})

    def service(expected=42, **more):
        request = {"path": "/times", "json": {"n": 21}, "expect": {"products.0": expected}}
        return {"check": "service", "port": 8000, "requests": [request], **more}

    stages = {
        "good": service(min_requests_per_second=0.01),
        "wrong": service(expected=21),
        "slow": service(min_requests_per_second=1e9),
        "sick": service(args=["sick"], timeout=1),
        "crash": service(args=["crash"]),
        "deaf": service(args=["deaf"], stop_timeout=1),
        "messy": service(args=["messy"]),
    }
    outcome = with_stages(workspace, base, stages).run("verify", "--json", status=4)
    assert outcome.reasons == {("failed", name) for name in stages if name != "good"}
    said = outcome.summaries
    assert said["good"].endswith("stopped on SIGTERM")
    assert said["wrong"] == "/times: expected products.0 = 21, got 42"
    assert "at least 1e+09" in said["slow"]
    assert "/health was not healthy after 1 s" in said["sick"]
    assert said["crash"] == "the entry point exited 1 before it was asked to"
    assert "no model here" in outcome.stderr
    assert "still running 1 s after SIGTERM" in said["deaf"]
    assert said["messy"] == "exited 3 on SIGTERM"
