"""Small native libraries, compiled for a test, and what the real loader says of them."""

import hashlib
import json
import os
import platform
import re
import subprocess
from dataclasses import dataclass, replace

from imagegate.binary.elf import extension
from imagegate.binary.elf.layout import Machine
from imagegate.binary.elf.loader import MissingVersion, NotFound, Process, Undefined, Unloadable
from imagegate.binary.elf.search import Search
from imagegate.binary.elf.tree import HostTree
from tests.support import images

MACHINE = Machine.named(platform.machine())
HOST = HostTree()
# The stable ABI's structures, written out so that no Python headers are needed, and one build suits any image.
_MODULE = """
#ifdef __cplusplus
extern "C" {
#endif
typedef struct { const char *name; void *(*call)(void *, void *); int flags; const char *doc; } Method;
typedef struct {
  long references; void *type, *init; long index; void *copy;
  const char *name, *doc; long size; Method *methods; void *slots, *traverse, *clear, *release;
} Definition;
void *PyModule_Create2(Definition *, int), *PyLong_FromLong(long);
static void *answer(void *self, void *none) { return PyLong_FromLong(ANSWER); }
static Method methods[] = {{"answer", answer, 4, 0}, {0, 0, 0, 0}};
static Definition definition = {1, 0, 0, 0, 0, "NAME", 0, -1, methods, 0, 0, 0, 0};
void *PyInit_NAME(void) { return PyModule_Create2(&definition, 3); }
#ifdef __cplusplus
}
#endif
"""
OLD_ABI, NEW_ABI = "-D_GLIBCXX_USE_CXX11_ABI=0", "-D_GLIBCXX_USE_CXX11_ABI=1"
# As libc10.so has it, and as TORCH_CHECK calls it.
TORCH_CHECK = """
#include <string>
namespace c10::detail { void torchCheckFail(const char *, const char *, unsigned, const std::string &); }
"""
USES_TORCH = TORCH_CHECK + 'void check(const char *why) { c10::detail::torchCheckFail("", "", 0, why); }\n'
_LDD_EACH = """
import json, os, re, subprocess
paths, folders = {}, {}
os.environ["LD_LIBRARY_PATH"] = ":".join([*folders, *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])
ended = {{path: subprocess.getstatusoutput(f"ldd -r {{path}}") for path in paths}}
# The interpreter's symbols alone would fill a container's log.
short = re.compile("undefined symbol: _?Py(?!Init).*")
print(json.dumps({{path: (status, short.sub("", text)) for path, (status, text) in ended.items()}}))
"""


def library(path, source="", *flags, cxx=False, soname=True, versions=None):
    """Compile `source` to `path`. Libraries among `flags` are linked whether they are used or not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = [f"-Wl,-soname,{path.name}"] if soname else []
    if versions:
        script = path.with_name(f"{path.name}.map")
        script.write_text(versions)
        options.append(f"-Wl,--version-script={script}")
    compiler = ["g++", "-xc++"] if cxx else ["gcc", "-xc"]
    argv = [*compiler, "-", "-xnone", "-shared", "-fPIC", "-Wl,--no-as-needed", *options, *flags, "-o", path]
    done = subprocess.run(argv, input=source, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return path


def module(path, source="", *flags, answer="42", cxx=False):
    """A real extension module, whose function `answer` returns the C expression `answer`."""
    body = _MODULE.replace("NAME", path.name.partition(".")[0]).replace("ANSWER", answer)
    return library(path, source + body, *flags, cxx=cxx, soname=False)


def torch_core(folder, abi):
    """A libc10.so of either ABI. No wheel of torch for the old one suits the tests' Python."""
    body = "void c10::detail::torchCheckFail(const char *, const char *, unsigned, const std::string &) {}"
    return library(folder / "libc10.so", TORCH_CHECK + body, abi, cxx=True)


def for_aarch64(path):
    """Give a library another machine's number, which is all that the loader looks at."""
    data = bytearray(path.read_bytes())
    data[18:20] = (183).to_bytes(2, "little")
    path.write_bytes(data)
    return path


def truncate(path, keep=0.5):
    os.truncate(path, int(path.stat().st_size * keep))
    return path


def write_checksums(folder, pattern="*.so"):
    files = sorted(folder.glob(pattern))
    lines = (f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
    (folder / "SHA256SUMS").write_text("".join(lines))


@dataclass(frozen=True)
class Resolution:
    # Whether the loader gave up, at a file that it could not read. It then says nothing more.
    stopped: bool = False
    files: frozenset = frozenset()
    not_found: frozenset = frozenset()
    versions: frozenset = frozenset()
    undefined: frozenset = frozenset()

    @property
    def loads(self):
        return not (self.stopped or self.not_found or self.versions or self.undefined)


def resolve(path, search_path=(), tree=HOST):
    """What the static loader finds, in the terms of `ldd`."""
    search = Search(tree, MACHINE, ":".join(map(str, search_path)))
    opened = Process(search, assumed=extension.is_interpreter_symbol).open(str(path))
    if not opened.objects or any(isinstance(fault, Unloadable) for fault in opened.faults):
        return Resolution(stopped=True)
    return Resolution(
        files=frozenset(each.real for each in opened.objects[1:]),
        not_found=frozenset(fault.name for fault in opened.faults if isinstance(fault, NotFound)),
        versions=frozenset(fault.version for fault in opened.faults if isinstance(fault, MissingVersion)),
        undefined=frozenset(fault.symbol.name for fault in opened.faults if isinstance(fault, Undefined)),
    )


def ldd(path, search_path=()):
    """What `ldd -r` finds. The interpreter's symbols are left out, since ldd has no Python."""
    env = {"PATH": os.environ["PATH"], "LC_ALL": "C", "LD_LIBRARY_PATH": ":".join(map(str, search_path))}
    done = subprocess.run(["ldd", "-r", path], env=env, capture_output=True, text=True, check=False, cwd="/")
    found = read_ldd(done.returncode, done.stdout + done.stderr)
    return replace(found, files=frozenset(map(os.path.realpath, found.files)))


def ldd_in_image(engine, image, paths, search_path=()):
    """As `ldd`, for each of `paths`, by the image's own loader. `search_path` goes before the image's."""
    printed = images.run_python(engine, image, _LDD_EACH.format(list(paths), list(search_path)))
    return {path: read_ldd(*ended) for path, ended in json.loads(printed.splitlines()[-1]).items()}


def read_ldd(status, text):
    if status:
        return Resolution(stopped=True)
    return Resolution(
        files=frozenset(re.findall(r"(/\S+) \(0x", text)),
        not_found=frozenset(re.findall(r"(\S+) => not found", text)),
        versions=frozenset(re.findall(r": version `(.+?)' not found", text)),
        undefined=frozenset(re.findall(r"undefined symbol: (?!_?Py(?!Init))([\w.$]+)", text)),
    )
