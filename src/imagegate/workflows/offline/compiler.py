"""The files of this host that it takes to compile a Python extension in C, as Triton does for each kernel."""

import os
import re
import sysconfig
from pathlib import Path

from imagegate.errors import Unavailable
from imagegate.host import process, storage

# The image's PATH, less its Python's folder.
_PATH = "/usr/bin:/bin"
_ABSOLUTE = re.compile(r"(?<!/)/(?!/)[^\s:='\"()]+")
# Triton asks it where the driver is. Ubuntu's is a script that starts the second.
_LDCONFIG = ("/sbin/ldconfig", "/sbin/ldconfig.real")


def compiler_files() -> set[str]:
    """Returns gcc, Python's headers, and every file that gcc names while it builds an extension. Raises Unavailable."""
    include = Path(sysconfig.get_config_var("INCLUDEPY"))
    gcc, *tools = (f"/usr/bin/{name}" for name in ("gcc", "as", "ld"))
    if missing := [path for path in (gcc, *tools, f"{include}/Python.h") if not os.path.isfile(path)]:
        raise Unavailable(
            f"--compiler copies this host's C compiler, and the host has no {' or '.join(missing)}",
            remedy="Install gcc and Python's headers (on Debian: gcc and python3-dev), or leave --compiler out.",
        )
    lines: list[str] = []
    with storage.scratch_directory() as folder:
        (folder / "probe.c").write_text("#include <Python.h>\n")
        build = [gcc, "probe.c", "-shared", "-fPIC", f"-I{include}", "-lm", "-o", "probe.so"]
        telling = ["-v", "-MD", "-MF", "probe.d", "-Wl,--trace"]
        result = process.run([*build, *telling], cwd=folder, env={"PATH": _PATH}, on_line=lines.append)
        if result.status:
            raise Unavailable(
                f"{gcc} cannot build a Python extension on this host",
                details=result.tail(4),
                remedy="Install the C library's headers (on Debian: libc6-dev), or leave --compiler out.",
            )
        named = _ABSOLUTE.findall("\n".join([*lines, (folder / "probe.d").read_text()]))
    # Which headers a source reads depends on its macros and flags, so their folders come whole.
    folders = {Path(path).parent for path in named if path.endswith(".h")}
    headers = [*include.rglob("*.h"), *(header for each in folders for header in each.glob("*.h"))]
    wanted = {gcc, *tools, *_LDCONFIG, *named, *map(str, headers)}
    return set(filter(os.path.isfile, wanted))
