import shutil
from types import SimpleNamespace

import pytest

from imagegate.binary.cuda.ptx_scan import scan
from imagegate.config.repository import Repository
from imagegate.config.variant import VariantConfig
from imagegate.errors import BadInput
from imagegate.kernels import gpus
from imagegate.kernels.headers import outside_headers
from imagegate.kernels.pins import differences
from imagegate.kernels.plan import definition_hash, load_plans
from imagegate.kernels.torch import extension
from tests.support.fatbins import GOOD, entry, fatbin_of
from tests.support.ptx import TOOLCHAIN, plans_of, with_kernels
from tests.support.workspace import PROJECT

SOURCE = '#include <cuda_fp16.h>\n#include "near.cuh"\n#if 0\n  #  include <far/far.cuh>\n#endif\n'


@pytest.fixture
def repository(workspace):
    with_kernels(workspace, demo=(SOURCE, "include: [../shared]\npython: [__init__.py]\nflags: [-DFAST]"))
    return workspace.write(
        {
            "kernels/demo/near.cuh": '#include "../shared/deep.cuh"\n',
            "kernels/demo/unused.cuh": "",
            "kernels/demo/__init__.py": "x = 1\n",
            "kernels/shared/deep.cuh": '#include "../demo/near.cuh"\n',
            "kernels/shared/far/far.cuh": "// far\n",
        }
    )


def inputs(workspace):
    return [plan.pin(None) for plan in plans_of(workspace)]


def test_the_pin_holds_every_included_header_and_no_other(repository):
    assert list(inputs(repository)[0].sources) == [
        "demo/demo.cu",
        "demo/near.cuh",
        "shared/deep.cuh",
        "shared/far/far.cuh",
    ]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("kernels/shared/deep.cuh", "#", "//\n#", "kernels/shared/deep.cuh changed"),
        ("kernels/demo/__init__.py", "1", "2", "kernels/demo/__init__.py changed"),
        ("kernels/demo/kernel.yaml", "-DFAST", "", "its flags"),
        ("kernels/demo/kernel.yaml", "sm_80", "sm_90", "architectures"),
        ("kernels/demo/kernel.yaml", "flags", "package: other\nflags", "other/libdemo.so"),
        (TOOLCHAIN, "c++17", "c++20", "nvcc-13.0.yaml changed"),
    ],
)
def test_each_input_makes_the_pin_stale(repository, file, old, new, message):
    before = inputs(repository)
    repository.edit(file, old, new)
    (change,) = differences(inputs(repository), before)
    assert message in change


