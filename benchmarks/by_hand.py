"""The baseline: the cpu variant built, checked and pushed as a careful team would, with `docker` alone.

It keeps BuildKit's cache and the registry's layers. Its checks are the variant's own scripts, on the image
and on the same unpatched controls, and the usual commands in place of the built-in ones. It has no PTX
check, and signs and promotes nothing.
"""

import shlex

import yaml

from imagegate.config.repository import Repository
from imagegate.image.build.controls import build_controls
from imagegate.image.proofs import UNPATCHED, needed_controls
from imagegate.image.variant import Variant

NAME = "localhost/imagegate-benchmark/by-hand:1"
LIBRARIES = """\
cd /usr/local/lib/python3*/dist-packages && find {} -name '*.so*' -type f | xargs -n1 ldd -r >/dev/null 2>&1
"""
CLIENT = """\
import json, time, urllib.request
while True:
    try:
        urllib.request.urlopen("http://127.0.0.1:8000/health")
        break
    except OSError:
        time.sleep(0.1)
body = json.dumps({"model": "/model", "prompt": "hi", "max_tokens": 4}).encode()
request = urllib.request.Request("http://127.0.0.1:8000/v1/completions", body, {"Content-Type": "application/json"})
assert json.load(urllib.request.urlopen(request))["choices"]
"""


class ByHand:
    def __init__(self, bench):
        self.bench = bench
        target = Variant.load(Repository(bench.root), "cpu")
        self.stages = {stage.name: stage for stage in target.stages}
        controls = build_controls(target, needed_controls(target))
        self.controls = {key: control.in_engine().handle for key, control in controls.items()}
        self.render()

    def render(self):
        self.bench.invoke("render", "--variant=cpu")

    def build(self):
        self.bench.docker("build", "--network=none", f"--tag={NAME}", "build/context/cpu")

    def check(self):
        pins = yaml.safe_load((self.bench.root / "pins/cpu.yaml").read_text())
        paths = shlex.join(places[0] for places in pins["locations"].values())
        self._run(NAME, "sh", "-c", f"for f in {paths}; do [ ! -e $f ] || sha256sum $f; done")
        self._run(NAME, "python3", "-c", f"import {', '.join(self.stages['imports'].modules)}")
        self._run(NAME, "sh", "-c", LIBRARIES.format(" ".join(self.stages["libraries"].packages)))
        self._run(NAME, "python3", "/scripts/check_gdn.py")
        [unproved] = (image for key, image in self.controls.items() if key != UNPATCHED)
        self._run(unproved, "python3", "/scripts/check_gdn.py", status=4)
        for image in (NAME, self.controls[UNPATCHED]):
            self._run(image, "python3", "/scripts/check_model.py")
        server = self.bench.docker("run", "--detach", "--rm", "--network=none", NAME)
        try:
            self.bench.docker("exec", server, "python3", "-c", CLIENT)
        finally:
            self.bench.docker("stop", server)

    def release(self, repository):
        self.build()
        self.check()
        self.bench.docker("tag", NAME, f"{repository}:by-hand")
        self.bench.docker("push", f"{repository}:by-hand")

    def _run(self, image, program, *arguments, status=0):
        options = ["--rm", "--network=none", f"--volume={self.bench.root}/scripts:/scripts:ro"]
        self.bench.docker("run", *options, f"--entrypoint={program}", image, *arguments, status=status)
