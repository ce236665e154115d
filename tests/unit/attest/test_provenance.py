"""Provenance and the bill of materials, against the schemas that their own projects publish."""

import json

import msgspec
import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from google.protobuf import json_format
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement

from imagegate.attest import bundle
from imagegate.attest.attestation import PREDICATE_TYPES
from imagegate.attest.bom import bill_of_materials
from imagegate.attest.keys import Signer
from imagegate.attest.patches import LONGEST_DIFF, patches
from imagegate.attest.provenance import provenance
from imagegate.attest.records import Build, Commit, Patch
from imagegate.config.repository import Repository
from imagegate.host import git
from imagegate.verify.evidence import BaseRecord
from tests.support.gate_cases import NOW, A, B
from tests.support.releases import commit
from tests.support.workspace import PROJECT

BUILD = Build(
    variant="cpu",
    digest=A,
    at=NOW,
    by="ada",
    tag="v1",
    image=A,
    commit=Commit(id="1" * 40, dirty=True, time=NOW, remote="https://git.example/team/images"),
    base=BaseRecord(
        pinned="recipe cpu", id=B, packages={"deb/libc6": "2.36-9", "pypi/Torch_X": "2.13.0+cpu"}
    ),
    patches=(
        Patch(path="demo/core.py", overlays=("fix", "trace"), before="1" * 64, after="2" * 64),
        Patch(path="demo/old.py", overlays=("fix",), before="3" * 64, after=None),
    ),
)


@pytest.fixture(scope="module")
def pins():
    return Repository(PROJECT).pins("cpu")


def test_the_bill_of_materials_is_cyclonedx_and_lists_packages_overlays_and_kernels(pins):
    text, schema = msgspec.json.encode(bill_of_materials(BUILD, pins)).decode(), SchemaVersion.V1_6
    assert JsonStrictValidator(schema).validate_str(text) is None
    assert JsonStrictValidator(schema).validate_str(text.replace('"library"', '"kernel"')) is not None
    components = {component["bom-ref"]: component for component in json.loads(text)["components"]}
    assert components["pypi:Torch_X"]["purl"] == "pkg:pypi/torch-x@2.13.0%2Bcpu"
    assert [part["name"] for part in components["overlay:fix"]["components"]] == [
        "demo/core.py",
        "demo/old.py",
    ]
    kernel = pins.kernels[0]
    assert kernel.modules[0].sha256 in json.dumps(components[f"kernel:{kernel.name}"])


def test_provenance_is_slsa_in_an_in_toto_statement(pins):
    sealed = bundle.seal("cpu", A, PREDICATE_TYPES["provenance"], provenance(BUILD, pins), Signer.generate())
    payload = msgspec.convert(json.loads(sealed)["dsseEnvelope"]["payload"], bytes)
    Statement.copy_from_pb(json_format.Parse(payload, statement_pb2.Statement())).validate()
    # Parsing refuses unknown fields and wrong types.
    parsed = json_format.Parse(bundle.open_bundle(sealed).predicate, Provenance())
    base, pin_file, source = parsed.build_definition.resolved_dependencies
    assert base.digest["sha256"] == B.removeprefix("sha256:")
    assert pin_file.name == "pins/cpu.yaml"
    assert (source.digest["gitCommit"], source.annotations["dirty"]) == ("1" * 40, True)
    assert parsed.build_definition.internal_parameters["pins"] == pins.build_hash()
    assert parsed.run_details.builder.id


def test_a_commit_keeps_no_token_of_its_remote(workspace):
    root = workspace.write({"imagegate.yaml": ""}).root
    revision = commit(root)
    with (root / ".git" / "config").open("a") as config:
        config.write('[remote "origin"]\nurl = https://ci:made-up-token@git.example/images.git\n')
    assert (git.head(root).commit, git.head(root).remote) == (revision, "https://git.example/images.git")


def test_recorded_diffs_are_bounded():
    after = {"edited.py": b"two\n", "long.py": b"line\n" * 50_000, "a.so": b"\0", "huge.py": b"x" * (2 << 20)}
    found = {patch.path: patch for patch in patches({"edited.py": b"one\n"}, after, (), ())}
    assert {path: patch.omitted for path, patch in found.items()} == {
        "edited.py": "",
        "long.py": "cut short",
        "a.so": "binary",
        "huge.py": "too large",
    }
    assert "-one\n+two\n" in found["edited.py"].diff
    assert len(found["long.py"].diff) <= LONGEST_DIFF
