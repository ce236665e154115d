"""A release repository on a real registry, with tiny images and evidence made by the test: no engine."""

import contextlib
import gzip
import io
import json
import os
import secrets
import subprocess
import tarfile
from datetime import timedelta

import msgspec
import pytest
import yaml

from imagegate.attest import reading
from imagegate.attest.keys import Signer
from imagegate.attest.records import Build, now
from imagegate.attest.store import AttestationStore, UnsignedRecord
from imagegate.channels import uncommitted
from imagegate.cli.program import main
from imagegate.config.repository import Repository
from imagegate.hashing import sha256
from imagegate.image.inputs import ignored_inputs, inputs_of
from imagegate.image.labels import BuildLabels
from imagegate.image.variant import Variant
from imagegate.reference import Reference
from imagegate.registry.client import Client
from imagegate.registry.manifests import OCI_MANIFEST, Descriptor, Manifest, ManifestContent
from imagegate.verify import results
from imagegate.verify.definition import definitions
from imagegate.verify.evidence import BaseRecord, Evidence
from tests.support.workspace import Outcome, Workspace

CHANNELS = {"dev": {"requires": ["files"]}, "stable": {"requires": "all", "after": "dev"}}
STAGES = ("files", "answer")


def put_image(client, labels=None, architecture="amd64", payload=None):
    """A new image of one small layer, under no tag."""
    archive, payload = io.BytesIO(), payload or secrets.token_bytes(16)
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo("payload")
        member.size = len(payload)
        tar.addfile(member, io.BytesIO(payload))
    layer = gzip.compress(archive.getvalue(), 1)
    settings = {
        "architecture": architecture,
        "os": "linux",
        "config": {"Labels": labels or {}},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(archive.getvalue())}"]},
    }
    config = json.dumps(settings).encode()
    content = ManifestContent(
        schema_version=2,
        media_type=OCI_MANIFEST,
        config=Descriptor.of("application/vnd.oci.image.config.v1+json", config),
        layers=(Descriptor.of("application/vnd.oci.image.layer.v1.tar+gzip", layer),),
    )
    # Spaced as no other program would write it, so that a copy which re-serialises it changes the digest.
    manifest = Manifest.parse(json.dumps(json.loads(Manifest.of(content).raw), indent=5).encode(), "a test")
    for blob, data in zip(manifest.blobs, (config, layer), strict=True):
        client.put_blob(blob.digest, data)
    client.put_manifest(manifest)
    return manifest


@contextlib.contextmanager
def inside(root, env):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        for name, value in env.items():
            patch.setenv(name, value)
        yield


class InProcess(Workspace):
    """Runs the same command line without starting Python for it, which is most of a short command's time."""

    def run(self, *arguments, status=0, env=None):
        stdout, stderr = io.StringIO(), io.StringIO()
        with (
            inside(self.root, {**self.env, **(env or {})}),
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
            pytest.raises(SystemExit) as ended,
        ):
            main(["imagegate", *map(str, arguments)])
        outcome = Outcome(ended.value.code, stdout.getvalue(), stderr.getvalue())
        assert status in (None, outcome.status), f"exit {outcome.status}\n{outcome.text}"
        return outcome


