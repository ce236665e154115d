"""The shipped `bi100` variant on its stand-in, with real torch and the 25 compiled modules."""

import json
import re
from pathlib import Path

import pytest
import torch

from imagegate.config.repository import Repository
from imagegate.engine import containers
from imagegate.engine.files import ImageFiles
from imagegate.image.base.recipes import load_recipe
from tests.integration.conftest import stop_registry
from tests.support import images, native
from tests.support.workspace import CASES, PROJECT, Workspace

LIB, LIB64 = (f"/usr/local/corex/{lib}/python3/dist-packages" for lib in ("lib", "lib64"))
VLLM = "/usr/local/corex-3.2.3/lib64/python3/dist-packages/vllm"
MODEL = "model_executor/models/qwen3_5.py"
TORCH_LIB = f"{images.SITE}/torch/lib"
FLAGS = {
    "attn_head_rms_norm": "BI100_ATTN_COREX_HEAD_RMS_NORM",
    "block_major_kv_transfer": None,
    "fused_paged_prefill": None,
    "gdn_beta_decay": "BI100_GDN_COREX_BETA_DECAY",
    "gdn_causal_conv": "BI100_GDN_COREX_CAUSAL_CONV",
    "gdn_gated_norm": "BI100_GDN_COREX_GATED_NORM",
    "gdn_packed_decode": "BI100_GDN_COREX_PACKED_DECODE",
    "gdn_qk_map": "BI100_GDN_COREX_QK_MAP",
    "moe_direct_routed": "BI100_MOE_COREX_DIRECT_ROUTED",
    "moe_exact_reduce": "BI100_MOE_COREX_EXACT_REDUCE",
    "moe_topk_softmax": "BI100_MOE_COREX_TOPK_SOFTMAX",
    "moe_weight_gather": "BI100_MOE_COREX_WEIGHT_GATHER",
    "paged_kv_gather": None,
}
ON_A_CPU = [
    "files",
    "imports",
    "libraries",
    "modules",
    "flags",
    "ixformer",
    "ptx",
    "gdn",
    "smoke",
    "vendor-ops",
]
ON_THE_CARD = ["gpu", "modules-gpu", "vendor-ops-gpu", "gdn-gpu", "moe", "gdn-decode"]


def title(module):
    return f"vllm.corex_{module}" + (f" (flag {FLAGS[module]})" if FLAGS[module] else "")


@pytest.fixture(scope="module")
def bi100(tmp_path_factory, engine):
    """The shipped repository, with one more channel, which asks for no stage that needs a card."""
    env = {"IMAGEGATE_HOME": str(tmp_path_factory.mktemp("home")), "IMAGEGATE_KEY": "", **engine.cli_env}
    repository = Workspace(tmp_path_factory.mktemp("bi100"), env)
    repository.copy_from(PROJECT, ["imagegate.yaml", "images", "overlays", "kernels", "pins", "scripts"])
    repository.edit("imagegate.yaml", "  stable:", "  lenient: {requires: [files], after: dev}\n  stable:")
    yield repository
    stop_registry(repository)


@pytest.fixture(scope="module")
def built(bi100):
    return bi100.run("build-image", "--variant=bi100", "--json")


@pytest.fixture(scope="module")
def image(built):
    return built.json["image"]


@pytest.fixture(scope="module")
def kit(engine, image):
    """The stand-in's modules and their manifest, by file name."""
    with ImageFiles(engine, engine.inspect(image)) as files:
        listed = files.read(f"{VLLM}/SHA256SUMS").decode().split()[1::2]
        return {name: files.read(f"{VLLM}/{name}") for name in ["SHA256SUMS", *listed]}


def read(engine, image, path):
    with ImageFiles(engine, engine.inspect(image)) as files:
        return files.read(path).decode()


def is_patched(model):
    return "clamp(min=-30" in model and "self.A_log.float().exp()" not in model


def test_the_model_file_is_patched_under_lib_and_lib64_and_lib_is_still_a_link(engine, image):
    base = str(load_recipe(Repository(PROJECT), "bi100-stand-in").reference)
    for packages in (LIB, LIB64):
        assert is_patched(read(engine, image, f"{packages}/vllm/{MODEL}"))
        assert not is_patched(read(engine, base, f"{packages}/vllm/{MODEL}"))
    links = "import os; print(os.readlink('/usr/local/corex'), os.readlink('/usr/local/corex/lib'))"
    assert images.run_python(engine, image, links) == "corex-3.2.3 lib64"


