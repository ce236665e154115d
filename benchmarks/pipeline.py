"""The pipeline on the cpu variant, each row beside its baseline. `python benchmarks/pipeline.py [ROW ...]`."""

import itertools
import re
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import requests
from by_hand import ByHand
from workbench import PROJECT, by_turns, header, row, seconds, workbench

from imagegate.host import storage
from imagegate.reference import Reference

OVERLAY = "overlays/gdn-stability/overlay.yaml"
MANIFEST = {
    "Accept": "application/vnd.docker.distribution.manifest.v2+json, application/vnd.oci.image.manifest.v1+json"
}
# The last commit whose default stages judged neither the entry point, the packages nor the drivers.
EARLIER_CHECKS = "3d35ed1"
# Floors that no earlier run has used, so that no cache holds their results.
FLOORS = itertools.count(int(time.time()))
FILL = """\
import os
for number in range({megabytes}):
    os.makedirs(f"/filler/{{number // 100}}", exist_ok=True)
    with open(f"/filler/{{number // 100}}/{{number}}", "wb") as file:
        file.write(bytes(1_000_000))
"""


def edit_one_line(bench):
    text, count = re.subn(r"-30\.\d+", f"-30.000{next(FLOORS)}", (bench.root / OVERLAY).read_text(), count=1)
    assert count == 1
    bench.write(OVERLAY, text)


def pushed_repository(bench):
    return Reference.parse(bench.invoke("push", "--variant=cpu", f"--tag=t{next(FLOORS)}")["reference"])


def release(bench):
    def ours():
        assert all(stage["cached"] for stage in bench.invoke("release", "--to=stable")["stages"])

    bench.invoke("release", "--to=stable")
    by_hand, repository = ByHand(bench), pushed_repository(bench).repository
    a, b = by_turns(3, lambda: seconds(ours), lambda: seconds(lambda: by_hand.release(repository)))
    row("`release`, nothing changed", f"{a:.2f} s", f"{b:.1f} s", f"{b / a:.0f}x faster", "20x", b / a >= 20)


def verify(bench):
    by_hand = ByHand(bench)
    by_hand.build()
    a, b = by_turns(
        3, lambda: seconds(lambda: bench.invoke("verify", "--force")), lambda: seconds(by_hand.check)
    )
    row(
        "`verify`, no cached results",
        f"{a:.1f} s",
        f"{b:.1f} s",
        f"{b / a:.2f}x faster",
        "1.5x",
        b / a >= 1.5,
    )

    script = "scripts/check_model.py"
    bench.write(script, (bench.root / script).read_text() + f"# {next(FLOORS)}\n")
    stages = bench.invoke("verify")["stages"]
    ran = [stage["name"] for stage in stages if not stage["cached"]]
    work = "`verify` after the script of `model` changed"
    row(
        work,
        f"{len(ran)} stage",
        f"{len(stages)} stages",
        f"ran {', '.join(ran)}",
        "only that",
        ran == ["model"],
    )


def default_checks(bench):
    def cold(side):
        """Nothing that was learnt from an image is kept. Compiled kernels, wheels and built images are."""
        with tempfile.TemporaryDirectory() as cache:
            for kept in storage.cache_dir().iterdir():
                if kept.name not in ("surveys", "symbols"):
                    Path(cache, kept.name).symlink_to(kept)
            fresh = replace(side, env={**side.env, "IMAGEGATE_CACHE": cache})
            return seconds(lambda: fresh.invoke("verify", "--variant=cpu", "--force"))

    folder = bench.root.parent / "earlier"
    bench.run("git", "clone", "--quiet", "--shared", "--no-checkout", PROJECT, folder)
    # Both judge that commit's variant, so that only the checks differ.
    today = replace(bench, root=folder)
    earlier = replace(today, env={**bench.env, "PYTHONPATH": str(folder / "src")})
    earlier.run("git", "checkout", "--quiet", EARLIER_CHECKS)
    for side in (today, earlier):
        side.invoke("verify", "--variant=cpu")
    a, b = by_turns(3, lambda: cold(today), lambda: cold(earlier))
    work = f"a cold `verify`, against the checks of {EARLIER_CHECKS}"
    row(work, f"{a:.1f} s", f"{b:.1f} s", f"{a / b:.2f}x the time", "at most 1.1x", a / b <= 1.1)


