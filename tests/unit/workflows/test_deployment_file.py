"""Writing a digest into someone's YAML. In each case, `«old|new»` marks all that may change."""

import json
import re
import subprocess

import pytest
import yaml

from imagegate.errors import BadInput
from imagegate.reference import Reference
from imagegate.workflows.handoff.deployment_file import with_digest
from imagegate.workflows.handoff.yaml_text import overwrite
from tests.support import tools

DIGEST, REPO = "sha256:" + "ab" * 32, "registry.example.com:5000/team/llm"
KUSTOMIZE = "kind: Kustomization\nimages:\n"
CASES = {
    "compose": "# é\nservices:\n  db: {image: postgres}\n  llm:\n    image: REPO«:v1|@D»\t# ours\n",
    "quotes": "services:\n  llm:\n    image:   'REPO«:v1@sha256:00|@D»'",
    "a variable for a tag": 'services:\n  llm:\n    image: "REPO«:${TAG:-stable}|@D»"\n',
    "an anchor": "x-image: &llm !!str REPO«|@D»\nservices:\n  a: {image: *llm}\n  b: {image: *llm}\n",
    "a merge": "x: &common\n  image: REPO«:v1|@D»\nservices:\n  a: {<<: *common}\n  b: {<<: [*common]}\n",
    "a folded value": "llm:\n  image: >-\n    REPO«:v1|@D»\n\nport: 1\n",
    "a second document": "---\nkind: Service\n---\ncontainers:\n- name: llm\n  image: REPO«:v1|@D»\n...\n",
    "a chart's digest": 'image:\n  repository: REPO\n  tag: v1\n  digest: "«|D»" # wins\n',
    "an empty digest": "image:\n  digest:«| D» # none\n  registry: registry.example.com:5000\n  repository: team/llm\n",
    "a chart with only a tag": 'image:\n  repository: REPO\n  tag: «1.10|"v2@D"»\nother: {repository: x, tag: 1}\n',
    "a tag that holds a digest": "image: {repository: REPO, tag: «v1@sha256:00|v2@D», digest: ''}\n",
    "a tag beside the image": "llm:\n  image: REPO\n  tag: «stable|v2@D»\n",
    "a whole image beside a tag": "llm:\n  image: REPO«:v1|@D»\n  tag: blue\n",
    "json": '{"image": {"repository": "REPO", "digest": «null|"D"»}}',
    "kustomize": KUSTOMIZE
    + "- name: llm # ours«|\n  digest: D»\n  newName: REPO\n  newTag: v1\n- name: db\n",
    "kustomize at the end": KUSTOMIZE + "  -   name: REPO«|\n      digest: D»",
    "kustomize in braces": KUSTOMIZE + '- {«|"digest": "D", »name: REPO}\n',
    "kustomize again": KUSTOMIZE + "- name: REPO\n  digest: «sha256:00|D»\n",
}
WITH_KEYS = {
    "services.b": "services:\n  a: {image: REPO}\n  b: {image: REPO«|@D»}\n",
    "services.a.image": "services:\n  a:\n    image: ${REGISTRY}/llm«:${TAG}|@D»\n",
    "llm.image": "llm:\n  image: «${IMAGE:-a/b}|REPO@D»\n",
    "image": "image: mirror.example.com/cache/llm«:v1|@D»\n",
    "image.tag": "image:\n  tag: «v1|v2@D»\n",
}
REFUSED = [
    ("services: {db: {image: REPO-old}}", "", "does not name"),
    ("", "", "does not name"),
    (KUSTOMIZE + "- {name: REPO, newName: other}\n", "", "does not name"),
    ("a: {image: REPO}\nb: {image: REPO}\n", "", "--key=b.image   (line 2"),
    ("a: {image: REPO}\nb: {image: postgres}\n", "b", "names postgres"),
    ("a: {image: REPO}\n", "c", "names no image at c"),
    ("a: &a {image: REPO}\nb: {<<: *a}\n", "b", "is an alias of a.image"),
    ("v: &v v1\nimage: {repository: REPO, tag: *v}\n", "", "shares its version with v"),
    ("a: &a {repository: REPO, tag: v1}\nb: {<<: *a, repository: other}\n", "", "with b.tag"),
    ("image: {repository: REPO}\n", "", "neither `digest` nor `tag`"),
    (KUSTOMIZE + "- name:\n    REPO\n", "", "cannot be changed in place"),
    ("image: {{ .Values.image }}:x\n", "", ":1: not valid YAML"),
    ("a: &a [*a]\nb: &b {<<: *b}\n", "", "does not name"),
    ("[" * 5000, "", "not valid YAML"),
]
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "CRLF and a BOM": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: f"\ufeff{text}".encode("utf-16-be"),
}


def side(case, number):
    text = re.sub(r"(?s)«(.*?)\|(.*?)»", lambda found: re.sub(r"\bD\b", DIGEST, found[number]), case)
    return text.replace("REPO", REPO)


def written(path, data, *keys):
    path.write_bytes(data)
    return with_digest(path, keys, Reference.parse(f"{REPO}@{DIGEST}"), "v2")


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize("name", [*CASES, *WITH_KEYS])
def test_only_the_version_changes(tmp_path, name, saved):
    before, after = (SAVED_AS[saved](side({**CASES, **WITH_KEYS}[name], number)) for number in (1, 2))
    keys = [name] if name in WITH_KEYS else []
    assert written(tmp_path / "file.yaml", before, *keys) == after
    assert written(tmp_path / "file.yaml", after, *keys) == after


@pytest.mark.parametrize(("text", "key", "words"), REFUSED, ids=lambda value: value[:30])
def test_a_place_that_is_missing_or_unclear_is_refused(tmp_path, text, key, words):
    with pytest.raises(BadInput, match=re.escape(words)):
        written(tmp_path / "file.yaml", side(text, 1).encode(), *filter(None, [key]))


def test_the_file_keeps_its_mode_and_its_links(tmp_path):
    real, link, other = (tmp_path / name for name in ("real", "link", "other"))
    real.write_text("before")
    real.chmod(0o640)
    link.symlink_to("real")
    overwrite(link, b"after")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "after", 0o640)
    other.hardlink_to(real)
    overwrite(link, b"new")
    assert other.read_text() == "new"


def rendered(folder, name, case, program, *arguments):
    (folder / name).write_bytes(written(folder / name, SAVED_AS["CRLF and a BOM"](side(case, 1))))
    return subprocess.check_output([tools.program(program), *arguments], cwd=folder, text=True)


def test_helm_kustomize_and_compose_deploy_that_digest(tmp_path):
    pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: llm}\nspec:\n  containers:\n  - name: llm\n    image: %s\n"
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: llm, version: 1.0.0}")
    (tmp_path / "templates/pod.yaml").write_text(
        pod % "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
    )
    (tmp_path / "pod.yaml").write_text(pod % "llm")
    helm = rendered(tmp_path, "values.yaml", CASES["a chart with only a tag"], "helm", "template", ".")
    case = CASES["kustomize"] + "resources: [pod.yaml]\n"
    kustomize = rendered(tmp_path, "kustomization.yaml", case, "kustomize", "build")
    images = [yaml.safe_load(text)["spec"]["containers"][0]["image"] for text in (helm, kustomize)]
    assert images == [f"{REPO}:v2@{DIGEST}", f"{REPO}:v1@{DIGEST}"]
    compose = rendered(
        tmp_path, "compose.yaml", CASES["an anchor"], "docker-compose", "config", "--format=json"
    )
    assert {service["image"] for service in json.loads(compose)["services"].values()} == {f"{REPO}@{DIGEST}"}
