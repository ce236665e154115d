"""The stages `libraries`, `modules` and `flags` on small images with compiled modules, one fault at a time.

`test_the_twin_without_a_fault_passes` has the image from which each of the others departs.
"""

import re
import shutil

import pytest

from tests.support import native, small_kit
from tests.support.native import NEW_ABI, OLD_ABI, USES_TORCH, library, module
from tests.support.small_kit import KIT, RUNTIME, TORCH_LIB, USES_RUNTIME, VENDOR
from tests.support.workspace import CASES, Workspace

ALPHA, BETA = "kit.alpha (flag USE_ALPHA)", "kit.beta (flag USE_BETA)"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return small_kit.Root(tmp_path_factory.mktemp("sound") / "root").compile()


@pytest.fixture
def root(sound, tmp_path):
    return sound.copy_to(tmp_path / "root")


@pytest.fixture(scope="module")
def pinned(tmp_path_factory, engine, small_base):
    """Pinned with no stages, so that each test can list its own."""
    folder = tmp_path_factory.mktemp("pinned")
    repository = Workspace(folder, {"IMAGEGATE_HOME": str(folder / "home"), **engine.cli_env})
    repository.write({"imagegate.yaml": "channels: {}\n", "images/small/image.yaml": f"base: {small_base}\n"})
    repository.run("pin")
    return repository


@pytest.fixture
def verify(pinned, engine, small_base, root):
    """Builds `root` and verifies it. Requires that exactly the stages `failing` fail; returns the summaries."""
    built = []

    def run(*failing, steps="", stages=small_kit.STAGES, ldd=()):
        built.append(root.build(engine, small_base, steps))
        pinned.write({"images/small/image.yaml": f"base: {small_base}\n{stages}"})
        outcome = pinned.run("verify", f"--image={built[-1]}", "--json", status=4 if failing else 0)
        if failing:
            assert outcome.reasons == {("failed", stage) for stage in failing}, outcome.text
        summaries = {stage["name"]: stage["summary"] for stage in outcome.json["stages"]}
        paths = {f"{KIT}/{name}.so": name for name in ldd}
        for path, real in native.ldd_in_image(engine, built[-1], paths, [TORCH_LIB]).items() if ldd else ():
            unresolved = rf"^kit\.{paths[path]}( \(.*\))? (needs|has an undefined)"
            assert real.loads == (not re.search(unresolved, summaries["libraries"], re.MULTILINE)), real
        return summaries

    yield run
    for name in built:
        engine.remove(name)


def one_stage(settings, check="libraries"):
    return f"stages: [{{name: {check}, check: {check}, {settings}}}]"


def test_the_twin_without_a_fault_passes(verify):
    assert verify(ldd=["alpha", "beta", "gamma"]) == {
        "libraries": "4 of 5 libraries would load; checksums and versions hold",
        "modules": f"3 modules and 1 library load; optional, and not usable: {VENDOR}/libextra.so",
        "flags": "1 of 2 flags are on; the environment sets 0",
    }


def test_fault_09_a_flag_is_on_and_its_module_does_not_load(verify, root):
    root.runtime.unlink()
    assert verify("libraries", "modules")["flags"].startswith("1 of 2 flags are on")
    flags = verify("libraries", "modules", "flags", steps="ENV USE_BETA=1")["flags"]
    assert flags.startswith("USE_BETA is on, as '1' from the environment, and kit.beta does not load")
    assert "libcudart.so.10" in flags


def test_fault_09_a_value_that_the_servers_parser_rejects(verify):
    found = verify("flags", steps="ENV USE_ALPHA=enabled USE_BETA=1")
    assert found["flags"] == (
        "USE_ALPHA would crash the server, as 'enabled' from the environment: KeyError: 'enabled'"
    )


def test_a_parser_that_is_not_there_is_no_pass(verify, root):
    (root.kit / "flags.py").unlink()
    assert "the parser kit.flags:env_bool could not be used" in verify("flags")["flags"]


