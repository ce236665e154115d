"""`libs` on folders of compiled libraries."""

import shutil
import subprocess

import pytest

from imagegate.workflows.tools import libraries
from tests.support import native
from tests.support.native import NEW_ABI, OLD_ABI, USES_TORCH, library, module
from tests.support.workspace import CASES


def judged(root, search_path=(), driver=(), machine="", sysroot=""):
    folders = list(map(str, search_path))
    return libraries.examine(str(root), "", folders, driver, machine, sysroot, "").libraries


def problems(root, *search_path, **flags):
    """Each failing file's problems as one text, from the code behind the command. `ldd -r` must agree."""
    verdicts = judged(root, search_path, **flags)
    assert verdicts
    if search_path and not flags:
        for each in (each for each in verdicts if each.module):
            unresolved = any(problem.startswith(("needs ", "has an undefined")) for problem in each.problems)
            assert unresolved != native.ldd(root / each.path, search_path).loads, each
    return {each.path: "\n".join(each.problems) for each in verdicts if each.problems}


@pytest.fixture
def kit(workspace):
    for name in ("alpha", "beta"):
        module(workspace.root / f"kit/{name}.so")
    return workspace.root / "kit"


@pytest.fixture(scope="module")
def abis(tmp_path_factory):
    """For each ABI, a folder with a torch and the modules `one`, `two` and `odd` built against it."""
    folders = {}
    for abi in (OLD_ABI, NEW_ABI):
        top = folders[abi] = tmp_path_factory.mktemp("abi")
        core = native.torch_core(top / "torch", abi)
        for name in ("one", "two", "odd"):
            module(top / f"kit/{name}.so", USES_TORCH, abi, core, cxx=True)
    return folders


def test_a_good_folder_passes_and_is_described(workspace, kit):
    library(kit / "sub/libplain.so.1", "", "-lm")
    native.write_checksums(kit, "[ab]*.so")
    workspace.run("libs", "--root=kit/sub")
    (kit / "SHA256SUMS").unlink()
    answer = workspace.run("libs", "--root=kit", "--json").json
    assert (answer["ok"], answer["resolved"]) == (True, False)
    assert answer["libraries"][0] == {
        "path": "alpha.so",
        "module": "alpha",
        "needed": ["libc.so.6"],
        "cxx11_abi": None,
        "problems": [],
    }
    assert [each["module"] for each in answer["libraries"]] == ["alpha", "beta", None]


def test_one_run_reports_every_problem_whatever_the_manifest_says(workspace, kit):
    native.write_checksums(kit)
    native.truncate(kit / "alpha.so")
    (kit / "beta.so").rename(kit / "gamma.so")
    outcome = workspace.run("libs", "--root=kit", "--manifest=SHA256SUMS", "--json", status=4)
    found = {each["path"]: each["problems"] for each in outcome.json["libraries"]}
    assert {path: len(each) for path, each in found.items()} == {"alpha.so": 2, "beta.so": 1, "gamma.so": 2}
    assert outcome.reasons == {("library", None)}
    assert "gamma.so does not define PyInit_gamma, but PyInit_beta" in outcome.stderr


def test_a_folder_without_libraries_is_no_pass(workspace):
    assert workspace.run("libs", "--root=.", "--json", status=4).reasons == {("no-libraries", None)}


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--search-path=nowhere", "--search-path names nowhere, which is no folder"),
        ("--manifest=nowhere", "the manifest nowhere does not exist"),
        ("--machine=x86-64", "Did you mean 'x86_64'?"),
    ],
)
def test_a_wrong_flag_is_named(workspace, kit, flag, words):
    assert words in workspace.run("libs", "--root=kit", flag, status=2).stderr