def test_line_ends_and_descriptions_move_no_pin(repository):
    before = inputs(repository)
    repository.edit(TOOLCHAIN, "description: ", "description: Now ")
    for path in filter(lambda path: path.is_file(), (repository.root / "kernels").rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert inputs(repository) == before


def test_a_token_rule_voids_the_evidence_and_not_the_pin(repository):
    files = Repository(repository.root)
    before = inputs(repository), definition_hash(files, files.variant("mini"), False)
    repository.edit("kernels/demo/kernel.yaml", "flags", "tokens: {demo: {ret: {}}}\nflags")
    assert inputs(repository) == before[0]
    assert definition_hash(files, files.variant("mini"), False) != before[1]


def test_a_builders_recipe_is_part_of_the_pin(repository):
    repository.write(
        {
            TOOLCHAIN: "{family: clang, compiler: c, version: '1', runs_in: {recipe: top}}",
            "images/recipes/top/recipe.yaml": "from: root",
            "images/recipes/root/recipe.yaml": "debian: {suite: bookworm, architecture: amd64}",
        }
    )
    before = inputs(repository)
    repository.edit("images/recipes/root/recipe.yaml", "bookworm", "trixie")
    assert inputs(repository)[0].compiler != before[0].compiler


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("kernel.yaml", "flags:", "flag:", "Did you mean 'flags'"),
        ("kernel.yaml", "demo.cu", "gone.cu", "kernels/demo/gone.cu, which does not exist"),
        ("kernel.yaml", "demo.cu", "host.cpp", "no source is a .cu file"),
        ("kernel.yaml", "demo.cu", "demo.cu, sub/demo.cu", "more than one source"),
        ("kernel.yaml", "__init__.py", "../../imagegate.yaml", "outside kernels/"),
        ("kernel.yaml", "../shared", "near.cuh", "is no folder"),
        ("kernel.yaml", "architectures: [sm_80]", "", "a .cu source needs `architectures`"),
        ("kernel.yaml", "sm_80", "80", "a name such as sm_90"),
        ("kernel.yaml", "sm_80", "sm80", "a name such as sm_90"),
        ("kernel.yaml", "-DFAST", "-I/opt/headers", "Use `include:`"),
        ("kernel.yaml", "-DFAST", "-G", "Use -lineinfo"),
        ("kernel.yaml", "flags:", "tokens: {dem: {ret: {}}}\nflags:", "Did you mean 'demo'"),
        ("kernel.yaml", "flags:", "tokens: {demo: {ret: {min: 0}}}\nflags:", "holds for every module"),
        ("kernel.yaml", "flags:", "toolchain: nvcc-13\nflags:", "Did you mean 'nvcc-13.0'"),
        ("demo.cu", "near.cuh", "/opt/near.cuh", "no pin follows"),
    ],
)
def test_a_wrong_kernel_file_is_explained(repository, file, old, new, message):
    repository.edit(f"kernels/demo/{file}", old, new)
    with pytest.raises(BadInput) as raised:
        plans_of(repository)
    assert message in str(raised.value)


def test_the_default_toolchain_is_built_in_and_pins_as_the_shipped_file_does(repository):
    with_file = inputs(repository)
    shutil.rmtree(repository.root / "kernels/toolchains")
    assert inputs(repository) == with_file


def test_a_dependency_list_is_read_as_make_reads_it():
    rule = b"out/a.o : demo/a.cu \\\n /opt/my\\ headers/b.h /opt/\\#c$$.h \\\n\t/usr/include/d.h\n"
    assert outside_headers("demo/a.cu", rule) == {"/opt/my headers/b.h", "/opt/#c$.h", "/usr/include/d.h"}
    with pytest.raises(BadInput, match="outside kernels/"):
        outside_headers("demo/a.cu", b"a.o: demo/../../b.h")


@pytest.mark.parametrize(
    ("settings", "library", "module"),
    [
        ("", "demo/__init__.so", "demo"),
        ("package: vllm.fast", "vllm/fast/__init__.so", "vllm.fast"),
        ("python: [__init__.py]", "demo/_C.so", "demo._C"),
        ("python: [__init__.py]\nextension: demo_cuda", "demo/demo_cuda.so", "demo.demo_cuda"),
    ],
)
def test_an_extension_with_no_gpu_code_needs_no_cuda_toolchain(repository, settings, library, module):
    kernel = f"binding: torch\nsources: [ops.cpp]\n{settings}"
    repository.write({"kernels/demo/kernel.yaml": kernel, "kernels/demo/ops.cpp": ""})
    repository.edit("images/mini/image.yaml", "kernels:", "toolchain: absent\nkernels:")
    (plan,) = plans_of(repository)
    pin = plan.pin(None, torch="2.13.0")
    assert (pin.library, pin.extension_module, plan.extension) == (library, module, module.split(".")[-1])
    assert (plan.toolchain.family, plan.architectures) == ("gcc", ())


def test_an_extension_is_refused_a_compiler_of_another_cuda_release_than_its_torch(repository):
    (plan,) = plans_of(repository)
    extension.check_toolchain(plan, SimpleNamespace(version="2.11.0+cu130", cuda="13.0"))
    with pytest.raises(BadInput, match=r"built with CUDA 12\.8, and the toolchain nvcc-13\.0 is CUDA 13"):
        extension.check_toolchain(plan, SimpleNamespace(version="2.11.0+cu128", cuda="12.8"))


