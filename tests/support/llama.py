"""A release repository whose image serves a real small model with llama.cpp, and changes to that server."""

import json

from tests.support import small_model
from tests.support.tools import program

# Each is a change of the image's environment.
HARMLESS = {
    "another batch size": {"LLAMA_ARG_BATCH": "128", "LLAMA_ARG_UBATCH": "128"},
    # Only the answers stay on conda-forge's build, which has no AVX and then reads a prompt three times slower.
    "flash attention off": {"LLAMA_ARG_FLASH_ATTN": "off"},
}
# With the word that the failure must start with.
HARMFUL = {
    "RoPE base halved": ({"LLAMA_ARG_ROPE_FREQ_BASE": "50000"}, "answers"),
    "wrong chat template": ({"LLAMA_ARG_CHAT_TEMPLATE": "zephyr", "LLAMA_ARG_JINJA": "false"}, "answers"),
    "context cut to 256": ({"LLAMA_ARG_CTX_SIZE": "256"}, "answers"),
    "context cut to 2,048": ({"LLAMA_ARG_CTX_SIZE": "2048"}, "answers"),
    "half speed": ({"HALF_SPEED": "1"}, "speed"),
}

_START = """\
import os, signal, subprocess, time

server = subprocess.Popen(["/opt/llama/bin/llama-server", "--host", "0.0.0.0"])
while os.environ.get("HALF_SPEED") and server.poll() is None:
    for change in (signal.SIGSTOP, signal.SIGCONT):
        server.send_signal(change)
        time.sleep(0.01)
raise SystemExit(server.wait())
"""


def files(base, env=None, model=None, **keys):
    """The repository's files, with the variant `llama`. `keys` are added to its serving stage."""
    # With its maths library the program is a gigabyte, which each test would push. So it is mounted too.
    sources = {
        "/opt/llama": program("llama-server").parents[1],
        "/model.gguf": model or small_model.gguf_file(),
    }
    mounts = [{"source": str(source), "target": target} for target, source in sources.items()]
    stage = {
        "name": "serving",
        "check": "serving",
        "port": 8080,
        "against": "stable",
        "mounts": mounts,
        **keys,
    }
    variant = {
        "base": base,
        # More threads wait for each other whenever anything else runs.
        "env": {
            "LLAMA_ARG_MODEL": "/model.gguf",
            "LLAMA_ARG_THREADS": "1",
            "MKL_NUM_THREADS": "1",
            **(env or {}),
        },
        "entrypoint": ["python3", "-c", _START],
        "stages": [stage],
    }
    return {
        "imagegate.yaml": "channels: {stable: {requires: all}}\n",
        "images/llama/image.yaml": json.dumps(variant, indent=1),
    }