def test_fault_10_a_module_has_the_other_cxx_abi(verify, root):
    module(root.kit / "alpha.so", USES_TORCH, OLD_ABI, root.c10, cxx=True)
    native.write_checksums(root.kit)
    found = verify("libraries", "modules", "flags", ldd=["alpha", "beta"])
    first = found["libraries"].splitlines()[0]
    assert first.startswith(f"{ALPHA} has a C++ ABI that is not that of the image's torch")
    assert "c10::detail::torchCheckFail(char const*, char const*, unsigned int, std::string const&)" in first
    assert first.endswith(NEW_ABI)
    assert found["flags"].startswith("USE_ALPHA is on, by default, and kit.alpha does not load")


def test_fault_10_an_undefined_symbol_unless_it_is_weak(verify, root):
    gone = "namespace at { %s int gone(long); }"
    module(root.kit / "beta.so", gone % "__attribute__((weak))", answer="at::gone(1)", cxx=True)
    module(root.kit / "gamma.so", gone % "", answer="at::gone(1)", cxx=True)
    native.write_checksums(root.kit)
    found = verify("libraries", "modules", ldd=["beta", "gamma"])
    assert found["libraries"] == "kit.gamma has an undefined symbol: at::gone(long) [_ZN2at4goneEl]"


def test_fault_11_a_libcudart_or_a_glibcxx_that_the_image_lacks(verify, root, tmp_path):
    newer_runtime = library(tmp_path / "libcudart.so.12", RUNTIME)
    newer_cxx = library(tmp_path / "libstdc++.so.6", "int novel;", versions="GLIBCXX_3.4.99 { novel; };")
    module(root.kit / "beta.so", USES_RUNTIME, newer_runtime, answer="cudaMalloc()")
    module(root.kit / "gamma.so", "extern int novel;", newer_cxx, answer="novel")
    native.write_checksums(root.kit)
    found = verify("libraries", "modules", ldd=["alpha", "beta", "gamma"])
    heading, runtime, cxx = found["libraries"].splitlines()
    assert heading == f"2 libraries have problems: {BETA}, kit.gamma"
    assert runtime.startswith(f"{BETA} needs libcudart.so.12, which is not in {VENDOR}")
    assert runtime.endswith("there is libcudart.so.10")
    assert cxx.startswith("kit.gamma needs version GLIBCXX_3.4.99") and "its newest is GLIBCXX_3.4.30" in cxx


def test_fault_11_a_folder_of_ld_so_conf_counts_only_after_ldconfig(verify, root):
    root.at("/etc/ld.so.conf.d").mkdir(parents=True)
    root.at("/etc/ld.so.conf.d/vendor.conf").write_text(f"{VENDOR}\n")
    found = verify("libraries", "modules", steps="ENV LD_LIBRARY_PATH=", ldd=["beta"])
    assert found["libraries"].startswith(f"{BETA} needs libcudart.so.10")
    verify(steps='ENV LD_LIBRARY_PATH=\nRUN ["/sbin/ldconfig"]', ldd=["beta"])


def test_torchs_libraries_serve_only_where_torch_is_loaded_first(verify):
    stages = small_kit.STAGES.replace("check: libraries", "check: libraries\n    torch_first: false")
    found = verify("libraries", "modules", stages=stages.replace("timeout: 60", "torch_first: false"))
    assert found["libraries"].startswith(f"{ALPHA} needs libc10.so")
    assert found["modules"].startswith(f"{ALPHA} does not load: ImportError: libc10.so")


def test_a_drivers_library_has_to_be_declared(verify, root, tmp_path):
    driver = library(tmp_path / "libcuda.so.1", "int cuInit(void) { return 0; }")
    module(root.kit / "gamma.so", "int cuInit(void);", driver, answer="cuInit()")
    stages = """stages:
      - {name: silent, check: libraries, modules: [kit.gamma]}
      - {name: declared, check: libraries, modules: [kit.gamma], driver: [libcuda.so*]}
      - {name: narrow, check: libraries, modules: [kit.gamma], driver: [{name: libcuda.so.1, symbols: [cuMem*]}]}
    """
    found = verify("silent", "narrow", stages=stages)
    assert found["silent"].startswith("kit.gamma needs libcuda.so.1")
    assert found["narrow"] == "kit.gamma has an undefined symbol: cuInit"


