"""The files that users write, as people save them, and what a wrong one is told."""

import codecs
import json

import msgspec
import pytest

from imagegate.config.channels import ReleaseConfig
from imagegate.config.kernel import Kernel
from imagegate.config.overlay import Overlay
from imagegate.config.pins import BasePin, Pins
from imagegate.config.reading import yaml_file
from imagegate.config.reading.requirements import read_requirements
from imagegate.config.recipe import Recipe
from imagegate.config.repository import Repository
from imagegate.config.toolchain import Toolchain
from imagegate.config.variant import VariantConfig
from imagegate.errors import BadInput
from tests.support.workspace import PROJECT

SHIPPED = {
    "imagegate.yaml": ReleaseConfig,
    "images/bi100/image.yaml": VariantConfig,
    "images/recipes/torch/recipe.yaml": Recipe,
    "overlays/fused-kernels/overlay.yaml": Overlay,
    "kernels/moe_topk_softmax/kernel.yaml": Kernel,
    "src/imagegate/kernels/toolchains/nvcc-13.0.yaml": Toolchain,
    "pins/cpu.yaml": Pins,
}
SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16 LE": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "document marks": lambda text: f"---\n{text}...\n".encode(),
    "a stray --- at the end": lambda text: f"{text}---\n".encode(),
    "comments with accents": lambda text: f"# Zoë's: café\n\n{text}\n# fin".encode(),
    "an unused anchor": lambda text: f"x-shared: &shared {{a: 1}}\n{text}".encode(),
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content, schema=VariantConfig):
        path = tmp_path / "my files" / "image.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return yaml_file.load(path, schema)

    return load


@pytest.mark.parametrize("way", SAVED)
def test_each_kind_of_file_reads_the_same_however_it_was_saved(load, way):
    for name, schema in SHIPPED.items():
        text = (PROJECT / name).read_text()
        assert load(SAVED[way](text), schema) == load(text, schema), name


def test_text_that_looks_like_a_number_stays_as_written(load):
    written = ["3.10", "0123456", "1e-4", "off", "12:30", "6063e25", "null", "2026-01-01", "café"]
    env = "".join(f"  V{number}: {text}\n" for number, text in enumerate(written))
    variant = load(f"base: b\nenv:\n{env}")
    assert list(variant.env.values()) == written
    assert load(yaml_file.dump(variant)) == variant


def test_anchors_and_merges_are_followed(load):
    variant = load(
        """\
base: b
x-slow: &slow {timeout: 1e3, needs: gpu}
stages:
  - {<<: *slow, name: one, script: a.py}
  - {<<: *slow, name: two, script: a.py, timeout: 5}
"""
    )
    assert [(stage.timeout, stage.needs) for stage in variant.stages] == [(1000, "gpu"), (5, "gpu")]


ALIASES = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("content", "line", "said"),
    [
        ("base: b\noverlay: [a]", 2, "unknown key 'overlay'\nDid you mean 'overlays'?"),
        ("base: b\nstages:\n  - {name: a, check: file}", 3, "Did you mean 'files'?"),
        ("base: b\nstages:\n  - {name: a, scirpt: a.py}", 3, "Did you mean 'script'?"),
        ("base: b\nstages:\n  - {name: a}", 3, "Add one of the keys: check, script"),
        ("base: b\nstages:\n  - {name: a, script: s, needs: GPU}", 3, "expected 'gpu' for 'needs'"),
        ("base: b\nstages:\n  - {name: a, script: s, timeout: nan}", 3, "expected a number"),
        ("base: b\nstages:\n  - {name: a/b, script: s}", 3, "expected a name of letters"),
        ("base: b\nstages: [{name: a, script: s}, {name: a, script: t}]", 1, "'a' is listed twice"),
        ("base: b\noverlays: fix", 2, "expected a list for 'overlays', found 'fix'"),
        ("overlays: []", 1, "the key 'base' is missing"),
        ("", 1, "the key 'base' is missing"),
        ("- base: b", 1, "expected a mapping for the file"),
        ("base: https://Registry/x", 1, "is not a valid image reference"),
        ("base: a\npython: p\nbase: b", 3, "'base' is already set on line 1"),
        ("base: a\n<<<<<<< HEAD\npython: a\n=======\npython: b\n>>>>>>> other", 2, "a merge-conflict marker"),
        ("base: a\nenv:\n\tA: b", 3, "Indent with spaces"),
        ("```yaml\nbase: a\n```", 1, "Remove the lines with ```"),
        ("base:\u00a0a\npython: p", 2, "Line 1 holds a no-break space"),
        ("base: a\n---\nbase: b", 3, "a second YAML document"),
        ("base: !!python/object/apply:os.getcwd []", 1, "found a list"),
        ("format: 2\nnew_key: 1", 1, "format 2 is newer than this imagegate reads"),
        ("base: b\ndescription: caf\xe9".encode("latin-1"), 2, "not UTF-8 text"),
        ("base: b\nx-deep: " + "[" * 40 + "]" * 40, 2, "past the limit of 32 levels"),
        ("base: b\nx-deep: " + "[" * 100_000, 2, "nesting"),
        ("base: b\nx-loop: &loop [*loop]", 2, "let no alias refer to itself"),
        (ALIASES, 17, "past the limit of 500,000 values"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_error_names_file_line_cause_and_remedy(load, content, line, said):
    with pytest.raises(BadInput) as caught:
        load(content)
    assert str(caught.value).startswith(f"error: my files/image.yaml:{line}: ")
    assert said in str(caught.value)
    assert caught.value.remedy


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("#" * (4 << 20) + "\n", "larger than the limit of 4 MiB"),
        (b"base: b\0\0\0", "NUL bytes"),
    ],
    ids=["too large", "padded with NULs"],
)
def test_a_file_that_is_no_configuration_is_refused_whole(load, content, said):
    with pytest.raises(BadInput, match=said):
        load(content)