def test_the_build_says_that_it_is_a_stand_in(engine, built, image):
    assert "bi100 is pinned to its stand-in" in built.stderr
    assert built.json["stand_in"] is True
    assert engine.inspect(image).labels["dev.imagegate.stand-in"] == "true"


def test_every_stage_passes_that_needs_no_card_and_the_others_are_not_run(bi100, image):
    outcome = bi100.run("verify", "--variant=bi100", "--json", status=5)
    assert outcome.stages == dict.fromkeys(ON_A_CPU, "passed") | dict.fromkeys(ON_THE_CARD, "not-run")
    assert outcome.summaries["flags"] == "8 of 10 flags are on; the environment sets 0"
    assert outcome.summaries["modules"].startswith("25 modules and 4 libraries load; optional")
    (ixformer,) = (stage for stage in outcome.json["stages"] if stage["name"] == "ixformer")
    counts = {each["name"]: each["value"] for each in ixformer["measurements"]}
    assert {name for name, count in counts.items() if count} == {
        "MoE operators",
        "attention operators",
        "vLLM operators",
        "symbols that hold reduce_sum",
    }


def test_dev_takes_the_stand_in_and_stable_refuses_it_for_being_one(bi100, image):
    released = bi100.run("release", "--variant=bi100", "--tag=1.0", "--to=dev", "--json").json
    assert list(released["channels"]) == ["dev"]

    def refusal(channel):
        return bi100.run("promote", "--variant=bi100", "--tag=1.0", f"--to={channel}", "--json", status=4)

    stable = refusal("stable")
    assert stable.reasons == {("stand-in", None), *(("not-run", stage) for stage in ON_THE_CARD)}
    assert "built on a stand-in base, and stable is not a rehearsal channel" in stable.stderr
    assert refusal("lenient").reasons == {("stand-in", None)}


def test_ldd_agrees_that_the_13_load_once_torch_is_at_hand(engine, image):
    paths = [f"{VLLM}/corex_{module}.so" for module in FLAGS]
    assert [real.loads for real in native.ldd_in_image(engine, image, paths, [TORCH_LIB]).values()] == [
        True
    ] * 13


def test_fault_09_a_build_that_removes_one_module_fails_verify_which_names_it_and_its_flag(shipped):
    step = f'RUN ["rm", "{VLLM}/corex_gdn_qk_map.so"]\n{{% endblock'
    shipped.edit("images/bi100/Dockerfile.j2", "{% endblock", step)
    # The others do not look at the kit's modules, and each would import torch once more.
    stages = "--stage=files,libraries,modules,flags,gpu"
    outcome = shipped.run("verify", "--variant=bi100", stages, "--json", status=4)
    assert outcome.reasons == {("failed", "libraries"), ("failed", "modules"), ("failed", "flags")}
    assert outcome.summaries["libraries"].startswith(f"{title('gdn_qk_map')} is missing")
    assert outcome.summaries["modules"].startswith(f"{title('gdn_qk_map')} does not load")
    assert outcome.summaries["flags"].startswith(
        "BI100_GDN_COREX_QK_MAP is on, by default, and vllm.corex_gdn_qk"
    )


def test_fault_12_a_module_that_a_kit_has_gained_is_judged_though_the_variant_does_not_name_it(
    bi100, image, derive
):
    # A copy has the init symbol of its original, and a right checksum.
    rewrite = f"RUN cd {VLLM} && cp corex_added_1.so corex_new.so && sha256sum corex_*.so > SHA256SUMS"
    flags = (f"--image={derive(rewrite, base=image)}", "--stage=libraries,modules", "--json")
    outcome = bi100.run("verify", "--variant=bi100", *flags, status=4)
    assert outcome.reasons == {("failed", "libraries"), ("failed", "modules")}
    assert outcome.summaries["libraries"].startswith("vllm.corex_new does not define PyInit_corex_new")
    assert outcome.summaries["modules"].startswith("vllm.corex_new does not load")


