"""Small real images, and a release repository of the smallest forms on one of them."""

import secrets
import tempfile
import textwrap
from pathlib import Path

from imagegate.engine import builder, containers
from imagegate.reference import Reference

SITE = "/usr/local/lib/python3.11/dist-packages"
CORE = "LIMIT = 1\n\n\ndef answer():\n    return LIMIT\n"


def mini_files(base):
    return {
        "imagegate.yaml": """\
            channels:
              dev:    {requires: [files]}
              stable: {requires: all, after: dev}
            """,
        "images/mini/image.yaml": f"""\
            base: {base}
            overlays: [fix]
            stages:
              - {{name: files, check: files}}
              - {{name: imports, check: imports, modules: [demo.core]}}
              - {{name: answer, script: scripts/answer.py}}
            """,
        "overlays/fix/overlay.yaml": """\
            edits:
              - {id: text, file: demo/core.py, find: "LIMIT = 1", replace: "LIMIT = 2"}
            """,
        "scripts/answer.py": """\
            import demo.core

            assert demo.core.answer() == 2, demo.core.answer()
            """,
    }


def build(engine, dockerfile, files=None, name=None):
    """Build a Dockerfile with no help from imagegate's pipeline, and return the image's name."""
    name = name or f"localhost/imagegate-test/image:{secrets.token_hex(6)}"
    with tempfile.TemporaryDirectory() as folder:
        for relative, content in {**(files or {}), "Dockerfile": textwrap.dedent(dockerfile)}.items():
            path = Path(folder, relative)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        builder.build(engine, Path(folder), lambda _: Reference.parse(name), "Building a test image")
    return name


def push(engine, name, destination):
    """Pushes an image as a vendor would, by the engine's own means, and returns its digest."""
    engine.tag(engine.inspect(name), destination)
    try:
        events = engine.api.push(
            destination.repository, destination.tag, stream=True, decode=True, auth_config={}
        )
        [digest] = (event["aux"]["Digest"] for event in events if "aux" in event)
    finally:
        engine.remove(str(destination))
    return digest


def run_python(engine, image, code, *flags, **job):
    """What `python3 -c CODE` prints in the image."""
    finished = containers.run(
        engine, containers.Job(engine.inspect(image), ["python3", *flags, "-c", code], **job)
    )
    assert finished.status == 0, finished.log
    return finished.log.strip()
