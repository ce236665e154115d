"""The static loader against the real one: on each layout, both must find the same files and the same faults."""

import shutil
import subprocess
from pathlib import Path

import pytest

from imagegate.binary.elf.loader import Process
from imagegate.binary.elf.search import Search
from imagegate.binary.elf.tree import HostTree
from imagegate.binary.probes import loader_cache
from imagegate.host.process import require_program
from tests.support import native
from tests.support.native import HOST, MACHINE, Resolution, library, module, resolve
from tests.support.workspace import CASES

GIVES, TAKES = "int value(void) { return 1; }", "int value(void); int use(void) { return value(); }"
RPATH, RUNPATH = "-Wl,--disable-new-dtags,-rpath,", "-Wl,--enable-new-dtags,-rpath,"
LAYOUTS = {}


def layout(loads):
    """Registers a function that builds `top/demo.so`, and returns its LD_LIBRARY_PATH if it has one."""

    def register(build):
        LAYOUTS[build.__name__] = (build, loads)

    return register


def user_of(top, *flags):
    module(top / "demo.so", TAKES, *flags)


def chain(top, *middle_flags):
    """deps/libmiddle.so, which needs deps/libvalue.so."""
    return library(top / "deps/libmiddle.so", TAKES, library(top / "deps/libvalue.so", GIVES), *middle_flags)


@layout(loads=False)
def a_neighbour_is_not_found_by_itself(top):
    user_of(top, library(top / "libvalue.so", GIVES))


@layout(loads=True)
def origin_in_runpath(top):
    user_of(top, library(top / "deps/libvalue.so", GIVES), RUNPATH + "/nowhere:${ORIGIN}/deps")


@layout(loads=True)
def rpath_is_inherited(top):
    module(top / "demo.so", "", chain(top), RPATH + "$ORIGIN/deps")


@layout(loads=False)
def runpath_is_not_inherited(top):
    module(top / "demo.so", "", chain(top), RUNPATH + "$ORIGIN/deps")


@layout(loads=False)
def a_runpath_shuts_out_the_inherited_rpath(top):
    module(top / "demo.so", "", chain(top, RUNPATH + "/nowhere"), RPATH + "$ORIGIN/deps")


@layout(loads=True)
def a_library_that_is_loaded_already_needs_no_path(top):
    module(top / "demo.so", "", chain(top), top / "deps/libvalue.so", RUNPATH + "$ORIGIN/deps")


@layout(loads=True)
def rpath_beats_the_environment(top):
    user_of(top, library(top / "good/libvalue.so", GIVES), RPATH + "$ORIGIN/good")
    return [library(top / "bad/libvalue.so").parent]


@layout(loads=False)
def the_environment_beats_runpath(top):
    user_of(top, library(top / "good/libvalue.so", GIVES), RUNPATH + "$ORIGIN/good")
    return [library(top / "bad/libvalue.so").parent]


@layout(loads=False)
def origin_is_where_the_link_lies(top):
    middle = chain(top, RUNPATH + "$ORIGIN")
    module(top / "demo.so", "", middle, RUNPATH + "$ORIGIN")
    (top / middle.name).symlink_to(middle)


@layout(loads=True)
def dot_dot_follows_a_linked_folder(top):
    user_of(top, library(top / "far/deps/libvalue.so", GIVES), RUNPATH + "$ORIGIN/link/../deps")
    (top / "far/inner").mkdir()
    (top / "link").symlink_to("far/inner")


@layout(loads=True)
def lib_token(top):
    debian = Path(f"/usr/lib/{MACHINE}-linux-gnu/libc.so.6").exists()
    folder = top / (f"lib/{MACHINE}-linux-gnu" if debian else "lib64")
    user_of(top, library(folder / "libvalue.so", GIVES), RUNPATH + "$ORIGIN/$LIB")


@layout(loads=True)
def needed_by_its_whole_path(top):
    user_of(top, library(top / "deps/libvalue.so", GIVES, soname=False))


