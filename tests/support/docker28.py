"""Today's Docker, with the containerd image store and buildx, run from a folder beside the host's own."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from imagegate.engine.client import Engine
from imagegate.engine.connect import find_running
from imagegate.errors import Unavailable
from imagegate.host import storage
from imagegate.host.daemon import Daemon
from tests.support import debs
from tests.support.tools import program

# Its builds of these run on Debian 12. Its runc needs a newer glibc.
SUITE = "forky"
PACKAGES = ["docker.io", "docker-cli", "docker-buildx", "containerd"]
_CONTAINERD = """\
version = 3
root = "{data}/containerd"
state = "{run}/containerd"
imports = []
disabled_plugins = [
  "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime",
  "io.containerd.nri.v1.nri", "io.containerd.internal.v1.opt",
]
[grpc]
address = "{run}/containerd.sock"
"""


@dataclass(frozen=True)
class Docker:
    engine: Engine
    # What makes `docker`, and so imagegate, use this engine, its client and its buildx.
    env: dict

    def cli(self, *arguments):
        """What a `docker` command, which must succeed, prints."""
        return _run("docker", *arguments, env={**os.environ, **self.env})


@contextmanager
def running(folder):
    """A `Docker` that keeps its images in `folder` and changes no host networking. Its images go with it."""
    root = debs.unpacked("docker", SUITE, PACKAGES)
    path = [root / "usr/bin", root / "usr/sbin", os.environ["PATH"], "/usr/sbin", program("runc").parent]
    client = folder / "client"
    client.mkdir(parents=True)
    plugins = {"cliPluginsExtraDirs": [str(root / "usr/libexec/docker/cli-plugins")]}
    (client / "config.json").write_text(json.dumps(plugins))
    with ExitStack() as stack:
        # A socket's path has at most 107 bytes, and pytest's folders are long.
        run = Path(tempfile.mkdtemp(prefix="docker28-", dir="/run"))
        data, host = folder / "data", f"unix://{run}/docker.sock"
        env = {"PATH": os.pathsep.join(map(str, path)), "DOCKER_HOST": host, "DOCKER_CONTEXT": ""}
        for made in (run, data):
            stack.callback(shutil.rmtree, made, ignore_errors=True)

        # A port that refuses every connection stands for the internet, so that no test reaches a public registry.
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"

        def start(name, flag, settings, is_ready):
            daemon = Daemon(name, folder / name)
            storage.write_atomically(daemon.folder / "settings", settings.encode())
            stack.callback(daemon.stop)
            argv = [shutil.which(name, path=env["PATH"]), f"{flag}={daemon.folder}/settings"]
            daemon.start(argv, is_ready, env)

        # Left to itself, dockerd would use the host's containerd where one runs.
        start(
            "containerd", "--config", _CONTAINERD.format(data=data, run=run), (run / "containerd.sock").exists
        )
        start(
            "dockerd", "--config-file", json.dumps(_settings(data, run, host, proxy)), lambda: _engine(host)
        )
        env["DOCKER_CONFIG"] = str(client)
        yield Docker(replace(_engine(host), cli_env=env), env)


def _settings(data, run, host, proxy):
    return {
        "features": {"containerd-snapshotter": True},
        "hosts": [host],
        "data-root": f"{data}/docker",
        "exec-root": f"{run}/exec",
        "pidfile": f"{run}/docker.pid",
        "containerd": f"{run}/containerd.sock",
        "proxies": {"http-proxy": proxy, "https-proxy": proxy, "no-proxy": "localhost"},
        "bridge": "none",
        **dict.fromkeys(["iptables", "ip6tables", "ip-forward", "ip-masq"], False),
    }


def _engine(host):
    try:
        return find_running(host)
    except Unavailable:
        return None


def _run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()
