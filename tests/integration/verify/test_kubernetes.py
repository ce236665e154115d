"""Stages on a real cluster of one node, run by an account that has the manual's Role and no more."""

import json
import secrets
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from imagegate.reference import Reference
from imagegate.registry import embedded
from tests.integration.conftest import stop_registry
from tests.support import cluster as clusters
from tests.support import fake_server, images
from tests.support.waiting import WAITS_FOR_GO, until
from tests.support.workspace import Outcome, Workspace

NO_DOCKER = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
SERVE = """\
import os, signal
import demo.core, fake

def get(self, get=fake.Handler.do_GET):
    if self.path != "/answer":
        return get(self)
    if demo.core.answer() == 3:
        open("/tmp/kernel.so", "w").close()
    self.reply(200, {"answer": demo.core.answer()})

fake.Handler.do_GET = get
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
fake.FakeServer(("0.0.0.0", 8000), ["no-done"] * (demo.core.answer() == 3)).serve_forever()
"""
SCRIPTS = {
    "scripts/answer.py": "import demo.core\nassert demo.core.answer() == 2\n",
    # More than a ConfigMap takes goes in, and more than the kubelet keeps of a log comes out.
    "scripts/large.py": """\
        import json, os, pathlib
        text = pathlib.Path(__file__).with_name("large.txt").read_text()
        print("\\n".join([text] * 4))
        with open(os.environ["IMAGEGATE_RESULTS"], "w") as file:
            json.dump({"summary": f"{len(text)} characters, ending in {text[-8:]}", "outputs": text}, file)
        """,
    "scripts/large.txt": secrets.token_hex(1_500_000),
    "scripts/settings.py": """\
        import os, shutil, socket
        assert (os.getuid(), os.getgid()) == (1234, 5678)
        assert os.environ["TEXT"] == "$(TEXT) $$ $"
        assert os.statvfs("/").f_flag & os.statvfs("/data").f_flag & os.ST_RDONLY
        open("/tmp/scratch", "w").close()
        assert shutil.disk_usage("/dev/shm").total == 96 << 20
        assert open("/data/deep/file").read() == open("/one").read() == "content"
        assert not os.path.exists("/var/run/secrets") and "IMAGEGATE_KEY" not in os.environ
        socket.gethostbyname(socket.gethostname())
        """,
    "data/deep/file": "content",
    "scripts/hungry.py": "import demo.core\nassert b'x' * (400 << 20 if demo.core.answer() == 3 else 1)\n",
    "scripts/slow.py": "import demo.core, time\ntime.sleep(600 * (demo.core.answer() == 3))\n",
    "scripts/waits.py": WAITS_FOR_GO,
}
SERVICE = {"port": 8000, "requests": [{"path": "/answer", "expect": {"answer": 2}}]}
EVERY_KIND = {
    "files": {"check": "files"},
    "libraries": {"check": "libraries", "modules": ["_json"]},
    "answer": {"script": "scripts/answer.py"},
    "large": {"script": "scripts/large.py", "helpers": ["scripts/large.txt"], "same_as_base": True},
    "settings": {
        "script": "scripts/settings.py",
        "user": "1234:5678",
        "env": {"TEXT": "$(TEXT) $$ $"},
        "read_only": True,
        "shm_size": "96m",
        "mounts": [{"source": "data", "target": "/data"}, {"source": "data/deep/file", "target": "/one"}],
    },
    "hungry": {"script": "scripts/hungry.py", "memory": "200m"},
    "slow": {"script": "scripts/slow.py", "timeout": 12},
    "service": {"check": "service", **SERVICE},
    "warm": {"check": "warm", "port": 8000, "requests": [{"path": "/answer"}]},
    "serving": {
        "check": "serving",
        "port": 8000,
        "against": "stable",
        "long_prompt": 0,
        "prompts": ["Hello"],
        "max_slowdown": 100,
    },
}


@pytest.fixture(scope="module")
def cluster():
    with clusters.running() as started:
        yield started


@pytest.fixture(scope="module")
def home(tmp_path_factory, engine):
    """The state folder, and so the registry, that all of these tests share."""
    env = {**engine.cli_env, "IMAGEGATE_HOME": str(tmp_path_factory.mktemp("home")), "IMAGEGATE_KEY": ""}
    yield env
    stop_registry(Workspace(Path(), env))


