"""`imagegate promote` beside the same work done with cosign and crane, on a real registry on loopback.

The image has one layer of 8 MB, and signed evidence for as many stages as the `cpu` variant has.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROJECT = Path(__file__).parents[1]
sys.path.insert(0, str(PROJECT))

from imagegate.attest import reading  # noqa: E402
from imagegate.attest.bom import bill_of_materials  # noqa: E402
from imagegate.attest.keys import read_keyring  # noqa: E402
from imagegate.attest.provenance import provenance  # noqa: E402
from imagegate.attest.store import UnsignedRecord  # noqa: E402
from imagegate.config.repository import Repository  # noqa: E402
from imagegate.image.variant import Variant  # noqa: E402
from tests.support import cosign  # noqa: E402
from tests.support.registries import Proxy, serve_registry  # noqa: E402
from tests.support.releases import Team, put_image  # noqa: E402
from tests.support.tools import program  # noqa: E402
from tests.support.workspace import Workspace  # noqa: E402

LAYER_BYTES = 8 << 20


def new_team(folder, host):
    count = len(Variant.load(Repository(PROJECT), "cpu").stages)
    return Team(folder, host, stages=("files", *(f"stage-{number}" for number in range(1, count))))


def candidate(team, tag):
    """An image that is in `dev`, and ready for `stable`."""
    image = team.push(tag, put_image(team.client(), team.labels(), payload=os.urandom(LAYER_BYTES)))
    # As after a real push.
    store, pins = team.store(), team.target().pins
    (build,) = reading.builds_tagged(store, tag, read_keyring(team.root / "pins/keys", {}))
    drafts = [
        UnsignedRecord("provenance", provenance(build, pins)),
        UnsignedRecord("bom", bill_of_materials(build, pins)),
    ]
    store.write(image, drafts, team.keys["ci"])
    team.promote(tag, "dev")
    return image


def command(team, *arguments):
    Workspace(team.root, team.env).run(*arguments)


def by_hand(team, image, stages_a_call):
    reference = f"{team.registry}/mini@{image.digest}"
    for stages in stages_a_call:
        accepted = cosign.verified(reference, team.root / "pins/keys/ci.pub")
        assert set(stages) <= {found["stage"] for found in accepted if found["result"] == "passed"}
    subprocess.run([program("crane"), "tag", reference, "by-hand"], check=True, capture_output=True)


def measure(work, *arguments):
    """Seconds on the clock, and of the child processes' CPU."""

    def clocks():
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = clocks()
    work(*arguments)
    return [end - start for start, end in zip(before, clocks(), strict=True)]


def show(samples):
    medians = {name: [*map(statistics.median, zip(*runs, strict=True))] for name, runs in samples.items()}
    first = next(iter(medians.values()))
    for name, (wall, cpu) in medians.items():
        print(f"  {name:<44}{wall:6.2f} s {wall / first[0]:5.1f}x    CPU {cpu:5.2f} s {cpu / first[1]:5.1f}x")


def layer_traffic(folder, registry):
    with Proxy(registry) as proxy:
        team = new_team(folder, proxy.host)
        team.configure({"other": {"requires": "all", "registry": f"{team.registry}/production"}})
        image, sizes = candidate(team, "v1"), []
        layer = image.layers[0].digest.removeprefix("sha256:")

        def count(request):
            answer = proxy.forward(request)
            sizes.append((layer in request.path, len(request.body) + len(answer.body)))
            return answer

        proxy.respond = count
        for channel, where in (("stable", "the same repository"), ("other", "another repository")):
            sizes.clear()
            command(team, "promote", "--tag=v1", f"--to={channel}")
            of_layer, in_all = sum(size for is_layer, size in sizes if is_layer), sum(s for _, s in sizes)
            assert of_layer == 0
            print(f"  to {where}: {of_layer} bytes of layers, {in_all:,} in all, {len(sizes)} requests")
        assert team.holds("stable") == team.holds("other", f"{team.registry}/production") == image.digest


def speed(team, rounds):
    samples = {}
    for number in range(rounds):
        image = candidate(team, f"v{number}")
        ways = {
            "imagegate promote": (command, team, "promote", f"--tag=v{number}", "--to=stable"),
            "cosign for each stage, crane tag": (by_hand, team, image, [[stage] for stage in team.stages]),
            "cosign once for all stages, crane tag": (by_hand, team, image, [team.stages]),
        }
        for name, way in ways.items():
            samples.setdefault(name, []).append(measure(*way))
        assert team.holds("stable") == team.holds("by-hand") == image.digest
    show(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name in ("cosign", "crane"):
        program(name)
    with tempfile.TemporaryDirectory() as name, serve_registry(Path(name, "registry")) as registry:
        print("What one promotion moves:")
        layer_traffic(Path(name, "traffic"), registry)
        team = new_team(Path(name, "speed"), registry.host)
        print(f"Promotion on {len(team.stages)} stages, median of {options.rounds}:")
        speed(team, options.rounds)


if __name__ == "__main__":
    main()
