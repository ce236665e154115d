"""Dockerfiles as teams write them: in builds, in `init --from-dockerfile`, and beside BuildKit's own parser."""

import pytest

from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.dockerfile.parser import expand, parse
from imagegate.image.build.dockerfile.template import render_template
from imagegate.workflows.init.dockerfiles import read_needs

COPY = "COPY notes.txt /n\n"
FORMS = {
    "mixed case": "From vendor/llm:1 as Final\nCopy notes.txt /n\n",
    "continued": f"FROM --platform=linux/amd64 \\  \n# why\n\n    vendor/llm:1 \\\n  AS final\n{COPY}",
    "continued within a word": f"FROM vendor/\\\nllm:1\n{COPY}",
    "in a heredoc": f"FROM vendor/llm:1\n{COPY}RUN python3 <<EOF\nfrom other\nCOPY gone /\nEOF\n",
    "in two heredocs": f"FROM vendor/llm:1\nCOPY <<-'A' <<\"B-B\" /x/\n\tFROM a\n\tA\nFROM b\nB-B\n{COPY}",
    "no heredoc": f'FROM vendor/llm:1\nRUN echo "a <<NO" $((1<<2)) <<<x\n{COPY}',
    "an open quote": f"FROM vendor/llm:1\nRUN true # <<NO, it's a comment\n{COPY}",
    "several names": f"ARG A=vendor B='llm' \\\n  C D=\"${{C:-1}}\"\nFROM $A/${{B}}:${{D}}${{C:+-x}}\n{COPY}",
    "json": 'FROM vendor/llm:1\nCOPY --chown=1:1 [ "notes.txt",\\\n "/a b/" ]\n',
    "escape": f"# syntax=docker/dockerfile:1\n#Escape = `\nFROM `\n vendor/llm:1\nWORKDIR /a\\\n{COPY}",
    "escape too late": f"# a comment\n# escape=`\nFROM \\\n vendor/llm:1\nRUN echo `date`\n{COPY}",
    "continued past the end": "FROM vendor/llm:1\nCOPY notes.txt /n \\\n",
}


def skeleton(workspace, text, settings="", name="Dockerfile"):
    variant = f"base: vendor/llm:1\ntemplate: {name}\n{settings}"
    workspace.write({"images/v/image.yaml": variant, f"images/v/{name}": text})
    repository = Repository(workspace.root)
    return render_template(repository, "v", repository.variant("v"), "pinned")


@pytest.mark.parametrize("form", FORMS)
def test_instructions_are_split_as_buildkit_splits_them(form):
    theirs = pytest.importorskip("dockerfile").parse_string(FORMS[form])
    ours = parse(FORMS[form]).instructions
    assert [(i.keyword, i.flags, i.lines.start + 1, i.argv is not None) for i in ours] == [
        (c.cmd.upper(), c.flags, c.start_line, c.json) for c in theirs
    ]
    assert [(h.name, h.content) for i in ours for h in i.heredocs] == [
        (h.name, h.content) for c in theirs for h in c.heredocs
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_good_dockerfile_is_adopted_and_gets_the_pinned_base(workspace, form, encoding):
    saved = FORMS[form].replace("\n", "\n" if encoding == "utf-8" else "\r\n").encode(encoding)
    workspace.write({"Dockerfile": saved, "notes.txt": ""})
    needs = read_needs(workspace.root / "Dockerfile")
    assert (needs.base, needs.context, needs.other_images) == ("vendor/llm:1", ("notes.txt",), ())
    built = parse(skeleton(workspace, saved).completed([], ["USER 1"]))
    assert [start.image for start in built.stages({})] == ["pinned"]
    assert [i.keyword for i in built.instructions] == [
        *(i.keyword for i in parse(FORMS[form]).instructions),
        "USER",
    ]


@pytest.mark.parametrize("escape", ["\\", "`"])
def test_what_imagegate_writes_stays_text_under_either_escape(workspace, escape):
    text = "a`b\\c\"d'$e``\\"
    template = f"# escape={escape}\nARG A B=1\nFROM {{{{ base }}}}\nLABEL l={{{{ variant.build_args.B | quoted }}}}\n"
    settings = "build_args:\n  B: |-\n    " + text
    added = [instructions.copy("s/", text, 0, 0), instructions.exec_form("CMD", [text * 20, text])]
    whole = skeleton(workspace, template, settings, "D.j2").completed(
        instructions.env({"E": text, "F": ""}), added
    )
    built = parse(whole)
    arg, _, label, env, copy, command = built.instructions
    words = [expand(word, escape, {}) for each in (arg, label, env) for word in built.words(each)]
    assert words == ["A", f"B={text}", f"l={text}", f"E={text}", "F="]
    assert (expand(copy.argv[1], escape, {}), command.argv[1]) == (text, text)


def test_a_build_argument_reaches_from_and_leaves_a_heredoc_alone(workspace):
    text = "ARG A=x TAG=0\nFROM vendor/llm:$TAG\nCOPY <<E /f\nARG TAG=0\nE\n"
    head = skeleton(workspace, text, "build_args: {TAG: '1'}").head
    assert head == 'ARG A=x TAG="1"\nFROM pinned\nCOPY <<E /f\nARG TAG=0\nE\n'


def test_a_build_argument_that_no_arg_takes_is_an_error(workspace):
    with pytest.raises(BadInput, match="no `ARG VERSOIN`"):
        skeleton(workspace, "FROM vendor/llm:1\nARG VERSION=1\n", "build_args: {VERSOIN: '2'}")
    workspace.write({"images/parent/image.yaml": "base: b\nbuild_args: {OTHER: '2'}"})
    assert skeleton(workspace, "FROM vendor/llm:1\n", "extends: parent").head == "FROM pinned\n"


@pytest.mark.parametrize("step", ["RUN a \\", "RUN <<EOF\na"])
def test_a_step_that_would_take_in_the_overlays_is_an_error(workspace, step):
    with pytest.raises(BadInput, match="does not end"):
        skeleton(workspace, f"FROM {{{{ base }}}}\n{step}\n{{{{ additions }}}}\n", name="D.j2")