class Team(InProcess):
    """The variant `mini`, the trusted key `ci`, and a repository of its own in the registry at `host`."""

    def __init__(self, folder, host, stages=STAGES):
        env = {"IMAGEGATE_HOME": str(folder / "home"), "DOCKER_CONFIG": str(folder / "docker")}
        super().__init__(folder / "repository", {**env, "GITHUB_ACTOR": "tester"})
        self.folder, self.stages, self.keys = folder, stages, {}
        self.registry = f"{host}/team-{secrets.token_hex(4)}"
        listed = [
            {"name": name, **({"check": name} if name == "files" else {"script": "scripts/answer.py"})}
            for name in stages
        ]
        variant = {"base": "localhost/base:1", "stand_in": {"recipe": "stand-in"}, "stages": listed}
        self.write({"images/mini/image.yaml": yaml.safe_dump(variant), "scripts/answer.py": "print(2)\n"})
        self.pin()
        self.configure()
        self.env |= self.add_key("ci")

    @property
    def in_a_process(self):
        """For commands that run at once."""
        return Workspace(self.root, self.env)

    def configure(self, channels=None, keys=None):
        """`channels` adds settings to those of `dev` and `stable`, or adds channels."""
        merged = {n: CHANNELS.get(n, {}) | (channels or {}).get(n, {}) for n in CHANNELS | (channels or {})}
        policy = {"registry": self.registry, "channels": merged, "keys": keys or {}}
        self.write({"imagegate.yaml": yaml.safe_dump(policy, sort_keys=False)})

    def pin(self, base="a", stand_in=False):
        real = {"reference": "localhost/base:1", "id": "sha256:" + base * 64}
        pinned = {"recipe": "stand-in", "hash": base * 64, "stand_in": True} if stand_in else real
        pins = {"format": 1, "variant": "mini", "base": pinned, "stages": list(self.stages)}
        self.write({"pins/mini.yaml": yaml.safe_dump(pins)})

    def add_key(self, name, known=True):
        """The environment that signs with it."""
        self.keys[name] = Signer.generate()
        self.keys[name].save_private(self.folder / f"{name}.key")
        if known:
            self.keys[name].save_public(self.root / "pins" / "keys" / f"{name}.pub")
        return {"IMAGEGATE_KEY": str(self.folder / f"{name}.key")}

    def store(self, registry=None):
        return AttestationStore(Reference.parse(f"{registry or self.registry}/mini"), "mini")

    def client(self, registry=None):
        return Client(self.store(registry).repository)

    def holds(self, tag, registry=None):
        return self.client(registry).resolve(tag)

    def target(self):
        return Variant.load(Repository(self.root), "mini")

    def labels(self, **changes):
        pins = self.target().pins
        own = {"variant": "mini", "pins": pins.build_hash(), "stand_in": pins.base.stand_in}
        own["inputs"] = inputs_of(self.target()).hash
        return BuildLabels(**own | changes).written()

    def push(self, tag, image=None, verified=True, packages=None, **labels):
        """An image with its build record and version tag, as `push` leaves them."""
        store = self.store()
        image = image or put_image(store.client, self.labels(**labels))
        dirty = uncommitted.uncommitted_files(self.target())
        build = Build(
            variant="mini",
            digest=image.digest,
            at=now(),
            by="ci",
            tag=tag,
            image=image.content.config.digest if image.content.config else image.digest,
            commit=uncommitted.current_commit(self.root, dirty),
            base=BaseRecord(pinned="base", id="base", packages=packages or {}),
            inputs=inputs_of(self.target()).hash,
            ignored_inputs=ignored_inputs(self.target()),
            uncommitted=dirty,
        )
        drafts = (
            [UnsignedRecord("evidence", e) for e in self.evidence(image, *self.stages)] if verified else []
        )
        store.write(
            image,
            [*drafts, UnsignedRecord("build", build, reading.build_note(tag, build.image, build.inputs))],
            self.keys["ci"],
        )
        store.client.put_manifest(image, tag)
        return image

    def evidence(self, image, /, *stages, result="passed", ago=timedelta(), **more):
        target = self.target()
        fields = {"image": image.digest, "conclusive": True, "inputs": inputs_of(target).hash}
        return [
            Evidence(
                variant="mini",
                stage=stage,
                pins=target.pins.build_hash(),
                result=result,
                summary=f"the test says {result}",
                finished=now() - ago,
                seconds=1,
                **{"definition": definitions(target)[stage]} | fields | more,
            )
            for stage in stages
        ]

    def record(self, image, *stages, **more):
        """Results that stay on this machine, as `verify` without `--image` leaves them."""
        with inside(self.root, self.env):
            for evidence in self.evidence(image, *stages, **more):
                results.record(msgspec.structs.replace(evidence, image=image.content.config.digest))

    def attest(self, image, /, *stages, key="ci", registry=None, **more):
        drafts = [UnsignedRecord("evidence", evidence) for evidence in self.evidence(image, *stages, **more)]
        self.store(registry).write(image, drafts, self.keys[key])

    def promote(self, tag, to, *flags, status=0, env=None):
        named = f"--digest={tag}" if ":" in tag else f"--tag={tag}"
        return self.run("promote", named, f"--to={to}", "--json", *flags, status=status, env=env)

    def change(self, value):
        """Gives the image other inputs."""
        variant = yaml.safe_load((self.root / "images/mini/image.yaml").read_text())
        self.write({"images/mini/image.yaml": yaml.safe_dump(variant | {"env": {"CHANGE": str(value)}})})

    def decide(self, command, tag, stage, *flags, status=0, env=None):
        """Runs `waive` or `dismiss`."""
        named = f"--digest={tag}" if ":" in tag else f"--tag={tag}"
        flags = (*flags, *(["--expires=1d"] if command == "waive" else []))
        return self.run(
            command, named, f"--stage={stage}", "--reason=the lab", "--json", *flags, status=status, env=env
        )

    def release(self, tag, to=("dev", "stable"), **pushed):
        image = self.push(tag, **pushed)
        for channel in to:
            self.promote(tag, channel)
        return image

    def refusal(self, tag, to, *flags, env=None):
        """The outcome of a promotion that must be refused."""
        return self.promote(tag, to, *flags, status=4, env=env)

    def status(self, channel):
        return self.run("status", f"--channel={channel}", "--json").json["channels"][0]

    def history(self, *flags):
        return self.run("history", "--json", *flags).json["history"]

    def delete(self, digest):
        client = self.client()
        client._http.request("DELETE", f"/v2/{client.repository.path}/manifests/{digest}", (), expect=(202,))


def commit(root, day=1):
    """Commits everything on that day of January 2025, and returns the commit's id."""
    time = f"2025-01-{day:02}T12:00:00Z"
    env = {**os.environ, "GIT_AUTHOR_DATE": time, "GIT_COMMITTER_DATE": time, "GIT_CONFIG_GLOBAL": os.devnull}
    program = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (
        ["init", "-q"],
        ["add", "-A"],
        ["commit", "-qm.", "--allow-empty"],
        ["rev-parse", "HEAD"],
    ):
        done = subprocess.run([*program, *arguments], cwd=root, env=env, capture_output=True, check=True)
    return done.stdout.decode().strip()
