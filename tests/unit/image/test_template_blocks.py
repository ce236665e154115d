"""No block or line of a template is passed over."""

import pytest

from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.image.build.dockerfile.template import render_template

EXTENDS = '{% extends "imagegate/Dockerfile.j2" %}\n'
SHARED = '{% extends "shared.j2" %}\n'


def block(name, text="USER 1"):
    return f"{{% block {name} %}}\n{text}\n{{% endblock %}}\n"


def rendered(workspace, text, shared=""):
    workspace.write(
        {"images/v/image.yaml": "base: b", "images/v/Dockerfile.j2": text, "images/shared.j2": shared}
    )
    repository = Repository(workspace.root)
    return render_template(repository, "v", repository.variant("v"), "base").completed([], [])


@pytest.mark.parametrize(
    ("text", "shared", "said"),
    [
        (EXTENDS + block("finnish"), "", r"(?s)Dockerfile.j2:2: .*'finnish'.*Did you mean 'finish'"),
        (SHARED + block("finish"), EXTENDS + block("steup"), "shared.j2:2: .*'steup'"),
        ("{% extends 'sha' ~ name[:0] ~ 'red.j2' %}\n" + block("finnish"), EXTENDS, ":2: .*'finnish'"),
        ('{% include "shared.j2" %}', EXTENDS + block("finnish"), "shared.j2:2: .*'finnish'"),
        (
            EXTENDS + block("setup", '{% include "shared.j2" %}') + block("inner"),
            block("inner"),
            ":5: .*'inner'",
        ),
        (
            SHARED + block("setup") + block("inner"),
            EXTENDS + block("setup", block("inner")),
            ":5: .*is replaced",
        ),
        (EXTENDS + "{% if false %}\n" + block("finish") + "{% endif %}", "", ":3: .*whatever the `if`"),
        (EXTENDS + "\n# why\nUSER 1\n", "", "Dockerfile.j2:4: `USER 1` stands outside"),
        (EXTENDS + block("setup") + "\nUSER 1", "", ":6: `USER 1` stands outside"),
        ("USER 1\n" + EXTENDS, "", ":1: `USER 1` stands outside"),
        (SHARED, EXTENDS + "{% if name %}\nUSER {{ 1 }}\n{% endif %}", "shared.j2:3: `USER"),
        (EXTENDS + '{% include "shared.j2" %}', "USER 1", ":2: .*include"),
        (EXTENDS + "# syntax=docker/dockerfile:1\n", "", "(?s):2: .*before `extends`"),
        (EXTENDS + '{% import "shared.j2" as s %}', "\nUSER 1", "shared.j2:2: .*outside any macro"),
    ],
)
def test_what_jinja_would_pass_over_is_an_error_with_its_line(workspace, text, shared, said):
    with pytest.raises(BadInput, match=said):
        rendered(workspace, text, shared)


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("# syntax=docker/dockerfile:1\nARG A\n" + EXTENDS + "# for {{ name }}\n" + block("finish"), ""),
        (SHARED + block("inner"), EXTENDS + block("setup", block("inner", ""))),
        (
            SHARED + block("setup", "{{ super() }}") + block("inner"),
            EXTENDS + block("setup", block("inner", "")),
        ),
        (SHARED + block("setup"), EXTENDS + block("setup", block("inner", ""))),
        (EXTENDS + block("setup", "{{ self.mine() }}") + block("mine"), ""),
        (EXTENDS + "{% if name %}{% set id = 1 %}{% endif %}\n" + block("finish", "USER {{ id }}"), ""),
        (
            '{% import "shared.j2" as s %}\n' + EXTENDS + block("finish", "{{ s.user(1) }}"),
            "# Macros\n{% macro user(id) %}USER {{ id }}{% endmacro %}\n",
        ),
        (EXTENDS + block("finish", '{% include "shared.j2" %}'), "USER 1\n"),
    ],
)
def test_good_templates_keep_their_lines(workspace, text, shared):
    assert "USER 1" in rendered(workspace, text, shared)