def test_fault_12_truncated_for_another_machine_or_without_its_init_symbol(verify, root):
    native.truncate(root.kit / "alpha.so", 0.3)
    native.for_aarch64(root.kit / "beta.so")
    library(root.kit / "gamma.so", "int value;", soname=False)
    native.write_checksums(root.kit)
    found = verify("libraries", "modules", "flags")
    _, alpha, beta, gamma = found["libraries"].splitlines()
    assert alpha.startswith(f"{ALPHA} is truncated")
    assert beta == f"{BETA} is for another machine: built for aarch64, expected x86_64"
    assert gamma == "kit.gamma does not define PyInit_gamma, so Python cannot import it"
    assert re.findall(r"^(.*?) does not load", found["modules"], re.MULTILINE) == [ALPHA, BETA, "kit.gamma"]


def test_fault_12_the_cases_that_seem_to_have_an_init_symbol_or_abort_on_load(verify, root):
    built = {
        "undefined/demo": "undefined_init.c",
        "longer/demo": "longer_name.c",
        "crashy": "crash_on_load.c",
    }
    for name, case in built.items():
        library(root.kit / f"{name}.so", (CASES / "libraries" / case).read_text(), soname=False)
    modules = "modules: [kit.undefined.demo, kit.longer.demo, kit.crashy, kit.gamma]"
    stages = (
        f"stages: [{{name: static, check: libraries, {modules}}}, {{name: live, check: modules, {modules}}}]"
    )
    found = verify("static", "live", stages=stages)
    assert found["static"].splitlines()[1:] == [
        "kit.undefined.demo does not define PyInit_demo: it only refers to it",
        "kit.undefined.demo has an undefined symbol: PyInit_demo",
        "kit.longer.demo does not define PyInit_demo, but PyInit_demo_extra; a built module cannot be renamed",
    ]
    undefined, longer, crashy = found["live"].splitlines()
    assert "undefined symbol: PyInit_demo" in undefined and "(PyInit_demo)" in longer
    assert crashy == "kit.crashy does not load: the process was killed by signal 6 (Aborted)"


def test_a_module_that_exits_or_hangs_on_load_is_a_result(verify, root):
    on_load = "void exit(int); int pause(void); __attribute__((constructor)) static void start(void) { %s; }"
    module(root.kit / "beta.so", on_load % "exit(0)")
    module(root.kit / "gamma.so", on_load % "pause()")
    stages = one_stage("modules: [kit.beta, kit.gamma, kit.alpha], timeout: 15", "modules")
    assert verify("modules", stages=stages)["modules"].splitlines() == [
        "kit.beta does not load: the process exited with status 0",
        "kit.gamma does not load: it hung for 5 s",
    ]


def test_fault_13_one_more_one_fewer_and_one_changed(verify, root):
    module(root.kit / "old.so")
    native.write_checksums(root.kit)
    (root.kit / "old.so").unlink()
    module(root.kit / "extra.so")
    module(root.kit / "beta.so", answer="43")
    changed, more, fewer = verify("libraries")["libraries"].splitlines()
    assert changed.startswith(f"{BETA} differs from kit/SHA256SUMS")
    assert more == f"{KIT}/extra.so is not listed in kit/SHA256SUMS"
    assert fewer == f"{KIT}/old.so is listed in kit/SHA256SUMS, but is not there"


def test_fault_13_a_missing_manifest_does_not_stop_the_other_checks(verify, root):
    (root.kit / "SHA256SUMS").unlink()
    (root.kit / "gamma.so").unlink()
    found = verify("libraries", "modules")
    assert found["libraries"].splitlines() == ["kit.gamma is missing", "kit/SHA256SUMS is missing"]


def test_fault_17_ld_preload_names_a_file_that_is_not_there(verify, root):
    preload = f"ENV LD_PRELOAD={VENDOR}/libtcmalloc.so"
    found = verify("libraries", steps=preload)
    assert found["libraries"] == f"LD_PRELOAD names {VENDOR}/libtcmalloc.so, which does not exist"
    # The twin also shows that a preload's symbols serve every module.
    library(root.vendor / "libtcmalloc.so", "int tc_malloc(void) { return 1; }")
    module(root.kit / "gamma.so", "int tc_malloc(void);", answer="tc_malloc()")
    native.write_checksums(root.kit)
    verify(steps=preload, ldd=["gamma"])