@layout(loads=True)
def another_machine_is_passed_over(top):
    user_of(top, library(top / "good/libvalue.so", GIVES))
    return [native.for_aarch64(library(top / "arm/libvalue.so", GIVES)).parent, top / "good"]


@layout(loads=False)
def a_text_file_is_not_passed_over(top):
    user_of(top, library(top / "good/libvalue.so", GIVES))
    (top / "libvalue.so").write_text("INPUT(good/libvalue.so)\n" * 10)
    return [top, top / "good"]


@layout(loads=True)
def broken_and_circular_links_are_passed_over(top):
    user_of(top, library(top / "good/libvalue.so", GIVES))
    (top / "libvalue.so").symlink_to("gone")
    (top / "circle").symlink_to("circle")
    return [top, top / "circle", top / "good"]


@layout(loads=False)
def no_default_folders(top):
    module(top / "demo.so", "", library(top / "libvalue.so"), "-lm", "-nostdlib", "-Wl,-z,nodefaultlib")
    return [top]


@layout(loads=False)
def an_undefined_symbol(top):
    user_of(top)


@layout(loads=True)
def a_weak_symbol_needs_no_provider(top):
    module(top / "demo.so", "__attribute__((weak)) " + TAKES)


@layout(loads=True)
def a_symbol_that_nothing_uses_needs_no_provider(top):
    module(top / "demo.so", "", "-Wl,-u,never_used")


@layout(loads=False)
def a_hidden_symbol_provides_nothing(top):
    user_of(top, library(top / "libvalue.so", GIVES, "-fvisibility=hidden"))
    return [top]


@layout(loads=False)
def a_dependency_has_an_undefined_symbol(top):
    module(top / "demo.so", "", library(top / "libmiddle.so", TAKES))
    return [top]


@layout(loads=True)
def a_dependency_takes_a_symbol_from_its_user(top):
    module(top / "demo.so", GIVES, library(top / "libmiddle.so", TAKES))
    return [top]


@layout(loads=True)
def libraries_that_need_each_other(top):
    middle = chain(top)
    library(top / "deps/libvalue.so", GIVES, middle)
    module(top / "demo.so", "", middle)
    return [top / "deps"]


@layout(loads=True)
def thread_local_data_and_the_older_hash_table(top):
    provider = library(top / "libvalue.so", "__thread int slot;", "-Wl,--hash-style=sysv")
    module(top / "demo.so", "extern __thread int slot;", provider, "-Wl,--hash-style=sysv", answer="slot")
    return [top]


def built_against_v2(top, source, versions):
    user_of(top, library(top / "new/libvalue.so", GIVES, versions="V1 {}; V2 { value; } V1;"))
    return [library(top / "libvalue.so", source, versions=versions).parent]


KEPT_AS = 'int old(void) {{ return 0; }} __asm__(".symver old, value@{}");'


@layout(loads=False)
def a_version_is_missing(top):
    return built_against_v2(top, GIVES, "V1 { value; };")


@layout(loads=False)
def the_version_is_there_and_the_symbol_has_another(top):
    return built_against_v2(top, GIVES, "V1 { value; }; V2 {} V1;")


@layout(loads=True)
def a_version_that_is_no_longer_the_default(top):
    return built_against_v2(top, KEPT_AS.format("V2"), "V1 {}; V2 {} V1; V3 {} V2;")


@layout(loads=True)
def a_library_without_versions_serves_any(top):
    return built_against_v2(top, "int puts(const char *); int value(void) { return puts(0); }", None)


@layout(loads=True)
def a_reference_without_a_version_takes_the_first(top):
    user_of(top, library(top / "plain/libvalue.so", GIVES))
    return [library(top / "libvalue.so", KEPT_AS.format("V1"), versions="V1 {}; V2 {} V1;").parent]


@layout(loads=False)
def a_reference_without_a_version_takes_no_later_retired_one(top):
    user_of(top, library(top / "plain/libvalue.so", GIVES))
    return [library(top / "libvalue.so", KEPT_AS.format("V2"), versions="V1 {}; V2 {} V1;").parent]


