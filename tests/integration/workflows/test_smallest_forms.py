"""A team's own release repository, of the smallest forms, from `pin` to `promote`."""

from tests.support import images

CORE = """\
LIMIT = 1


class Decay:
    def clamp(self, min):
        return self

    def cumsum(self, dim):
        return dim


def chunk_rule(g):
    return g.cumsum(-1)


def exchange_topk(value):
    return value


def all_reduce(value):
    return exchange_topk(value)
"""

OVERLAY = """\
edits:
  - {id: floor, file: demo/core.py, inside: chunk_rule, count: 1,
     match: "$G.cumsum($$$ARGS)", rewrite: "$G.clamp(min=-30.0).cumsum($$$ARGS)"}
  - {id: text, file: demo/core.py, find: "LIMIT = 1", replace: "LIMIT = 2"}
  - {id: uses, file: demo/core.py, add_import: "from demo import trace"}
  - {id: calls, file: demo/core.py, wrap_calls: exchange_topk, with: "trace.span"}  # trace.span(f)(args)
  - {id: body, file: demo/core.py, decorate: all_reduce, with: "trace.span"}        # innermost decorator
  - {id: helper, file: demo/trace.py, copy: trace.py}
"""

TRACE = """\
calls = []


def span(function):
    def traced(*arguments):
        calls.append(function.__name__)
        return function(*arguments)

    return traced
"""

ANSWER = """\
import inspect

from demo import core, trace

assert (core.LIMIT, core.all_reduce(7), trace.calls) == (2, 7, ["all_reduce", "exchange_topk"])
assert "g.clamp(min=-30.0).cumsum(-1)" in inspect.getsource(core.chunk_rule)
"""


def test_the_smallest_forms_take_an_image_to_stable(workspace, derive, slim_base):
    base = derive(f"COPY core.py {images.SITE}/demo/", {"core.py": CORE}, slim_base)
    overlay = {"overlays/fix/overlay.yaml": OVERLAY, "overlays/fix/trace.py": TRACE}
    workspace.write({**images.mini_files(base), **overlay, "scripts/answer.py": ANSWER})

    assert "invoke pin --variant=mini" in workspace.run("build-image", status=3).stderr
    workspace.run("pin", "--variant=mini")
    written = workspace.contents()
    verified = workspace.run("verify", "--variant=mini", "--json")
    assert verified.stages == {"files": "passed", "imports": "passed", "answer": "passed"}

    digest = workspace.run("push", "--variant=mini", "--tag=1.0", "--json").json["digest"]
    promote = ("promote", "--variant=mini", "--tag=1.0", "--json")
    assert workspace.run(*promote, "--to=stable", status=4).reasons == {("channel-skipped", None)}
    assert workspace.run(*promote, "--to=dev").json["digest"] == digest
    assert workspace.run(*promote, "--to=stable").json["digest"] == digest
    assert workspace.contents(but=".imagegate") == written


def test_dry_changes_nothing_anywhere(mini, engine, tmp_path, novel):
    def state():
        return mini.contents(), sorted((tmp_path / "home").rglob("*"))

    mini.edit("overlays/fix/overlay.yaml", "LIMIT = 2", f"LIMIT = 2  # {novel}")
    (mini.root / "images/mini").rename(mini.root / "images/dry-run")
    before = state()
    assert "demo/core.py" in mini.run("pin", "--dry").text
    assert state() == before

    mini.run("pin")
    before = state()
    for command in (["render"], ["build-kernels"], ["build-image"], ["verify"], ["release", "--to=stable"]):
        assert mini.run(*command, "--dry", "--json").json["ok"]
    # Invoke's own flag, which stands before the command.
    mini.run("--dry", "build-image")
    assert state() == before
    assert engine.api.images("localhost/imagegate/dry-run") == []


def test_dropping_a_stage_takes_a_pin(mini):
    mini.run("pin")
    mini.edit("images/mini/image.yaml", "  - {name: answer, script: scripts/answer.py}\n", "")
    assert "no longer in image.yaml: answer" in mini.run("verify", status=3).stderr
    mini.run("pin", "--check", status=3)
    mini.run("pin")
    assert set(mini.run("verify", "--json").stages) == {"files", "imports"}
