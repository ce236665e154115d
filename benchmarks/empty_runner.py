"""A one-line patch from an empty runner, beside Docker and crane. `python benchmarks/empty_runner.py [GIGABYTES]`."""

import contextlib
import itertools
import json
import os
import select
import socket
import socketserver
import sys
import tarfile
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from workbench import PROJECT, by_turns, header, row, seconds, workbench

from imagegate.config.repository import Repository
from imagegate.engine.hosts import private
from imagegate.image.base.recipes import build_recipe, load_recipe
from imagegate.reference import Reference

sys.path.insert(0, str(PROJECT))
from tests.support import tools
from tests.support.registries import serve_registry

PATCHED = "/usr/lib/python3.11/http/server.py"
LINE = 'DEFAULT_ERROR_CONTENT_TYPE = "text/html;charset=utf-8"'
NUMBERS = itertools.count()
# Real files, so that they compress and unpack as an image's do.
COPIES = "for n in $(seq {count}); do mkdir -p /opt/{layer}/$n && cp -a /usr /opt/{layer}/$n/; done"
LAYERS = 4


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the registry, and counts their bytes in both directions."""

    daemon_threads, request_queue_size = True, 64

    def __init__(self, behind):
        super().__init__(("127.0.0.1", 0), None)
        self.host, self.behind, self.moved = f"127.0.0.1:{self.server_address[1]}", behind, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        with socket.create_connection(self.behind.split(":")) as server, contextlib.suppress(OSError):
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (ready := select.select([client, server], [], [])[0][0]).recv(1 << 20):
                self.moved.append(len(data))
                (server if ready is client else client).sendall(data)


def vendor_base(bench, name, size):
    """Pushes a base of at least `size` bytes, and returns its reference by digest, and its size."""
    image = build_recipe(bench.engine, load_recipe(Repository(bench.root), "debian"))
    step, local = image.size, f"localhost/imagegate-benchmark/{name}:1"
    bench.engine.tag(image, Reference.parse(local))
    while (lacking := size - image.size) > 0:
        count = max(1, min(lacking, size // LAYERS) // step)
        script = COPIES.format(count=count, layer=len(image.layers))
        # Not through BuildKit, whose cache would keep these gigabytes after the image is gone.
        container = bench.docker("run", "--detach", "--network=none", image.id, "sh", "-c", script)
        bench.docker("wait", container)
        image = bench.engine.inspect(bench.docker("commit", container, local))
        bench.docker("rm", container)
    bench.write(f"images/vendor-{name}/image.yaml", f"base: {local}\n")
    bench.invoke("pin", f"--variant=vendor-{name}")
    pushed = bench.invoke("push", f"--variant=vendor-{name}", "--tag=1", "--allow-dirty")
    return Reference.parse(pushed["reference"]).with_digest(pushed["digest"]), image.size


def edit(bench):
    changed = LINE.replace("utf-8", f"utf-8;n={next(NUMBERS)}")
    edits = [{"id": "one", "file": "http/server.py", "find": LINE, "replace": changed}]
    bench.write("overlays/line/overlay.yaml", json.dumps({"edits": edits}))
    return changed


def ours(bench, variant, relay, moved):
    edit(bench)
    with tempfile.TemporaryDirectory() as own:
        places = {"IMAGEGATE_HOME": f"{own}/home", "IMAGEGATE_CACHE": f"{own}/cache"}
        runner = replace(bench, env={**bench.env, **places, "DOCKER_HOST": f"unix://{own}/none"})
        relay.moved.clear()

        def work():
            runner.invoke("pin", f"--variant={variant}")
            runner.invoke("push", f"--variant={variant}", f"--tag=v{next(NUMBERS)}", "--allow-dirty")

        took = seconds(work)
    moved.append(sum(relay.moved))
    return took


def patched_file(bench, original):
    folder = Path(tempfile.mkdtemp(dir=bench.root.parent))
    (folder / "server.py").write_text(original.replace(LINE, edit(bench)))
    return folder


def with_docker(empty, base, original):
    folder, name = patched_file(empty, original), base.with_tag(f"docker-{next(NUMBERS)}")
    (folder / "Dockerfile").write_text(f"FROM {base}\nCOPY server.py {PATCHED}\n")
    steps = (["pull", str(base)], ["build", "--network=none", f"--tag={name}", folder], ["push", str(name)])
    took = seconds(lambda: [empty.docker(*step) for step in steps])
    empty.docker("system", "prune", "--all", "--force")
    return took


def with_crane(bench, base, original):
    folder = patched_file(bench, original)
    with tarfile.open(folder / "layer.tar", "w") as layer:
        layer.add(folder / "server.py", PATCHED)
    flags = ["--insecure", f"--base={base}", f"--new_layer={folder}/layer.tar"]
    crane, name = tools.program("crane"), base.with_tag(f"crane-{next(NUMBERS)}")
    return seconds(lambda: bench.run(crane, "append", *flags, f"--new_tag={name}"))


@contextlib.contextmanager
def empty_engine(bench):
    """An engine of its own, since the peer must start with no layer of the base."""
    before, os.environ["IMAGEGATE_HOME"] = dict(os.environ), str(bench.root.parent / "peer")
    try:
        yield replace(bench, env={**bench.env, "DOCKER_HOST": private.ensure_running()})
    finally:
        private.stop()
        os.environ.clear()
        os.environ.update(before)


def measure(bench, registry, size):
    relay, bases = Relay(registry.host), {}
    bench.write("imagegate.yaml", f"registry: {relay.host}/team\n")
    key = bench.root.parent / "ci.key"
    bench.invoke("keygen", "--name=ci", f"--out={key}")
    bench.env["IMAGEGATE_KEY"] = str(key)
    for name, wanted in {"large": size, "small": 0}.items():
        bases[name] = vendor_base(bench, name, wanted)
        bench.write(f"images/{name}/image.yaml", f"base: {bases[name][0]}\noverlays: [line]\n")
        edit(bench)
        bench.invoke("pin", f"--variant={name}")
        bench.invoke("push", f"--variant={name}", "--tag=first", "--allow-dirty")
    original = bench.docker("run", "--rm", "--network=none", str(bases["small"][0]), "cat", PATCHED)
    direct, moved = replace(bases["large"][0], host=registry.host), []
    with empty_engine(bench) as empty:
        large, small, docker, crane = by_turns(
            3,
            lambda: ours(bench, "large", relay, moved),
            lambda: ours(bench, "small", relay, moved),
            lambda: with_docker(empty, direct, original),
            lambda: with_crane(bench, direct, original),
        )
    sizes = [f"{bases[name][1] / 1e9:.2f} GB" for name in ("large", "small")]
    work, took = f"`pin` and `push` on {sizes[0]}", f"{large:.2f} s"
    row(
        f"{work}, against Docker",
        took,
        f"{docker:.1f} s",
        f"{docker / large:.0f}x faster",
        "20x",
        docker >= 20 * large,
    )
    row(
        f"{work}, against {sizes[1]}",
        took,
        f"{small:.2f} s",
        f"{large / small:.2f}x the time",
        "at most 1.2x",
        large <= 1.2 * small,
    )
    row(
        f"{work}, against `crane append`",
        took,
        f"{crane:.2f} s",
        f"{large / crane:.0f}x the time",
        "the floor",
        True,
    )
    row(
        "bytes moved, both ways",
        f"{max(moved) / 1024:.0f} KiB",
        "",
        "",
        "at most 1 MiB",
        max(moved) <= 1 << 20,
    )


if __name__ == "__main__":
    header()
    with workbench() as bench, serve_registry(bench.root.parent / "registry") as registry:
        measure(bench, registry, int(float(sys.argv[1] if sys.argv[1:] else 2) * 1e9))
