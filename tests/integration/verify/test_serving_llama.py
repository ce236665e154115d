"""A serving stage on llama.cpp with a real small model. benchmarks/serving.py does the same with every default."""

import pytest

from tests.integration.conftest import stop_registry
from tests.support import llama
from tests.support.workspace import Workspace

FEW = {"prompts": ["Bread rises because"], "long_prompt": 300, "max_tokens": 8, "concurrency": 2}
# The machine may be busy, so only the test of speed has a limit on it.
ANY_SPEED = {**FEW, "max_slowdown": 100}


@pytest.fixture(scope="module")
def verify(tmp_path_factory, engine, debian_base):
    """`verify(env, status, **keys)` changes the server that `stable` holds, and returns the stage's summary."""
    folder = tmp_path_factory.mktemp("llama")
    own = {**engine.cli_env, "IMAGEGATE_HOME": str(folder / "home"), "IMAGEGATE_KEY": ""}
    workspace = Workspace(folder / "repository", own)

    def run(env, status, **keys):
        workspace.write(llama.files(debian_base, env, **keys))
        return workspace.run("verify", "--json", status=status).summaries["serving"]

    try:
        workspace.write(llama.files(debian_base, **FEW, features=["json"])).run("pin")
        workspace.run("release", "--to=stable")
        yield run
    finally:
        stop_registry(workspace)


def test_another_batch_size_gives_the_same_answers(verify):
    assert "answers as stable does" in verify(llama.HARMLESS["another batch size"], 0, **ANY_SPEED)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("RoPE base halved", "in long prompts; the limit is 0.04"),
        ("wrong chat template", "in chat; the limit is 0.04"),
        ("context cut to 256", "exceeds the available context size"),
    ],
)
def test_a_wrong_setting_fails_on_its_answers(verify, change, said):
    summary = verify(llama.HARMFUL[change][0], 4, **ANY_SPEED)
    assert summary.startswith("answers: ")
    assert said in summary


def test_half_speed_fails_on_its_speed(verify):
    summary = verify(llama.HARMFUL["half speed"][0], 4, **{**FEW, "long_prompt": 0})
    assert {line.partition(":")[0] for line in summary.splitlines()} == {"speed"}
