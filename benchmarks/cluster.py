"""Stages on a Kubernetes cluster of one node, beside bare Jobs. `python benchmarks/cluster.py`, as root."""

import itertools
import json
import sys

from workbench import PROJECT, by_turns, header, row, seconds, workbench

sys.path.insert(0, str(PROJECT))
from tests.support import cluster as clusters

NUMBERS = itertools.count()
WAIT, MANY = 30, 20
SCRIPTS = {
    "quick": "import json\nassert json.loads('1') == 1\n",
    "waits": f"import time\nstarted = time.time()\ntime.sleep({WAIT})\nassert time.time() > started\n",
}


def bare_job(cluster, image):
    """What a script with kubectl does for one check: submit it, wait, read its output, and remove it."""
    name = f"bare-{next(NUMBERS)}"
    container = {"name": "check", "image": image, "command": ["python3", "-c", SCRIPTS["quick"]]}
    pod = {"restartPolicy": "Never", "automountServiceAccountToken": False, "containers": [container]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
    job["spec"] = {"backoffLimit": 0, "template": {"spec": pod}}

    def kubectl(*arguments, stdin=None):
        cluster.kubectl("--namespace=bench", *arguments, stdin=stdin)

    kubectl("create", "--validate=false", "--filename=-", stdin=json.dumps(job))
    kubectl("wait", "--for=condition=complete", "--timeout=120s", f"job/{name}")
    kubectl("logs", f"job/{name}")
    kubectl("delete", "--wait=false", f"job/{name}")


def measure(bench, cluster):
    bench.env["KUBECONFIG"] = str(cluster.namespace("bench"))
    for name, text in SCRIPTS.items():
        bench.write(f"scripts/{name}.py", text)
    stages = [{"name": "quick", "script": "scripts/quick.py"}]
    stages += [{"name": f"waits-{number}", "script": "scripts/waits.py"} for number in range(MANY)]
    variant = {"base": {"recipe": "debian"}, "runs_on": "kubernetes://", "stages": stages}
    bench.write("images/app/image.yaml", json.dumps(variant))
    bench.invoke("pin", "--variant=app")
    pushed = bench.invoke("push", "--variant=app", "--tag=v1")
    image = f"{pushed['reference'].removesuffix(':v1')}@{pushed['digest']}"

    def timed(work):
        cluster.until(lambda: not cluster.pods("bench"), "empty namespace")
        return seconds(work)

    def verify(*names):
        flags = [f"--stage={name}" for name in names]
        ran = bench.invoke("verify", "--variant=app", "--image=v1", "--force", *flags)["stages"]
        assert [(stage["result"], stage["cached"]) for stage in ran] == [("passed", False)] * len(names)

    # The node pulls the image here.
    verify("quick")
    a, b = by_turns(
        7, lambda: timed(lambda: verify("quick")), lambda: timed(lambda: bare_job(cluster, image))
    )
    work = "`verify --image` with one quick stage, against a bare Job"
    row(work, f"{a:.2f} s", f"{b:.2f} s", f"{a / b:.2f}x the time", "at most 1.5x", a / b <= 1.5)

    waiting = [stage["name"] for stage in stages[1:]]
    a, b = by_turns(1, lambda: timed(lambda: verify(*waiting)), lambda: timed(lambda: verify(waiting[0])))
    work = f"{MANY} stages that each wait {WAIT} s, against one"
    # In less than twice the wait, all of them must have been running at one moment.
    row(work, f"{a:.1f} s", f"{b:.1f} s", f"{a / b:.2f}x the time", f"under {2 * WAIT} s", a < 2 * WAIT)


if __name__ == "__main__":
    header()
    with workbench() as bench, clusters.running() as cluster:
        measure(bench, cluster)