def test_fault_17_by_a_bare_name_damaged_or_in_ld_so_preload(verify, root):
    native.truncate(library(root.vendor / "libcut.so"), 0.3)
    root.at("/etc").mkdir()
    root.at("/etc/ld.so.preload").write_text("/opt/libgone.so\n")
    found = verify("libraries", steps="ENV LD_PRELOAD=libjemalloc.so.2:libcut.so", stages=one_stage(""))
    bare, damaged, listed = found["libraries"].splitlines()
    assert bare.startswith(f"LD_PRELOAD names libjemalloc.so.2, which is not in {VENDOR}")
    assert damaged.startswith(f"Python starts with {VENDOR}/libcut.so, which is truncated")
    assert listed == "/etc/ld.so.preload names /opt/libgone.so, which does not exist"


def test_fault_18_another_version_than_the_declared_one(verify, root):
    shutil.rmtree(root.site / "kit-1.0+vendor.1.dist-info")
    root.install("1.0")
    wanted = {
        "build": "kit: 1.0+vendor.1",
        "range": "kit: '>=1.1'",
        "absent": "vllm: '1.0'",
        "twin": "kit: '<2'",
    }
    stages = [f"{{name: {name}, check: libraries, versions: {{{text}}}}}" for name, text in wanted.items()]
    assert verify("build", "range", "absent", stages=f"stages: [{', '.join(stages)}]") == {
        "build": "kit 1.0+vendor.1 is declared, and the image has 1.0",
        "range": "kit >=1.1 is declared, and the image has 1.0",
        "absent": "vllm 1.0 is declared, and the image has no vllm",
        "twin": "Python would start; versions hold",
    }


def test_fault_18_an_install_over_another_release_left_both(verify, root):
    root.install("0.9")
    found = verify("libraries")
    assert found["libraries"] == "kit 1.0+vendor.1 is declared, and the image has 0.9 and 1.0+vendor.1"


def test_fault_27_an_old_tagged_build_wins_the_import(verify, root):
    old = module(root.kit / "alpha.cpython-311-x86_64-linux-gnu.so", answer="41")
    # A build for another Python is no rival.
    module(root.kit / "gamma.cpython-39-x86_64-linux-gnu.so")
    native.write_checksums(root.kit)
    found = verify("libraries", "modules")
    assert found["libraries"] == (
        f"{ALPHA} is imported from {KIT}/{old.name}, which wins over {KIT}/alpha.so. Remove the older one"
    )
    assert found["modules"] == f"{ALPHA} fails its smoke call: answer() == 42 is false"


def test_fault_27_a_python_fallback_wins_the_import_or_a_function_is_lacking(verify, root):
    (root.kit / "gamma").mkdir()
    (root.kit / "gamma/__init__.py").write_text("def answer(): return 42\n")
    found = verify(
        "libraries", "modules", "flags", stages=small_kit.STAGES.replace("[answer]", "[answer, fused]")
    )
    assert found["libraries"].startswith(f"kit.gamma is imported from {KIT}/gamma/__init__.py")
    assert found["modules"].splitlines() == [
        f"{ALPHA} lacks the function fused; {KIT}/alpha.so has: answer",
        f"kit.gamma is no extension module: {KIT}/gamma/__init__.py wins the import",
    ]


def test_a_package_is_described_and_what_it_lacks_is_named(verify, root):
    (root.kit / "broken.py").write_text("import os\nos.abort()\n")
    stages = """stages:
      - {name: whole, check: package, package: kit, submodules: [alpha], optional_submodules: [broken]}
      - {name: lacking, check: package, package: kit, submodules: [alpha, broken], functions: [alpha.fused]}
      - {name: absent, check: package, package: ixformer}
    """
    assert verify("lacking", "absent", stages=stages) == {
        "whole": "kit 1.0+vendor.1 has 1 function, and no broken",
        "lacking": "kit.broken does not import: the process was killed by signal 6 (Aborted)\n"
        "kit lacks alpha.fused",
        "absent": "ixformer does not import: ModuleNotFoundError: No module named 'ixformer'",
    }