def test_a_builder_image_needs_a_digest(repository):
    repository.write(
        {TOOLCHAIN: "{family: nvcc, compiler: nvcc, version: V12, runs_in: example.invalid/cuda:12}"}
    )
    with pytest.raises(BadInput, match="is not pinned"):
        plans_of(repository)


def test_an_old_toolchain_and_its_gpus_can_be_named(repository):
    flags = "[-ccbin, g++-9, -isystem, /opt/glibc-2.31/include]"
    repository.write({TOOLCHAIN: f"{{family: nvcc, compiler: nvcc, version: V11.4.152, flags: {flags}}}"})
    repository.edit("kernels/demo/kernel.yaml", "sm_80", "sm_37")
    (plan,) = plans_of(repository)
    assert (plan.architectures, plan.toolchain.flags[:2]) == (("sm_37",), ("-ccbin", "g++-9"))


def test_two_kernels_cannot_share_a_package(workspace):
    with_kernels(workspace, one=("", "package: same"), two=("", "package: same"))
    with pytest.raises(BadInput, match="a package named same"):
        plans_of(workspace)


@pytest.mark.parametrize(
    ("stand_in", "used"), [(False, ("corex", "ivcore10")), (True, ("nvcc-13.0", "sm_80"))]
)
def test_a_toolchain_has_a_stand_in_only_on_a_stand_in_base(stand_in, used):
    variant = VariantConfig(base="unused", kernels=("moe_topk_softmax",), toolchain="corex")
    (plan,) = load_plans(Repository(PROJECT), variant, stand_in)
    assert (plan.toolchain_name, plan.architectures[0]) == used


@pytest.mark.parametrize(
    ("arch", "is_ptx", "able", "unable"),
    [
        ("sm_80", False, "sm_80 sm_86 sm_89", "sm_75 sm_90 ivcore10"),
        ("sm_86", False, "sm_86 sm_89", "sm_80"),
        ("sm_80", True, "sm_80 sm_90 sm_120", "sm_75"),
        ("sm_90a", True, "sm_90", "sm_100"),
        ("sm_100f", True, "sm_100 sm_103", "sm_120"),
        ("sm_100a", False, "sm_100", "sm_103"),
        ("ivcore10", False, "ivcore10", "ivcore11 sm_80"),
    ],
)
def test_which_gpus_can_run_which_code(arch, is_ptx, able, unable):
    assert [gpu for gpu in f"{able} {unable}".split() if gpus.runs_on(arch, is_ptx, gpu)] == able.split()


@pytest.mark.parametrize(
    ("driver", "newest"),
    [("550.54.14", (8, 4)), ("565", (8, 5)), ("12.8", (8, 7)), ("580", (9, 0)), ("13.4", (9, 4))],
)
def test_the_newest_ptx_of_a_driver(driver, newest):
    assert gpus.newest_ptx(driver) == newest


def test_fault_16_ptx_of_a_later_minor_release_matters_only_to_a_gpu_that_needs_it():
    codes = scan(fatbin_of(entry(b"\x7fELF", ptx=False), entry(GOOD.replace(b"9.0", b"8.8"), name=b"marlin")))
    assert not list(gpus.problems(codes, ["sm_80", "sm_86"], "570"))
    assert not list(gpus.problems(codes, ["sm_90"], "575"))
    (problem,) = gpus.problems(codes, ["sm_80", "sm_90"], "570")
    assert "PTX 8.8, and driver 570 takes at most 8.7: sm_90 has no machine code" in problem


def test_fault_16_code_for_a_gpu_in_one_fatbin_does_not_excuse_another():
    ampere, hopper = (entry(b"\x7fELF", ptx=False, arch=arch) for arch in (80, 90))
    assert not list(gpus.problems(scan(fatbin_of(ampere, hopper)), ["sm_80", "sm_90"], None))
    (problem,) = gpus.problems(scan(fatbin_of(ampere, hopper) + fatbin_of(ampere)), ["sm_80", "sm_90"], None)
    assert "no code that sm_90 can run" in problem