@layout(loads=False)
def the_other_cxx_abi(top):
    module(
        top / "demo.so", native.USES_TORCH, native.OLD_ABI, native.torch_core(top, native.NEW_ABI), cxx=True
    )
    return [top]


@layout(loads=False)
def case_undefined_init(top):
    library(top / "demo.so", (CASES / "libraries/undefined_init.c").read_text())


@layout(loads=True)
def case_longer_name(top):
    library(top / "demo.so", (CASES / "libraries/longer_name.c").read_text())


@layout(loads=True)
def case_crash_on_load(top):
    library(top / "demo.so", (CASES / "libraries/crash_on_load.c").read_text())


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_static_verdict_is_that_of_ldd(name, tmp_path):
    build, loads = LAYOUTS[name]
    search_path = build(tmp_path) or ()
    real = native.ldd(tmp_path / "demo.so", search_path)
    assert real.loads == loads
    assert resolve(tmp_path / "demo.so", search_path) == real


def test_a_library_opened_globally_serves_later_ones_and_a_local_one_does_not(tmp_path):
    provider, user = library(tmp_path / "libvalue.so", GIVES), library(tmp_path / "libuser.so", TAKES)
    process = Process(Search(HOST, MACHINE))
    assert not process.open(str(provider), globally=True).process.open(str(user)).faults
    (fault,) = process.open(str(provider)).process.open(str(user)).faults
    assert fault.symbol.name == "value"


def test_a_symbol_that_one_module_lent_a_library_is_not_there_for_the_next(tmp_path):
    middle = library(tmp_path / "libmiddle.so", TAKES)
    lends, lacks = module(tmp_path / "lends.so", GIVES, middle), module(tmp_path / "lacks.so", "", middle)
    process = Process(Search(HOST, MACHINE, str(tmp_path)), assumed=lambda name: name.startswith("Py"))
    assert [len(process.open(str(path)).faults) for path in (lends, lacks, lends)] == [0, 1, 0]


@pytest.fixture
def image_root(tmp_path):
    """A root whose libvalue.so is an absolute link, in a folder that only ld.so.conf names."""
    root = tmp_path / "root"
    provider = library(root / "opt/real/libvalue.so.1", GIVES, "-nostdlib")
    library(root / "app/libuser.so", TAKES, "-nostdlib", provider)
    for folder in ("etc", "opt/listed"):
        (root / folder).mkdir()
    (root / "opt/listed/libvalue.so.1").symlink_to("/opt/real/libvalue.so.1")
    (root / "etc/ld.so.conf").write_text("/opt/listed\n")
    return root


@pytest.mark.parametrize("form", ["new", "compat"])
def test_a_folder_of_ld_so_conf_counts_only_once_ldconfig_has_run(image_root, form):
    assert resolve("/app/libuser.so", tree=HostTree(image_root)).not_found == {"libvalue.so.1"}
    subprocess.run([require_program("ldconfig", "libc-bin"), "-X", "-c", form, "-r", image_root], check=True)
    found = resolve("/app/libuser.so", tree=HostTree(image_root))
    assert found == Resolution(files={"/opt/real/libvalue.so.1"})


def test_no_link_leads_out_of_a_root(image_root, tmp_path):
    outside = shutil.move(image_root / "opt/real/libvalue.so.1", tmp_path)
    (image_root / "app/libvalue.so.1").symlink_to("../../libvalue.so.1")
    (image_root / "etc/libvalue.so.1").symlink_to(outside)
    found = resolve("/app/libuser.so", ["/app", "/etc", "/.."], HostTree(image_root))
    assert found.not_found == {"libvalue.so.1"}


def test_the_cache_of_this_machine_reads_as_ldconfig_prints_it():
    printed = subprocess.check_output([require_program("ldconfig", "libc-bin"), "-p"], text=True)
    lines = [line.split() for line in printed.splitlines() if "=>" in line and "hwcap" not in line]
    cache = loader_cache.parse(Path(loader_cache.PATH).read_bytes())
    assert {(name, path) for name in cache for path in cache[name]} == {(w[0], w[-1]) for w in lines}