def build(bench):
    def after_an_edit(work, prepare=lambda: None):
        edit_one_line(bench)
        bench.invoke("pin")
        prepare()
        return seconds(work)

    by_hand = ByHand(bench)
    by_hand.build()
    bench.invoke("build-image")
    a, b = by_turns(
        11,
        lambda: after_an_edit(lambda: bench.invoke("build-image")),
        lambda: after_an_edit(by_hand.build, by_hand.render),
    )
    work = "`build-image` after a one-line edit and `pin`"
    row(work, f"{a:.2f} s", f"{b:.2f} s", f"{a / b:.1f}x the time", "at most 3x", a / b <= 3)


def push(bench):
    def layers():
        image = pushed_repository(bench)
        url = f"http://{image.host}/v2/{image.path}/manifests/{image.digest or image.tag}"
        return {
            layer["digest"]: layer["size"] for layer in requests.get(url, headers=MANIFEST).json()["layers"]
        }

    before = layers()
    edit_one_line(bench)
    bench.invoke("pin")
    after = layers()
    new, whole = sum(size for digest, size in after.items() if digest not in before), sum(after.values())
    sizes = (f"{new / 1024:.0f} KiB", f"{whole / 2**20:.0f} MiB in all", f"1/{whole / new:,.0f} of the image")
    row("layers pushed for that edit", *sizes, "at most 256 KiB", new <= 256 << 10)


def start(bench):
    def python(*arguments):
        return lambda: seconds(lambda: bench.run(sys.executable, *arguments))

    listing, helping, bare = by_turns(
        21, python("-m", "invoke", "--list"), python("-m", "invoke", "--help"), python("-c", "import invoke")
    )
    for flag, a in (("--list", listing), ("--help", helping)):
        row(
            f"`invoke {flag}`",
            f"{a:.3f} s",
            f"{bare:.3f} s",
            f"{a / bare:.2f}x the time",
            "at most 2x",
            a / bare <= 2,
        )


def large_base(bench):
    base = bench.engine.inspect(bench.invoke("build-image")["image"]).labels[
        "org.opencontainers.image.base.name"
    ]
    size = bench.engine.inspect(base).size
    large = "localhost/imagegate-benchmark/large:1"
    # Not through BuildKit, whose cache would keep these gigabytes after the image is gone.
    container = bench.docker(
        "run",
        "--detach",
        "--network=none",
        base,
        "python3",
        "-c",
        FILL.format(megabytes=9 * size // 10**6 + 1),
    )
    bench.docker("wait", container)
    bench.docker("commit", container, large)
    bench.docker("rm", container)
    assert bench.engine.inspect(large).size >= 10 * size
    bench.write("images/large/image.yaml", f"extends: cpu\nbase: {large}\n")
    peaks = {"cpu": [], "large": []}

    def edit_and_build(variant):
        edit_one_line(bench)
        took = 0
        for command in ("pin", "build-image"):
            took += seconds(lambda command=command: bench.invoke(command, f"--variant={variant}"))
            peaks[variant].append(bench.peak_megabytes)
        return took

    for variant, seen in peaks.items():
        edit_and_build(variant)
        seen.clear()
    a, b = by_turns(5, lambda: edit_and_build("large"), lambda: edit_and_build("cpu"))
    work = f"that edit, `pin` and `build-image`, on {10 * size / 1e9:.1f} GB against {size / 1e9:.2f}"
    row(work, f"{a:.2f} s", f"{b:.2f} s", f"{a / b:.2f}x the time", "at most 1.2x", a / b <= 1.2)
    a, b = (statistics.median(seen[::2]) for seen in (peaks["large"], peaks["cpu"]))
    most = max(peaks["large"])
    holds = a / b <= 1.2 and most < 300
    row(
        "the same, peak memory",
        f"{a:.0f} MB",
        f"{b:.0f} MB",
        f"{a / b:.2f}x",
        "at most 1.2x, under 300 MB",
        holds,
    )


ROWS = {
    measure.__name__: measure for measure in (start, release, verify, default_checks, build, push, large_base)
}

if __name__ == "__main__":
    header()
    with workbench() as bench:
        for name in sys.argv[1:] or ROWS:
            ROWS[name](bench)