@pytest.mark.parametrize(("torch", "other"), [(NEW_ABI, OLD_ABI), (OLD_ABI, NEW_ABI)])
def test_fault_10_the_other_abi_is_named_with_its_symbol_and_the_flag_that_mends_it(
    abis, tmp_path, torch, other
):
    kit = shutil.copytree(abis[torch] / "kit", tmp_path / "kit")
    assert not problems(kit, abis[torch] / "torch")
    shutil.copy(abis[other] / "kit/odd.so", kit)
    ((path, text),) = problems(kit, abis[torch] / "torch").items()
    assert path == "odd.so"
    assert "C++ ABI that is not that of the image's torch" in text
    assert "c10::detail::torchCheckFail(char const*, char const*, unsigned int, std::" in text
    assert torch in text


def test_fault_10_with_no_torch_the_module_unlike_its_neighbours_is_named(abis, tmp_path):
    kit = shutil.copytree(abis[OLD_ABI] / "kit", tmp_path / "kit")
    assert not problems(kit)
    shutil.copy(abis[NEW_ABI] / "kit/odd.so", kit)
    ((path, text),) = problems(kit).items()
    assert path == "odd.so"
    assert "not that of its neighbours" in text and OLD_ABI in text
    (kit / "one.so").unlink()
    assert problems(kit).keys() == {"odd.so", "two.so"}


def test_an_identifier_that_holds_ss_is_no_old_string(kit):
    module(kit / "alpha.so", "struct Ssl; void openSs(Ssl *) {}", cxx=True)
    assert judged(kit)[0].cxx11_abi is None


def test_fault_10_an_undefined_symbol_is_shown_demangled(workspace, kit):
    module(kit / "beta.so", "namespace at { int gone(long); }", answer="at::gone(1)", cxx=True)
    assert not problems(kit)
    assert problems(kit, kit).keys() == {"beta.so"}
    outcome = workspace.run("libs", "--root=kit", "--search-path=kit", status=4)
    assert "beta.so has an undefined symbol: at::gone(long) [_ZN2at4goneEl]" in outcome.stderr


def test_fault_11_another_release_of_libcudart_does_not_serve(kit, tmp_path):
    runtime = "int cudaMalloc(void) { return 0; }"
    wanted = library(tmp_path / "12/libcudart.so.12", runtime)
    (tmp_path / "11").mkdir()
    (tmp_path / "11/libcudart.so").symlink_to(library(tmp_path / "11/libcudart.so.11.0", runtime))
    module(kit / "beta.so", "int cudaMalloc(void);", wanted, answer="cudaMalloc()")
    assert not problems(kit, tmp_path / "12")
    (text,) = problems(kit, tmp_path / "11").values()
    assert text.startswith("needs libcudart.so.12, which is not in ")
    assert "libcudart.so.11.0" in text.partition("; there is ")[2]


def test_fault_11_a_glibcxx_that_is_too_new_is_named_beside_the_newest_there_is(kit, tmp_path):
    newer = library(tmp_path / "libstdc++.so.6", "int novel;", versions="GLIBCXX_3.4.99 { novel; };")
    module(kit / "beta.so", "extern int novel;", newer, answer="novel")
    assert not problems(kit, tmp_path)
    (text,) = problems(kit, kit).values()
    assert text.startswith("needs version GLIBCXX_3.4.99, which /") and "its newest is GLIBCXX_3.4.3" in text


def test_a_declared_driver_brings_its_library_and_only_c_symbols(kit, tmp_path):
    driver = library(tmp_path / "libcuda.so.1", "int cuInit(void) { return 0; }")
    module(kit / "alpha.so", "int cuInit(void);", driver, answer="cuInit()")
    module(kit / "beta.so", "int gone(long);", driver, answer="gone(1)", cxx=True)
    assert "needs libcuda.so.1" in problems(kit, kit)["alpha.so"]
    assert problems(kit, kit, driver=["libcuda.so.*"]).keys() == {"beta.so"}


def as_case(name):
    return lambda path: library(path, (CASES / "libraries" / name).read_text(), soname=False)


def as_program(path):
    subprocess.run(["gcc", "-xc", "-", "-pie", "-fPIE", "-o", path], input=b"int main() {}", check=True)