@pytest.fixture(scope="module")
def base(engine, slim_base, home):
    """A server that does not run as root, in the registry."""
    steps = f'FROM {slim_base}\nCOPY *.py {images.SITE}/\nUSER 1000\nENTRYPOINT ["python3", "-m", "serve"]'
    name = images.build(
        engine, steps, {"fake.py": Path(fake_server.__file__).read_bytes(), "serve.py": SERVE}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IMAGEGATE_HOME", home["IMAGEGATE_HOME"])
        reference = Reference(embedded.start(), "vendor/server", "1")
    images.push(engine, name, reference)
    yield str(reference)
    engine.remove(name)


class Team(Workspace):
    """A release repository of one variant, with a namespace of the same name."""

    def define(self, stages, **keys):
        listed = [{"name": name, **settings} for name, settings in stages.items()]
        variant = {"base": self.base, "runs_on": "kubernetes://", "stages": listed, **keys}
        return self.write({f"images/{self.name}/image.yaml": json.dumps(variant)})

    def patch(self, text):
        edit = {"id": "limit", "file": "demo/core.py", "find": "LIMIT = 1", "replace": text}
        return self.write({"overlays/fix/overlay.yaml": json.dumps({"proved_by": "answer", "edits": [edit]})})

    @contextmanager
    def started(self, *arguments, env=None):
        """As `start`, but a failed assertion does not wait for stages that wait for the test."""
        with self.start(*arguments, env=env) as child:
            try:
                yield child
            finally:
                child.kill()

    def waiting_pods(self):
        """The names of the pods that are running WAITS_FOR_GO."""
        running = [
            p["metadata"]["name"] for p in self.cluster.pods(self.name) if p["status"]["phase"] == "Running"
        ]
        path = f"/api/v1/namespaces/{self.name}/pods"
        return [
            name
            for name in running
            if "waiting" in self.cluster.request("GET", f"{path}/{name}/log?container=stage").text
        ]

    def await_empty(self):
        self.cluster.until(
            lambda: not self.cluster.jobs(self.name) + self.cluster.pods(self.name), "empty namespace"
        )


@pytest.fixture
def team(tmp_path, cluster, home, base):
    def make(name, labels=None):
        made = Team(tmp_path / name, {**home, "KUBECONFIG": str(cluster.namespace(name, labels))})
        made.name, made.cluster, made.base = name, cluster, base
        return made.write({"imagegate.yaml": "channels: {stable: {requires: all}}", **SCRIPTS})

    return make


@pytest.fixture
def gate(tmp_path):
    """A folder of the node, and a stage that waits for the file `go` in it."""
    (folder := tmp_path / "gate").mkdir()
    return folder, {"script": "scripts/waits.py", "mounts": [{"source": str(folder), "target": "/gate"}]}


def ended(child):
    stdout, stderr = child.communicate()
    return Outcome(child.returncode, stdout, stderr)


def test_a_patch_goes_to_stable_with_the_results_that_docker_gives(team, tmp_path):
    app = team("app", RESTRICTED).patch("LIMIT = 2").define(EVERY_KIND, overlays=["fix"], runs_on=None)
    app.run("pin")
    first = app.run("release", "--tag=v1", "--to=stable", "--json")

    runner = {**NO_DOCKER, "IMAGEGATE_CACHE": str(tmp_path / "empty-cache")}
    app.patch("LIMIT = 1 + 1").define(EVERY_KIND, overlays=["fix"]).run("pin", env=runner)
    good = app.run("release", "--tag=v2", "--to=stable", "--json", env=runner)
    assert good.stages == first.stages == dict.fromkeys(EVERY_KIND, "passed")
    assert good.ran == set(EVERY_KIND) and "warning" not in good.stderr
    assert "answers as stable does" in good.summaries["serving"]
    assert {**good.summaries, "serving": ""} == {**first.summaries, "serving": ""}
    assert app.run("resolve", "--channel=stable", "--json").json["digest"] == good.json["digest"]
    for stage in good.json["stages"]:
        pod = stage["pods"][0]
        assert (stage["device"], pod["node"]) == ("cpu on kubernetes://test/app", clusters.NODE)
        assert pod["digest"] == good.json["digest"] and pod["network"].startswith("denied by")
    assert app.run("verify", "--image=v2", "--json", env=NO_DOCKER).ran == {"settings"}

    app.patch("LIMIT = 3").run("pin", env=runner)
    twin = app.run("release", "--tag=v3", "--to=stable", "--json", env=runner, status=4)
    failed = {"answer", "hungry", "slow", "service", "warm", "serving"}
    assert twin.reasons == {("failed", name) for name in failed}
    on_docker = app.run("verify", "--runs-on=default", "--json", status=4)
    assert on_docker.ran == set(EVERY_KIND)
    assert (twin.stages, twin.summaries) == (on_docker.stages, on_docker.summaries)
    assert "no registry" in app.run("verify", "--image=v3", env=NO_DOCKER, status=2).stderr
    app.await_empty()


def test_gpu_stages_wait_their_turn_and_must_find_their_device(team, cluster, gate):
    folder, waits = gate
    stages = {f"gpu-{number}": {**waits, "needs": "gpu"} for number in range(4)}
    app = team("gpus").define(stages, kubernetes={"queue_timeout": 4})
    app.run("pin")
    none = app.run("release", "--tag=v1", "--json", status=5)
    assert set(none.stages.values()) == {"not-run"} and "tag" not in none.json
    assert all("Insufficient nvidia.com/gpu" in summary for summary in none.summaries.values())

    cluster.feign_gpus(2)
    feigned = app.define(stages).run("verify", "--stage=gpu-0", "--json", status=5)
    assert feigned.summaries["gpu-0"].startswith("needs a GPU, and its pod on the node localhost sees 0")

    # A function of the base, which returns 1.
    app.define(stages, device={"resource": "nvidia.com/gpu", "count_with": "demo.core:answer"})
    with app.started("verify", "--json") as child:
        until(lambda: len(app.waiting_pods()) == 2 and len(cluster.pods("gpus")) == 4, child)
        assert sum("nodeName" in pod["spec"] for pod in cluster.pods("gpus")) == 2
        (folder / "go").touch()
        done = ended(child)
    assert done.stages == dict.fromkeys(stages, "passed"), done.text
    assert "waits: not scheduled: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu" in done.stderr
    assert {stage["pods"][0]["gpu"] for stage in done.json["stages"]} == {"1 x GPU"}


def test_trouble_in_mid_run_gives_no_false_result_and_leaves_nothing(team, cluster, gate):
    folder, waits = gate
    # This server never gets healthy, so its client is still at work when the pod goes.
    server = {"check": "service", **SERVICE, "port": 8001}
    stages = {"deleted": waits, "evicted": server, "survives": waits}
    app = team("trouble").define(stages, kubernetes={"lease": 5})
    app.run("pin")
    app.run("push", "--tag=v1")
    command = ("verify", "--image=v1", "--json")

    for number in (signal.SIGKILL, signal.SIGINT):
        with app.started(*command, "--stage=survives", env=NO_DOCKER) as child:
            until(app.waiting_pods, child)
            child.send_signal(number)
            assert ended(child).status in (-signal.SIGKILL, 130)
        assert len(cluster.jobs("trouble")) == (number == signal.SIGKILL)
        app.await_empty()

    with app.define(stages).started(*command, env=NO_DOCKER) as child:
        until(lambda: len(app.waiting_pods()) == 2, child)
        until(lambda: all(pod["status"]["phase"] == "Running" for pod in cluster.pods("trouble")), child)
        cluster.kill_api_server()
        cluster.start_api_server()
        names = {
            p["metadata"]["labels"]["dev.imagegate.stage"]: p["metadata"]["name"]
            for p in cluster.pods("trouble")
        }
        path = "/api/v1/namespaces/trouble/pods"
        cluster.request("DELETE", f"{path}/{names['deleted']}")
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": names["evicted"]}}
        cluster.request("POST", f"{path}/{names['evicted']}/eviction", eviction)
        (folder / "go").touch()
        done = ended(child)
    assert (done.status, done.stages) == (
        5,
        {"deleted": "not-run", "evicted": "not-run", "survives": "passed"},
    )
    assert "was deleted" in done.summaries["deleted"] and "Evict" in done.summaries["evicted"]
    assert [stage["pods"][0]["name"] for stage in done.json["stages"]] == [names[name] for name in stages]
    app.await_empty()


def test_a_claim_is_mounted_and_what_the_cluster_refuses_is_explained(team, cluster, gate):
    folder, waits = gate
    (folder / "go").touch()
    storage = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    volume = {**storage, "capacity": {"storage": "1Mi"}, "hostPath": {"path": str(folder)}}
    claim = {**storage, "resources": {"requests": {"storage": "1Mi"}}}
    stages = {
        "claim": {**waits, "mounts": [{"source": "models", "target": "/gate"}]},
        "root": {"check": "files", "user": "0"},
    }
    app = team("refusals", RESTRICTED).define(stages, kubernetes={"pod_template": "pod.yaml"})
    cluster.request("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "models"}, "spec": volume})
    path = "/api/v1/namespaces/refusals/persistentvolumeclaims"
    cluster.request("POST", path, {"metadata": {"name": "models"}, "spec": claim})
    app.write({"pod.yaml": "spec: {tolerations: [{key: gpu, operator: Exists}]}"}).run("pin")
    done = app.run("verify", "--json", status=5)
    assert done.stages == {"claim": "passed", "root": "not-run"}
    assert 'violates PodSecurity "restricted' in done.summaries["root"]
    app.edit("pod.yaml", "operator", "operater")
    assert "tolerations[0].operater" in app.run("verify", "--stage=claim", status=2).stderr

    def diagnosis(place):
        checks = (
            app.define(stages, runs_on=place)
            .run("doctor", "--json", status=None, env=NO_DOCKER)
            .json["checks"]
        )
        return next((c["result"], c["detail"]) for c in checks if c["name"] == f"cluster {place}")

    assert diagnosis("kubernetes://test/refusals")[0] == "ok"
    result, detail = diagnosis("kubernetes://test/default")
    assert result == "problem" and "may not create jobs" in detail
