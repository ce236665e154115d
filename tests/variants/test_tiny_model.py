"""The tiny Qwen3.5: the `model` stage's script, and the server that the cpu variant starts."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import requests
import torch
from transformers.models.qwen3_5 import modeling_qwen3_5

from tests.support import model_code
from tests.support.workspace import PROJECT


@pytest.fixture
def generate(tmp_path, monkeypatch):
    """Run the script, with this in place of the arguments g and beta of one of transformers' delta rules."""
    script = model_code.load(PROJECT / "scripts" / "check_model.py")

    def run(form="chunk", change=lambda g, beta: (g, beta), arguments=()):
        name = f"torch_{form}_gated_delta_rule"
        real = getattr(modeling_qwen3_5, name)
        with monkeypatch.context() as patch:
            patch.setenv("IMAGEGATE_RESULTS", str(tmp_path / "results.json"))
            patch.setattr(
                modeling_qwen3_5, name, lambda *x, g, beta, **rest: real(*x, *change(g, beta), **rest)
            )
            return script.main(arguments), json.loads((tmp_path / "results.json").read_text())

    return run


def test_fault_08_harmful_clamps_change_the_tokens_and_the_floor_does_not(generate):
    status, base = generate()
    assert status == 0
    assert generate("chunk", lambda g, beta: (g.clamp(min=-30), beta))[1]["outputs"] == base["outputs"]
    for form in ("chunk", "recurrent"):
        assert generate(form, lambda g, beta: (g.clamp(-0.5, 0.5), beta))[1]["outputs"] != base["outputs"]


def test_the_script_fails_on_nan_and_on_tokens_that_ignore_the_delta_rule(generate, monkeypatch):
    assert generate("chunk", lambda g, beta: (g * torch.nan, beta))[0] == 4
    monkeypatch.setattr(
        modeling_qwen3_5.Qwen3_5GatedDeltaNet, "forward", lambda _, hidden_states, **rest: hidden_states
    )
    status, results = generate()
    assert (status, results["measurements"][0]["value"]) == (4, 0)


def test_the_script_never_falls_back_from_the_gpu(generate, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, results = generate(arguments=["--device=cuda"])
    assert (status, "outputs" in results) == (2, False)


@contextmanager
def serving():
    argv = [sys.executable, PROJECT / "overlays/tiny-server/tiny_server.py", "--host=127.0.0.1", "--port=0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def test_the_server_answers_rejects_bad_requests_and_finishes_its_work_on_sigterm():
    client = requests.Session()
    client.trust_env = False
    with serving() as (process, url):

        def complete(**body):
            return client.post(f"{url}/v1/completions", json=body)

        answer = complete(model="tiny-qwen3.5", prompt=[104, 105], max_tokens=6).json()
        tokens = answer["choices"][0]["token_ids"]
        assert answer["usage"] == {"prompt_tokens": 2, "completion_tokens": 6, "total_tokens": 8}
        # Decoding from the cache and reading the whole prompt take different paths to the same tokens.
        assert (
            complete(prompt=[104, 105, *tokens[:3]], max_tokens=3).json()["choices"][0]["token_ids"]
            == tokens[3:]
        )
        assert complete(prompt="hi", max_tokens=6).json()["choices"] == answer["choices"]
        assert complete(prompt="Hi", max_tokens=6).json()["choices"] != answer["choices"]

        for body in [
            {},
            {"prompt": [256]},
            {"prompt": [True]},
            {"prompt": "a" * 1024},
            {"prompt": "a", "stream": 1},
        ]:
            rejected = complete(**body)
            assert (rejected.status_code, bool(rejected.json()["error"]["message"])) == (400, True)
        assert client.post(f"{url}/v1/completions", data="[" * 5000).status_code == 400
        assert complete(model="other", prompt="a").status_code == 404

        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as slow:
            body = b'{"prompt": "a", "max_tokens": 50}'
            slow.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body))
            # Connections are accepted in order, so the slow one is in hand once this is answered.
            assert client.get(f"{url}/health").json() == {"status": "ok"}
            process.send_signal(signal.SIGTERM)
            slow.sendall(body)
            assert b'"completion_tokens": 50' in slow.makefile("rb").read()
        assert process.wait(timeout=30) == 0
