"""Compilers that run in an image: nvcc in a builder, and the CoreX toolchain on Debian's clang-16."""

import hashlib

import pytest
import yaml

from imagegate.binary.cuda.ptx_scan import scan
from imagegate.config.repository import Repository
from imagegate.kernels.plan import load_toolchain
from tests.support import images, slim_base
from tests.support.fatbins import GOOD_MD5
from tests.support.images import SITE, run_python
from tests.support.ptx import PLAIN, TOOLCHAIN, verdicts, with_kernels
from tests.support.workspace import PROJECT

TOOLKIT = f"{SITE}/nvidia/cu13"


def pinned_modules(workspace):
    return {
        module.name: module
        for kernel in Repository(workspace.root).pins("mini").kernels
        for module in kernel.modules
    }


def test_nvcc_in_a_builder_image_gives_the_hosts_ptx_and_a_library_that_loads(workspace, small_base, engine):
    nvcc = load_toolchain(Repository(PROJECT), "nvcc-13.0")
    toolchain = {
        "family": "nvcc",
        "runs_in": {"recipe": "nvcc"},
        "compiler": f"{TOOLKIT}/bin/nvcc",
        "version": nvcc.version,
        "flags": list(nvcc.flags),
        "link_flags": [f"-L{TOOLKIT}/lib"],
    }
    wheels = [
        f"{w.name}=={w.version} {' '.join(f'--hash=sha256:{h}' for h in w.sha256)}\n" for w in nvcc.wheels
    ]
    with_kernels(workspace, small_base, plain=PLAIN).copy_from(PROJECT, ["images/recipes/compiler"])
    workspace.write(
        {
            TOOLCHAIN: yaml.safe_dump(toolchain),
            "images/recipes/nvcc/recipe.yaml": "{from: compiler, requirements: wheels.txt, omit: ['*/libnvvm.so*']}",
            "images/recipes/nvcc/wheels.txt": "".join(wheels),
        }
    )
    workspace.run("pin")
    assert pinned_modules(workspace)["plain"].md5 == GOOD_MD5
    outcome = workspace.run("verify", "--json")
    assert outcome.summaries == {"ptx": "1 module equals a fresh build; there is code for sm_80"}
    run_python(engine, outcome.json["image"], f"import ctypes; ctypes.CDLL('{SITE}/plain/libplain.so')")


def test_a_base_without_the_compiler_is_named(workspace, small_base):
    with_kernels(workspace, small_base, plain=PLAIN)
    workspace.write({TOOLCHAIN: "{family: nvcc, runs_in: base, compiler: nvcc, version: V13.0.88}"})
    error = workspace.run("pin", status=5).stderr
    assert "cannot run nvcc in its image" in error and TOOLCHAIN in error
    assert not (workspace.root / "pins").exists()


def test_a_builder_is_pulled_by_its_digest_and_must_hold_the_pinned_version(
    workspace, small_base, engine, registry
):
    name = slim_base.build(engine, small_base)
    builder = registry.with_digest(images.push(engine, name, registry.with_tag("1")))
    engine.remove(name)
    engine.remove(str(builder))
    with_kernels(workspace, small_base, plain=PLAIN)
    workspace.write(
        {TOOLCHAIN: f"{{family: nvcc, runs_in: '{builder}', compiler: python3, version: V13.0.88}}"}
    )
    error = workspace.run("pin", status=5).stderr
    assert engine.remove(str(builder))
    assert "needs python3 to print 'V13.0.88' for --version\n  Python 3." in error


@pytest.fixture
def corex(workspace):
    """The shipped toolchain file, unchanged, on a base that has clang-16 where CoreX has its compiler."""
    workspace.copy_from(PROJECT, ["imagegate.yaml", "kernels", "images/recipes/corex-compiler"])
    return workspace.write(
        {
            "images/mini/image.yaml": """\
                base: {recipe: corex-compiler}
                kernels: [moe_topk_softmax, gdn_decode]
                toolchain: corex
                stages: [{name: ptx, check: ptx}]
                """
        }
    )


def test_the_corex_toolchain_builds_the_shipped_kernels_and_pins_their_machine_code(corex, engine):
    corex.run("pin")
    built = corex.run("build-kernels", "--json").json
    assert built["header"] is None
    pins = pinned_modules(corex)
    assert {name: (pin.arch, pin.tokens) for name, pin in pins.items()} == dict.fromkeys(
        ["moe_topk_softmax", "gdn_decode", "gdn_decode_paged"], ("ivcore10", None)
    )
    outcome = corex.run("verify", "--json")
    assert outcome.summaries["ptx"] == (
        "3 modules equal a fresh build; there is code for ivcore10; token rules need PTX, and were not applied"
    )
    for name, package in (("moe_topk_softmax", "moe_topk_softmax_v3"), ("gdn_decode", "gdn_decode")):
        library = (corex.root / f"build/kernels/mini/lib{name}.so").read_bytes()
        found = {(code.is_ptx, hashlib.md5(code.read()).hexdigest()) for code in scan(library)}
        assert found == {(False, pin.md5) for module, pin in pins.items() if module.startswith(name)}
        run_python(
            engine,
            outcome.json["image"],
            f"import ctypes; ctypes.CDLL('{SITE}/{package}/lib{name}.so').{name}",
        )


def test_fault_14_with_a_toolchain_that_makes_no_ptx(corex, tmp_path):
    corex.write(
        {
            "kernels/plain/plain.cu": PLAIN,
            "kernels/plain/kernel.yaml": "{sources: [plain.cu], architectures: [sm_80]}",
        }
    )
    corex.edit("images/mini/image.yaml", "moe_topk_softmax, gdn_decode", "plain")
    corex.run("pin")
    corex.run("build-kernels", "--out=old")
    gate = ("ptx", "--target=old/libplain.so", "--verify", "--json")
    # With an empty cache, this is a second build.
    again = corex.run(*gate, env={"IMAGEGATE_CACHE": str(tmp_path / "empty")})
    assert (again.json["compared_with"], verdicts(again)) == ("fresh-build", {("plain", "ivcore10"): "OK"})
    old = corex.run("build-image", "--json").json["image"]
    corex.edit("kernels/plain/plain.cu", "2*v.x", "3*v.x")
    corex.run("pin")
    assert corex.run(*gate, status=4).reasons == {("kernel-mismatch", None)}
    refused = corex.run("verify", f"--image={old}", "--json", status=4)
    assert refused.reasons == {("failed", "ptx")}
    assert "module plain for ivcore10 in plain/libplain.so is a MISMATCH" in refused.summaries["ptx"]