def as_broken_link(path):
    path.unlink()
    path.symlink_to("gone.so")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (native.truncate, "is truncated"),
        (lambda path: native.truncate(path, 0.9999), "is truncated"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text("<html>404</html>"), "is not an ELF file"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (native.for_aarch64, "is for another machine: built for aarch64"),
        (as_program, "is not a shared object"),
        (as_broken_link, "leads to no file"),
        (lambda path: library(path, soname=False), "does not define PyInit_demo"),
        (as_case("undefined_init.c"), "does not define PyInit_demo: it only refers to it"),
        (as_case("longer_name.c"), "does not define PyInit_demo, but PyInit_demo_extra"),
        (lambda path: module(path, "", "-fvisibility=hidden"), "does not define PyInit_demo"),
        (lambda path: module(path, "", "-Wl,-z,nodlopen"), "nodlopen"),
    ],
)
def test_fault_12_a_damaged_module_is_named_with_the_cause(tmp_path, damage, words):
    path = module(tmp_path / "demo.so")
    assert not problems(tmp_path)
    damage(path)
    assert words in problems(tmp_path)["demo.so"]


def test_a_folder_can_be_judged_for_another_machine(kit):
    native.for_aarch64(kit / "alpha.so")
    assert problems(kit, machine="arm64").keys() == {"beta.so"}


@pytest.mark.parametrize("name", ["libplain.so", "plain.so.1", "not-a-name.so"])
def test_a_plain_library_needs_no_init_symbol(tmp_path, name):
    library(tmp_path / name, "int value;")
    assert not problems(tmp_path)


def test_a_plain_library_that_a_module_links_needs_no_init_symbol_whatever_its_name(kit):
    module(kit / "alpha.so", "", library(kit / "helper.so", "int value;"))
    assert not problems(kit)


@pytest.mark.parametrize(
    ("change", "path", "words"),
    [
        (lambda kit: module(kit / "extra.so"), "extra.so", "is not listed in SHA256SUMS"),
        (lambda kit: (kit / "beta.so").unlink(), "beta.so", "is listed in SHA256SUMS, but is not there"),
        (lambda kit: module(kit / "beta.so", answer="43"), "beta.so", "differs from SHA256SUMS"),
    ],
)
def test_fault_13_one_more_one_fewer_or_one_changed(kit, change, path, words):
    native.write_checksums(kit)
    (kit / "README").write_text("Only libraries have to be listed.")
    assert not problems(kit)
    change(kit)
    ((found, text),) = problems(kit).items()
    assert found == path and text.startswith(words)


def test_fault_27_an_old_tagged_build_wins_over_the_new_module(kit):
    module(kit / "beta.cpython-311-x86_64-linux-gnu.so")
    assert "beta.cpython-311-x86_64-linux-gnu.so wins" in problems(kit)["beta.so"]
    (kit / "beta.so").rename(kit / "beta.cpython-310-x86_64-linux-gnu.so")
    assert not problems(kit)


def test_a_bundled_library_is_judged_as_its_module_loads_it(kit):
    inner = library(kit / "deps/libinner.so", "int value;")
    outer = library(kit / "deps/libouter.so", "", inner)
    assert problems(kit, kit).keys() == {"deps/libouter.so"}
    module(kit / "alpha.so", "", outer, "-Wl,--disable-new-dtags,-rpath,$ORIGIN/deps")
    assert not problems(kit, kit)


def test_a_sysroot_takes_the_place_of_this_machine(workspace, kit):
    outcome = workspace.run("libs", "--sysroot=.", "--root=/kit", status=4)
    assert "alpha.so needs libc.so.6" in outcome.stderr


@pytest.mark.parametrize("pattern", ["topk_softmax", "moe::topk|absent", "*topk*", "topk_softmax(float*"])
def test_symbols_are_searched_demangled(workspace, kit, pattern):
    source = "namespace moe { void imported_topk(); void topk_softmax(float *, int) { imported_topk(); } }"
    library(kit / "libops.so", source, cxx=True)
    (found,) = workspace.run("libs", "--root=kit", f"--symbols={pattern}", "--json").json["symbols"]
    assert (found["path"], found["name"]) == ("libops.so", "moe::topk_softmax(float*, int)")
