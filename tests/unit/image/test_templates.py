"""Templates are strict and sandboxed, and a plain Dockerfile stays as it is."""

import pytest

from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.image.build.dockerfile.template import render_template
from tests.support.workspace import PROJECT

BASE = "pinned@sha256:" + "0" * 64


def rendered(workspace, text, name="Dockerfile.j2"):
    variant = f"base: vendor/llm:1\ndescription: '{{{{ 7 * 7 }}}} $HOME \"'\ntemplate: {name}"
    workspace.write({"images/v/image.yaml": variant, f"images/v/{name}": text})
    repository = Repository(workspace.root)
    return render_template(repository, "v", repository.variant("v"), BASE).completed(["ENV"], ["ADDED"])


def test_blocks_stand_around_what_imagegate_adds(workspace):
    text = """\
        {% extends "imagegate/Dockerfile.j2" %}
        {% block finish %}
        LABEL text={{ variant.description | quoted }}
        {% endblock %}
        {% block setup %}
        RUN echo ${#A[@]} {## a comment ##}
        {% endblock %}
        """
    lines = [line.strip() for line in rendered(workspace, text).splitlines() if line and line[0] != "#"]
    assert lines == [
        f"FROM {BASE}",
        "ENV",
        "RUN echo ${#A[@]}",
        "ADDED",
        r'LABEL text="{{ 7 * 7 }} \$HOME \""',
    ]


def test_a_plain_dockerfile_gets_the_pinned_base_and_nothing_is_rendered(workspace):
    text = "ARG TAG=1\nFROM vendor/llm:${TAG} AS final\nRUN echo {{ x }}\n"
    expected = f"ARG TAG=1\nFROM {BASE} AS final\nRUN echo {{{{ x }}}}\nENV\nADDED\n"
    assert rendered(workspace, text, "Dockerfile").replace("\n\n", "\n") == expected
    with pytest.raises(BadInput, match="no FROM names the variant's base"):
        rendered(workspace, "FROM another:1\n", "Dockerfile")


@pytest.mark.parametrize(
    ("second_line", "said"),
    [
        ("{{ bsae }}", "'bsae' is undefined"),
        ("{{ variant.pyhton }}", "has no attribute 'pyhton'"),
        ("{{ variant.__class__.__mro__ }}", "is unsafe"),
        ("{{ variant.env.update(A=1) }}", "is unsafe"),
        ("{% include '../../imagegate.yaml' %}", "no template"),
        ("{% include '/etc/passwd' %}", "no template"),
        ("{% include 'Dockerfile.j2' %}", "includes itself"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_a_wrong_template_is_an_error_with_its_line(workspace, second_line, said):
    workspace.write({"imagegate.yaml": "{}"})
    with pytest.raises(BadInput, match=r"Dockerfile\.j2:[12]: ") as caught:
        rendered(workspace, f"FROM {{{{ base }}}}\n{second_line}\n")
    assert said in str(caught.value)


def test_the_unpinned_cuda_variant_renders_and_says_how_to_pin_it(workspace):
    workspace.copy_from(PROJECT, ["imagegate.yaml", "images", "overlays", "kernels"])
    outcome = workspace.run("render", "--variant=cuda", "--json")
    assert outcome.json["pinned"] is False
    assert "invoke pin --variant=cuda --base=REF" in outcome.stderr
    assert "FROM vllm/vllm-openai" in (workspace.root / "build/context/cuda/Dockerfile").read_text()


def test_render_replaces_only_a_folder_that_it_made(workspace):
    workspace.write({"imagegate.yaml": "{}", "images/v/image.yaml": "base: b", "mine/notes.txt": "keep"})
    before = workspace.contents()
    assert (
        "is not a context that imagegate rendered" in workspace.run("render", "--out=mine", status=2).stderr
    )
    assert workspace.contents() == before
