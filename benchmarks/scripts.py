"""A script that changes 2,600 of real vLLM's files: a rebuild must not run it, and must stay quick."""

import json
import os
import sys
import textwrap
import time

from workbench import PROJECT, by_turns, header, row, seconds, workbench

sys.path.insert(0, str(PROJECT))

from imagegate.config.repository import Repository
from imagegate.host import storage
from imagegate.image.base.recipes import build_recipe, load_recipe
from tests.support import vllm_script

FILES = 2600


def main(bench):
    debian = load_recipe(Repository(PROJECT), "debian")
    build_recipe(bench.engine, debian)
    base = vllm_script.build_base(bench.engine, debian.reference)
    # The time makes a script that no cache has met.
    many = (
        f"find $site/vllm -name '*.py' -type f | sort | head -{FILES} | "
        f"while read -r file; do echo '# site {time.time()}' >> $file; done\n"
    )
    for name, text in vllm_script.FILES.items():
        bench.write(name, textwrap.dedent(text))
    bench.write("overlays/site/patch.sh", vllm_script.SCRIPT + many)
    bench.write("images/site/image.yaml", vllm_script.variant(base))

    def run(command):
        return json.loads(bench.run(sys.executable, "-m", "imagegate", command, "--variant=site", "--json"))

    pinning = seconds(lambda: run("pin"))
    changed = len(Repository(bench.root).pins("site").overlays[0].files)
    building = seconds(lambda: run("build-image"))
    # Each run of a script writes its record anew.
    records = {path: path.stat().st_mtime_ns for path in (storage.cache_dir() / "scripts").iterdir()}
    [again] = by_turns(5, lambda: seconds(lambda: run("build-image")))
    ran = any(
        records.get(path) != path.stat().st_mtime_ns for path in (storage.cache_dir() / "scripts").iterdir()
    )
    row(f"first `pin`, {changed:,} files", f"{pinning:.1f} s", "", "", "", True)
    row("first `build-image`", f"{building:.1f} s", "", "", "", True)
    result = f"the script {'ran' if ran else 'did not run'}, at a load of {os.getloadavg()[0]:.1f}"
    holds = again < 3 and not ran and changed >= FILES
    row("`build-image`, with nothing changed", f"{again:.2f} s", "", result, "under 3 s, and no run", holds)


if __name__ == "__main__":
    header()
    with workbench() as bench:
        main(bench)
