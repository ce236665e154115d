"""A real Kubernetes cluster of one node, on loopback. It needs root, and changes nothing of the host's network.

Its pods have only a loopback interface, so they are reached through the API alone.
"""

import hashlib
import io
import ipaddress
import json
import os
import re
import shutil
import socket
import subprocess
import tarfile
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path

import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import tools
from tests.support.workspace import PROJECT

NODE = "localhost"
MANUAL = PROJECT / "docs/how-to/verify-on-kubernetes.md"
_PAUSE = "localhost/pause:1"
_CONTROLLERS = "job,ttl-after-finished,garbagecollector,serviceaccount,resourcequota,persistentvolume-binder"
_NETWORK_PLUGIN = """#!/bin/sh
cat > /dev/null
case $CNI_COMMAND in
  ADD) echo '{"cniVersion": "0.4.0", "interfaces": [{"name": "eth0", "sandbox": "pod"}],
              "ips": [{"version": "4", "interface": 0, "address": "127.1.0.2/32"}]}' ;;
  VERSION) echo '{"cniVersion": "0.4.0", "supportedVersions": ["0.4.0"]}' ;;
esac
"""
# The kubelet sets these sysctls unless it finds them set. It is shown plain files, and can write no other.
_NODE = """set -e
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
  file=$(mktemp -p .)
  echo "${setting#*=}" > "$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
for folder in /run /var/log /var/lib/kubelet /var/lib/cni; do
  mkdir -p $folder
  mount -t tmpfs tmpfs $folder
done
mount --make-rshared /
containerd --config containerd.toml > containerd.log 2>&1 &
until ctr --address "$PWD/containerd.sock" --namespace k8s.io images import pause.tar; do sleep 0.1; done
kubelet --config kubelet.json --kubeconfig admin.json --root-dir "$PWD/kubelet" --hostname-override localhost &
wait
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self.programs = folder, tools.program("kubelet").parent
        self.identity = str(folder / "identity.pem")
        self.port, self._etcd, self._etcd_peers, self._kubelet = _free_ports(4)
        self._children = {}

    def kubectl(self, *arguments, stdin=None, kubeconfig=None):
        """What `kubectl` prints, as the administrator unless `kubeconfig` says otherwise."""
        own = [f"--kubeconfig={kubeconfig or self.folder / 'admin.json'}", f"--cache-dir={self.folder}/cache"]
        argv = [self.programs / "kubectl", *own, *arguments]
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def request(self, method, path, body=None):
        """The API's answer to the administrator. It costs a hundredth of a call of `kubectl`."""
        headers = {"Content-Type": f"application/{'merge-patch+' if method == 'PATCH' else ''}json"}
        with requests.Session() as session:
            session.trust_env, session.cert, session.verify = False, self.identity, self.identity
            url = f"https://127.0.0.1:{self.port}{path}"
            answer = session.request(method, url, json=body, headers=headers, timeout=30)
        answer.raise_for_status()
        return answer

    def pods(self, namespace):
        return self.request("GET", f"/api/v1/namespaces/{namespace}/pods").json()["items"]

    def jobs(self, namespace):
        return self.request("GET", f"/apis/batch/v1/namespaces/{namespace}/jobs").json()["items"]

    def namespace(self, name, labels=None):
        """Makes a namespace as the manual says, and returns a kubeconfig that has the manual's Role and no more."""
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels or {}}})
        [manifest] = (
            b for b in re.findall(r"(?s)```yaml\n(.*?)```", MANUAL.read_text()) if "kind: Role" in b
        )
        self.kubectl("create", f"--namespace={name}", "--validate=false", "--filename=-", stdin=manifest)
        path = f"/api/v1/namespaces/{name}/serviceaccounts/imagegate/token"
        token = self.request("POST", path, {"spec": {}}).json()["status"]["token"]
        return self._kubeconfig(name, {"token": token}, name)

    def feign_gpus(self, count):
        """The scheduler believes in them, and no container gets a device."""
        gpus = {"nvidia.com/gpu": str(count)}
        self.request(
            "PATCH", f"/api/v1/nodes/{NODE}/status", {"status": {"capacity": gpus, "allocatable": gpus}}
        )

    def until(self, look, what, seconds=180):
        deadline = time.monotonic() + seconds
        while True:
            with suppress(requests.RequestException):
                if found := look():
                    return found
            ended = [name for name, child in self._children.items() if child.poll() is not None]
            logs = [(self.folder / f"{name}.log").read_text()[-2000:] for name in ended or self._children]
            assert not ended and time.monotonic() < deadline, "\n".join([f"no {what}; ended: {ended}", *logs])
            time.sleep(0.2)

    def start(self):
        _write_identity(Path(self.identity))
        admin = self._kubeconfig("admin", {"client-certificate": self.identity, "client-key": self.identity})
        clients, peers = f"http://127.0.0.1:{self._etcd}", f"http://127.0.0.1:{self._etcd_peers}"
        self._launch(
            *("etcd", "--data-dir=etcd", "--unsafe-no-fsync", f"--initial-cluster=default={peers}"),
            *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
        )
        self._configure_node()
        self.start_api_server()
        # With a namespace for its processes, all that the node has started ends with it.
        self._launch("unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-c", _NODE)
        shared = (f"--kubeconfig={admin}", "--secure-port=0", "--leader-elect=false")
        self._launch("kube-scheduler", *shared)
        self._launch("kube-controller-manager", *shared, f"--controllers={_CONTROLLERS}")
        self.until(self._node_is_ready, "ready node")

    def start_api_server(self):
        own = ("tls-cert-file", "tls-private-key-file", "client-ca-file", "service-account-key-file")
        own += ("service-account-signing-key-file", "kubelet-client-certificate", "kubelet-client-key")
        self._launch(
            "kube-apiserver",
            *(f"--{flag}={self.identity}" for flag in own),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={self.port}"),
            *(f"--etcd-servers=http://127.0.0.1:{self._etcd}", "--endpoint-reconciler-type=none"),
            *("--kubelet-preferred-address-types=Hostname", "--authorization-mode=RBAC"),
            *("--service-account-issuer=https://localhost", "--service-cluster-ip-range=127.2.0.0/24"),
            # No controller is here to take off the taint or the finalizer that these put on.
            "--disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection",
        )
        self.until(lambda: self.request("GET", "/readyz").ok, "API server")

    def kill_api_server(self):
        _kill(self._children.pop("kube-apiserver"))

    def stop(self):
        for child in reversed(self._children.values()):
            _kill(child)

    def _launch(self, name, *arguments):
        # The kubelet and its helpers come from conda-forge, and containerd and runc from Debian.
        path = os.pathsep.join(["/usr/sbin", "/usr/bin", str(self.programs)])
        with (self.folder / f"{name}.log").open("ab") as log:
            program = self.programs / name if (self.programs / name).exists() else name
            self._children[name] = subprocess.Popen(
                [program, *arguments], cwd=self.folder, env={"PATH": path}, stdout=log, stderr=log
            )

    def _node_is_ready(self):
        conditions = self.request("GET", f"/api/v1/nodes/{NODE}").json()["status"]["conditions"]
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    def _kubeconfig(self, name, user, namespace="default"):
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": self.identity}
        content = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": name, "namespace": namespace}}
            ],
            "current-context": "test",
        }
        (path := self.folder / f"{name}.json").write_text(json.dumps(content))
        return path

    def _configure_node(self):
        folder = self.folder
        (folder / "cni").mkdir()
        (folder / "cni/nothing").write_text(_NETWORK_PLUGIN)
        (folder / "cni/nothing").chmod(0o755)
        (folder / "cni/loopback").symlink_to(next(self.programs.parent.rglob("loopback")))
        network = {"cniVersion": "0.4.0", "name": "nothing", "plugins": [{"type": "nothing"}]}
        (folder / "cni/nothing.conflist").write_text(json.dumps(network))
        (folder / "containerd.toml").write_text(f"""
            version = 2
            root = "{folder}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [grpc]
            address = "{folder}/containerd.sock"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{_PAUSE}"
            restrict_oom_score_adj = true
            disable_hugetlb_controller = true
            cni = {{bin_dir = "{folder}/cni", conf_dir = "{folder}/cni"}}
            """)
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "port": self._kubelet,
            "healthzPort": 0,
            "tlsCertFile": self.identity,
            "tlsPrivateKeyFile": self.identity,
            "authentication": {"x509": {"clientCAFile": self.identity}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
            "volumePluginDir": f"{folder}/volume-plugins",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "makeIPTablesUtilChains": False,
            "failSwapOn": False,
            # A developer's disk is often fuller than a node's may be.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
            "registryPullQPS": 0,
            "nodeStatusUpdateFrequency": "2s",
        }
        (folder / "kubelet.json").write_text(json.dumps(kubelet))
        _write_pause_image(folder)


@contextmanager
def running():
    # Not in pytest's folder: a socket's path has at most 107 bytes.
    folder = Path(tempfile.mkdtemp(prefix="cluster-"))
    cluster = Cluster(folder)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()
        shutil.rmtree(folder, ignore_errors=True)


def _kill(child):
    child.kill()
    child.wait()


def _free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def _write_identity(path):
    """One key and certificate serve as the authority, each server and the administrator."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name.from_rfc4514_string("CN=admin,O=system:masters")
    hosts = [x509.DNSName(NODE), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    valid = (now - timedelta(hours=1), now + timedelta(days=1))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, plain)
    path.write_bytes(certificate.public_bytes(pem) + private)


def _write_pause_image(folder):
    source = b"#include <unistd.h>\nint main() { for (;;) pause(); }\n"
    subprocess.run(["g++", "-static", "-x", "c++", "-o", folder / "pause", "-"], input=source, check=True)
    layer = _archive({"pause": (folder / "pause").read_bytes()})
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "config": {"Entrypoint": ["/pause"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [_PAUSE], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    files = {"layer.tar": layer, **{name: json.dumps(each).encode() for name, each in documents.items()}}
    (folder / "pause.tar").write_bytes(_archive(files))


def _archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()