@pytest.mark.parametrize("named", ["vendor.example/llm:1", f"vendor.example/llm:1@sha256:{'a' * 64}"])
def test_a_pinned_base_is_named_with_its_digest_once(named):
    digest = f"sha256:{'a' * 64}"
    assert str(BasePin(reference=named, digest=digest)) == f"vendor.example/llm:1@{digest}"


def test_pins_are_read_past_the_limits_of_other_files(tmp_path, monkeypatch):
    monkeypatch.setattr(yaml_file, "MOST_NODES", 1000)
    locations = {f"kit/{number}/{'x' * 100}.py": (f"/{'y' * 4200}",) for number in range(1000)}
    pins = Pins(format=1, variant="app", base=BasePin(recipe="slim", hash="1"), locations=locations)
    path = Repository(tmp_path).pins_path("app")
    path.parent.mkdir()
    path.write_text(json.dumps(msgspec.to_builtins(pins)))
    assert Repository(tmp_path).pins_if_any("app") == pins
    with pytest.raises(BadInput, match="larger than the limit of 4 MiB"):
        yaml_file.load(path.rename(tmp_path / "other.yaml"), Pins)


def test_a_variant_inherits_and_errors_name_the_parents_file(workspace):
    workspace.write(
        {
            "images/parent/image.yaml": """\
                base: b
                env: {A: 1, B: 2}
                overlays: [one]
                stages: [{name: files, check: files}, {name: own, script: parent.py}]
                """,
            "images/child/image.yaml": """\
                extends: parent
                env: {B: 3}
                overlays: [two]
                stages: [{name: own, script: child.py}]
                """,
        }
    )
    repository = Repository(workspace.root)
    child = repository.variant("child")
    assert (child.base, child.env, child.overlays) == ("b", {"A": "1", "B": "3"}, ("two",))
    assert [stage.repository_files() for stage in child.stages] == [(), ("child.py",)]

    workspace.edit("images/parent/image.yaml", "check: files", "check: flies")
    with pytest.raises(BadInput, match=r"parent/image\.yaml:4: unknown check"):
        repository.variant("child")
    workspace.edit("images/parent/image.yaml", "base: b", "extends: child")
    with pytest.raises(BadInput, match="extends itself"):
        repository.variant("child")


def test_requirements_are_read_as_pip_compile_writes_them_and_must_be_pinned(tmp_path):
    path, one, two = tmp_path / "requirements.txt", "1" * 64, "2" * 64
    path.write_text(
        f"# made by a tool\nsix==1.16.0 \\\n  --hash=sha256:{one} \\\n  --hash=sha256:{two}\n  # via x\n"
    )
    assert [(r.name, r.version, r.hashes) for r in read_requirements(path)] == [("six", "1.16.0", (one, two))]
    path.write_text("\nsix==1.16.0\n")
    with pytest.raises(BadInput, match=r"requirements\.txt:2: expected `name==version --hash"):
        read_requirements(path)
