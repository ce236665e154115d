"""`warm-up` and the `warm` stage. The server has the real Triton compile for an A100 at its first request."""

import tarfile

SERVER = """\
import http.server, signal, sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def twice(pointer):
    tl.store(pointer, 2 * tl.load(pointer))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/health":
            source = triton.compiler.ASTSource(twice, {"pointer": "*" + self.path[1:]})
            triton.compile(source, target=GPUTarget("cuda", 80, 32))
        self.send_response(200)
        self.end_headers()


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
http.server.HTTPServer(("", 8000), Handler).serve_forever()
"""
VARIANT = """\
base: {base}
overlays: [server]
entrypoint: [python3, -m, demo.server]
compile_caches: true
stages:
  - name: warm
    check: warm
    port: 8000
    requests: [{{path: /fp32}}]
    user: 1234
    mounts: [{{source: {triton}, target: /triton}}]
    env: {{PYTHONPATH: /triton}}
"""


def test_warmed_caches_serve_another_user_with_no_compile_and_an_image_without_them_is_caught(
    workspace, small_base, triton
):
    def refusal():
        outcome = workspace.run("verify", "--json", status=4)
        assert outcome.reasons == {("failed", "warm")}
        assert outcome.summaries["warm"].startswith(
            "the server compiled while it served: twice.cubin, twice.ptx"
        )
        return outcome.stderr

    workspace.write(
        {
            "imagegate.yaml": "channels: {}",
            "images/app/image.yaml": VARIANT.format(base=small_base, triton=triton),
            "overlays/server/overlay.yaml": "edits: [{id: server, file: demo/server.py, copy: server.py}]",
            "overlays/server/server.py": SERVER,
        }
    ).run("pin")
    assert "are not there yet" in refusal()

    (written,) = workspace.run("warm-up", "--json").json["archives"]
    assert (written["device"], list(written["files"])) == ("cpu", ["triton"])
    with tarfile.open(written["path"]) as archive:
        assert any(name.endswith("/twice.cubin") for name in archive.getnames())
    workspace.edit("images/app/image.yaml", "1234", "4321")
    assert "with no compile" in workspace.run("verify", "--json").summaries["warm"]

    workspace.edit("overlays/server/server.py", "import http", "# A patch.\nimport http")
    workspace.run("pin")
    assert "were made from other inputs" in refusal()
    assert len(workspace.run("warm-up", "--json").json["removed"]) == 1