DAMAGES = [
    lambda data: data[: len(data) // 2],
    lambda data: b"",
    lambda data: data.replace(b"PyInit_", b"PyInix_"),
    # One bit of a message. It still loads, and only its checksum tells.
    lambda data: data.replace(b"CUDA error", b"CUDA errOr"),
    lambda data: data.replace(b"libcudart.so.10.2", b"libcudart.so.11.0"),
]


@pytest.mark.parametrize("turn", range(3))
def test_each_of_the_13_is_named_with_its_flag_when_removed_or_damaged_and_not_otherwise(
    bi100, image, kit, derive, turn
):
    """Over the three turns, each module is once removed, once damaged and once whole."""
    removed, damaged = list(FLAGS)[turn::3], list(FLAGS)[(turn + 1) % 3 :: 3]
    files = {
        f"kit/corex_{m}.so": harm(kit[f"corex_{m}.so"]) for m, harm in zip(damaged, DAMAGES, strict=False)
    }
    remove = json.dumps(["rm", *(f"{VLLM}/corex_{module}.so" for module in removed)])
    faulty = derive(f"COPY kit/ {VLLM}/\nRUN {remove}", files, base=image)

    outcome = bi100.run(
        "verify", "--variant=bi100", f"--image={faulty}", "--stage=libraries", "--json", status=4
    )

    assert outcome.reasons == {("failed", "libraries")}
    _heading, *problems = outcome.summaries["libraries"].splitlines()
    named = {module for module in FLAGS if any(line.startswith(f"{title(module)} ") for line in problems)}
    assert named == {*removed, *damaged}
    assert {f"{title(module)} is missing" for module in removed} <= set(problems)


def test_fault_10_against_real_torch_a_module_of_the_vendors_old_abi(bi100, engine, image, derive, tmp_path):
    files = {}
    for name, abi in (("gdn_qk_map", native.OLD_ABI), ("gdn_beta_decay", native.NEW_ABI)):
        c10 = native.library(tmp_path / "libc10.so")
        path = native.module(tmp_path / f"corex_{name}.so", native.USES_TORCH, abi, c10, cxx=True)
        files[f"kit/{path.name}"] = path.read_bytes()
    rewrite = f"RUN cd {VLLM} && sha256sum corex_*.so > SHA256SUMS"
    faulty = derive(f"COPY kit/ {VLLM}/\n{rewrite}", files, base=image)

    outcome = bi100.run(
        "verify", "--variant=bi100", f"--image={faulty}", "--stage=libraries", "--json", status=4
    )

    abi, undefined = outcome.summaries["libraries"].splitlines()
    assert abi.startswith(f"{title('gdn_qk_map')} has a C++ ABI that is not that of the image's torch")
    assert abi.endswith(native.NEW_ABI)
    old, new = native.ldd_in_image(
        engine, faulty, [f"{VLLM}/{Path(f).name}" for f in files], [TORCH_LIB]
    ).values()
    assert new.loads and old.undefined == set(re.findall(r"\[(_Z\w+)\]", undefined)) != set()


def test_fault_27_a_library_of_torch_operators_needs_no_init_symbol_and_must_have_its_operators(
    workspace, image, derive
):
    home = Path(torch.__file__).parent
    flags = ["-std=c++20", f"-I{home}/include", f"-L{home}/lib", "-lc10", "-ltorch_cpu"]
    source = (CASES / "libraries/ops_only.cpp").read_text()
    ops = native.library(workspace.root / "ops/ops_only.so", source, *flags, cxx=True, soname=False)
    (verdict,) = workspace.run("libs", "--root=ops", f"--search-path={home}/lib", "--json").json["libraries"]
    assert verdict["module"] is None
    assert native.ldd(ops, [home / "lib"]).loads

    base = derive(f"COPY ops.so {VLLM}/ops_only.so", {"ops.so": ops.read_bytes()}, base=image)
    variant = f"""
        base: {base}
        stages:
          - {{name: static, check: libraries, libraries: [vllm/ops_only.so]}}
          - name: live
            check: modules
            libraries: [{{path: vllm/ops_only.so, operators: ["caseops::plus_one", "caseops::plus_two"]}}]
        """
    workspace.write({"imagegate.yaml": "channels: {}", "images/ops/image.yaml": variant}).run("pin")
    outcome = workspace.run("verify", f"--image={base}", "--json", status=4)
    assert outcome.reasons == {("failed", "live")}
    (problem,) = outcome.summaries["live"].splitlines()
    assert problem.startswith("vllm/ops_only.so loads, but lacks the operator caseops::plus_two")


def test_a_vendor_operator_that_is_finite_and_wrong_fails(bi100, engine, image, derive):
    functions = VLLM.replace("vllm", "ixformer/functions.py")
    without_epsilon = read(engine, image, functions).replace("(out), eps)", "(out), 0.0)")
    faulty = derive(f"COPY wrong.py {functions}", {"wrong.py": without_epsilon}, base=image)
    outcome = bi100.run(
        "verify", "--variant=bi100", f"--image={faulty}", "--stage=vendor-ops", "--json", status=4
    )
    summary = outcome.summaries["vendor-ops"]
    assert "rms_norm float16 differs from torch by" in summary
    assert "silu_and_mul" not in summary


def test_a_site_brings_its_kit_by_one_setting(shipped, engine, image, kit, derive):
    stand_in = str(load_recipe(Repository(PROJECT), "bi100-stand-in").reference)
    python = (MODEL, "bi100_env.py", "bi100_profile.py")
    files = {**kit, **{name: read(engine, stand_in, f"{VLLM}/{name}") for name in python}}
    # As the vendor's image: no kit; and, as it may be, `lib` is a second real copy.
    steps = f"RUN cd {VLLM} && rm {' '.join(files)} && cd /usr/local/corex && rm lib && cp -a lib64 lib"
    vendors = derive(steps, base=stand_in)
    variant, pin = "images/bi100/image.yaml", ("pin", "--variant=bi100", f"--base={vendors}")
    # This base has no CoreX compiler.
    shipped.edit(variant, "kernels: [moe_topk_softmax, gdn_decode]", "")
    shipped.edit(variant, "[ixformer, moe_topk_softmax_v3, gdn_decode]", "[ixformer]")
    shipped.edit(variant, "  - {name: ptx, check: ptx}\n", "")
    pins = (shipped.root / "pins/bi100.yaml").read_bytes()

    assert "this base needs the site's kit, and `kit` is not set" in shipped.run(*pin, status=2).stderr
    shipped.edit(variant, "# kit: kits/bi100", "kit: kits/bi100")
    assert "the kit kits/bi100 is not a folder with files in it" in shipped.run(*pin, status=2).stderr
    assert (shipped.root / "pins/bi100.yaml").read_bytes() == pins

    shipped.write({f"kits/bi100/vllm/{name}": content for name, content in files.items()})
    shipped.run(*pin)
    outcome = shipped.run("verify", "--variant=bi100", "--stage=files,libraries,flags", "--json", status=4)
    assert "stand-in" not in outcome.stderr
    # Fault 18, and nothing else: off the stand-in, only the vendor's torch will do.
    assert outcome.reasons == {("failed", "libraries")}
    assert (
        outcome.summaries["libraries"] == "torch 2.1.0+corex.3.2.3 is declared, and the image has 2.13.0+cpu"
    )
    for packages in (LIB, LIB64):
        assert is_patched(read(engine, outcome.json["image"], f"{packages}/vllm/{MODEL}"))
    engine.remove(outcome.json["image"])


def test_the_standalone_file_runs_in_a_live_container_of_the_image(bi100, engine, image):
    wrote = bi100.run("standalone", "--variant=bi100", "--json")
    assert wrote.json["left_out"] == ["libraries", "ptx"]
    assert set(wrote.json["stages"]) == {*ON_A_CPU, *ON_THE_CARD} - {
        "libraries",
        "ptx",
        "smoke",
        "vendor-ops",
    }
    assert "whose bytes the stage files will expect" in wrote.stderr

    inputs = {"check.py": (bi100.root / "check_bi100.py").read_bytes()}
    env = {"BI100_GDN_COREX_QK_MAP": "disabled"}
    stages = [f"--stage={name}" for name in ("files", "flags", "ixformer", "gpu")]
    serving = containers.Job(engine.inspect(image), ["sleep", "600"], inputs=inputs, env=env, user="1234")
    with containers.created(engine, serving) as container:
        assert container.start() is None
        run = engine.api.exec_create(
            container.id, ["python3", f"{containers.WORK}/check.py", "--json", *stages]
        )
        stdout, stderr = (data.decode() for data in engine.api.exec_start(run, demux=True))
        assert engine.api.exec_inspect(run)["ExitCode"] == 4, stderr
    results = {stage["name"]: stage["result"] for stage in json.loads(stdout)["stages"]}
    assert results == {"files": "passed", "flags": "failed", "ixformer": "passed", "gpu": "not-run"}
    assert "BI100_GDN_COREX_QK_MAP would crash the server, as 'disabled' from the environment" in stderr
