"""Whether `check: serving`, with default limits, tells harmless changes of llama.cpp from harmful ones.

    python benchmarks/serving.py [--runs N] [--weights Q8_0] [WORD ...]

It releases a real small model to `stable`, and then verifies each change against that. A harmless change runs N
times, and a harmful one once. Words choose changes by their names. It needs micromamba and the `test` extra.

Where flash attention is the faster way, as in conda-forge's build, turning it off is rightly refused for its speed.
So that row asks only for the same answers.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from imagegate.config.repository import Repository
from imagegate.engine.connect import connect
from imagegate.image.base.recipes import build_recipe, load_recipe
from tests.support import llama, small_model
from tests.support.tools import program
from tests.support.workspace import PROJECT, Workspace

LONGEST_SECONDS = 300
SLOWDOWNS = ("first-token-slowdown", "between-tokens-slowdown", "throughput-slowdown")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--weights", default="F32", help="a type that llama-quantize knows")
    options = parser.parse_args()
    changes = {**{name: (env, None) for name, env in llama.HARMLESS.items()}, **llama.HARMFUL}
    chosen = [name for name in changes if not options.words or any(word in name for word in options.words)]
    engine, recipe = connect(), load_recipe(Repository(PROJECT), "debian")
    build_recipe(engine, recipe)
    base, missed = str(recipe.reference), []
    with tempfile.TemporaryDirectory() as folder:
        model = weights(options.weights, Path(folder))
        own = {**engine.cli_env, "IMAGEGATE_HOME": f"{folder}/home", "IMAGEGATE_KEY": ""}
        workspace = Workspace(Path(folder, "repository"), own).write(llama.files(base, model=model))
        try:
            workspace.run("pin")
            workspace.run("release", "--to=stable")
            print("| change | as expected | verdict | difference | limit | slowest ratio | seconds |")
            print("|---|---|---|---|---|---|---|", flush=True)
            for name in chosen:
                env, fault = changes[name]
                workspace.write(llama.files(base, env, model))
                stages = [verified(workspace) for _ in range(1 if fault else options.runs)]
                excused = {"speed"} if name == "flash attention off" else set()
                expected = [topics(stage) - excused == ({fault} if fault else set()) for stage in stages]
                print(row(name, stages, expected), flush=True)
                missed += [] if all(expected) else [f"{name} got the wrong verdict"]
                if not fault and max(stage["seconds"] for stage in stages) > LONGEST_SECONDS:
                    missed.append(f"{name} took more than {LONGEST_SECONDS} s")
        finally:
            workspace.run("down")
    if missed:
        sys.exit(f"Missed: {'; '.join(missed)}")


def weights(kind, folder):
    if kind == "F32":
        return small_model.gguf_file()
    quantize = program("llama-server").with_name("llama-quantize")
    subprocess.run(
        [quantize, small_model.gguf_file(), folder / "model.gguf", kind], check=True, capture_output=True
    )
    return folder / "model.gguf"


def verified(workspace):
    outcome = workspace.run("verify", "--force", "--json", status=None)
    assert outcome.status in (0, 4), outcome.text
    stage = json.loads(outcome.stdout)["stages"][0]
    print(stage["summary"], file=sys.stderr, flush=True)
    return stage


def topics(stage):
    """What the lines of a failure start with."""
    lines = stage["summary"].splitlines() if stage["result"] == "failed" else []
    return {line.partition(":")[0] for line in lines if not line.startswith(" ")}


def row(name, stages, expected):
    def most(key, *names):
        found = [m[key] for stage in stages for m in stage["measurements"] if m["name"] in names]
        return f"{max(found):.3g}" if found else ""

    verdicts = sorted({" and ".join(sorted(topics(stage))) or "passed" for stage in stages})
    cells = [
        name,
        f"{sum(expected)} of {len(expected)}",
        ", ".join(verdicts),
        most("value", "answers-difference"),
        most("max", "answers-difference"),
        most("value", *SLOWDOWNS),
        f"{statistics.median(stage['seconds'] for stage in stages):.0f}",
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
