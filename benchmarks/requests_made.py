"""How many requests each command makes of a registry, after 10 releases and after 300.

A real registry runs on loopback behind a proxy that counts. Docker Hub counts each GET of a manifest as a pull.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.registries import Proxy, serve_registry
from tests.support.releases import Team

MOST_GROWTH = 1.2
COMMANDS = (
    "promote --tag=new --to=dev",
    "promote --tag=new --to=stable",
    "status",
    "history",
    "resolve --channel=stable",
    "diff --from=v1 --to=new",
    "diff",
    "report",
    "waive --tag=new --stage=answer --reason=later --expires=1d",
    "rollback --channel=stable",
    "reject --tag=new --reason=slow",
)


def count(proxy, team):
    """The requests and the counted pulls of each command, on a new release."""
    team.push("new")
    counts = {}
    for command in COMMANDS:
        proxy.seen.clear()
        team.run(*command.split())
        pulls = [
            request for request in proxy.seen if request.method == "GET" and "/manifests/" in request.path
        ]
        counts[command] = len(proxy.seen), len(pulls)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--releases", type=int, default=300)
    lengths, counts = (10, parser.parse_args().releases), []
    with tempfile.TemporaryDirectory() as name, serve_registry(Path(name, "registry")) as registry:
        for length in lengths:
            team = Team(Path(name, str(length)), registry.host)
            for number in range(length):
                team.release(f"v{number}")
            with Proxy(registry) as proxy:
                team.registry = team.registry.replace(registry.host, proxy.host)
                team.configure()
                counts.append(count(proxy, team))
    print(f"{'requests (counted pulls)':<62}" + "".join(f"{f'after {length}':>12}" for length in lengths))
    ratios = []
    for command in COMMANDS:
        short, long = (each[command] for each in counts)
        ratios.append(long[0] / short[0])
        print(
            f"{command:<62}" + "".join(f"{f'{n} ({pulls})':>12}" for n, pulls in (short, long)),
            f"{ratios[-1]:5.2f}x",
        )
    if max(ratios) > MOST_GROWTH:
        sys.exit(f"A command's requests grow by more than {MOST_GROWTH}x.")


if __name__ == "__main__":
    main()
