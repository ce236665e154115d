"""Programs read each command's JSON, so no field of it may go, or change its name or its kind of value.

One sample repository goes through every command. With RECORD_JSON=1 it records the fields that a change adds.
"""

import json
import os
import re
import shlex

from tests.support import images, native, ptx
from tests.support.releases import commit
from tests.support.workspace import CASES, PROJECT

RECORDED = PROJECT / "tests" / "contract" / "commands.json"
PROSE = {
    "error",
    "message",
    "remedy",
    "summary",
    "detail",
    "headline",
    "warnings",
    "cautions",
    "caution",
    "fix",
}
# What differs between two machines, or two runs.
MEASURED = {"seconds", "size", "bytes", "download", "checks", "images", "largest", "by", "cache", "cached"}
MEASURED |= {"script", "container", "docker_host", "needed", "kept"}
VARYING = {
    r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)": "TIME",
    r"127\.0\.0\.1:\d+/[\w-]+": "REGISTRY",
    r"[0-9a-f]{12,}": "HEX",
}

EXIT_0 = """
    variants; pin --dry; pin; pin --check; render --dry; render; build-image --dry; build-image
    verify --dry; verify; verify --stage=answer; report --local --dry; report --local; standalone --dry; standalone
    release --dry --to=stable; push --tag=v1 --dry; push --tag=v1; promote --tag=v1 --to=dev --dry
    release --tag=v1 --to=stable; verify --image=v1; promote --tag=v1 --to=stable
    shell --dry; shell "--run=echo X = 1 > SITE/demo/extra.py"; capture --name=extra --dry; capture --name=extra
    overlay --name=fix --source-root=source --output-root=out --dry
    overlay --name=fix --source-root=source --output-root=out
    libs --root=libraries; ptx --target=good.h; trace-report spans --dry; trace-report spans
    schema --dry; schema; completion --shell=bash; doctor; clean --dry; keygen --name=ci --out=../ci.key --dry
    keygen --name=ci --out=../ci.key; init ../new --unpinned --dry; init ../new --unpinned
"""
AFTER_AN_EDIT = """
    pin; variants --changed-since=HEAD; release --all --tag=v2 --to=stable; diff --from=v1 --to=v2
    waive --tag=v2 --stage=lab --reason=why --expires=1d; rollback --channel=stable --dry; rollback --channel=stable
    reject --tag=v2 --reason=why --dry; reject --tag=v2 --reason=why; status; history; report --tag=v1
"""
HAND_OFF = "resolve --channel=stable; identify DIGEST; export --tag=v1 --out=../v1.tar; import ../v1.tar"
WARM = """\
entrypoint: [sh, -c, "trap exit TERM; echo > $TRITON_CACHE_DIR/a.ptx; python3 -m http.server & wait"]
compile_caches: true
stages: [{name: warm, check: warm, port: 8000, health: /, requests: [{path: /}]}]
"""


def comparable(value, folder, key=None):
    if key in PROSE | MEASURED and value is not None:
        return f"some {'number' if isinstance(value, int | float) else type(value).__name__}"
    if isinstance(value, dict):
        return {comparable(name, folder): comparable(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [comparable(item, folder) for item in value]
    if isinstance(value, str):
        value = "KEY" if key == "key_id" else value.replace(str(folder), "FOLDER")
        for pattern, name in VARYING.items():
            value = re.sub(pattern, name, value)
    return value


def without_new_fields(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_new_fields(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [without_new_fields(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_no_command_loses_a_field_of_its_json(mini, small_base, tmp_path):
    found = {}

    def run(commands, status=0, **named):
        for line in filter(None, map(str.strip, re.split("[;\n]", commands))):
            words = [named.get(word, word) for word in shlex.split(line.replace("SITE", images.SITE))]
            outcome = mini.run(*words, "--json", status=status)
            found[f"{len(found):02} {line}"] = comparable(outcome.json, tmp_path)

    lab = "  - {name: lab, check: host, command: [test, '!', -e, broken]}\n"
    mini.edit("images/mini/image.yaml", "stages:\n", f"stages:\n{lab}")
    span = json.dumps({"phase": "step", "start_ns": 10**18, "wall_ns": 1000})
    header = (CASES / "ptx" / "header_good.h").read_bytes()
    mini.write({"source/demo/core.py": images.CORE, "spans/a.jsonl": f"{span}\n", "good.h": header})
    native.library(mini.root / "libraries" / "libplain.so")
    commit(mini.root)
    run(EXIT_0)
    commit(mini.root, day=2)
    mini.edit("overlays/fix/overlay.yaml", "LIMIT = 2", "LIMIT = 2  # again")
    run("pin --check; build-image", status=3)
    run(AFTER_AN_EDIT)
    mini.write({"broken": ""})
    run("verify --image=v2; release --to=dev; promote --tag=v2 --to=stable", status=4)
    run("dismiss --tag=v2 --stage=lab --reason=why; down --dry")
    run("verify --stage=misspelt", status=2)
    run(HAND_OFF, DIGEST=mini.run("resolve", "--tag=v1", "--json").json["digest"])
    ptx.with_kernels(mini, plain=(ptx.PLAIN, "architectures: [sm_80]"))
    run("build-kernels --variant=mini --unpinned --dry; build-kernels --variant=mini --unpinned")
    mini.write({"images/warm/image.yaml": f"base: {small_base}\n{WARM}"}).run("pin", "--variant=warm")
    run("warm-up --variant=warm --dry; warm-up --variant=warm")
    run("prune --variant=mini --keep=0 --dry; prune --variant=mini --keep=0")

    if os.environ.get("RECORD_JSON"):
        lines = (f"{json.dumps(line)}: {json.dumps(fields)}" for line, fields in found.items())
        RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    recorded = json.loads(RECORDED.read_text())
    assert list(found) == list(recorded)
    assert without_new_fields(found, recorded) == recorded
