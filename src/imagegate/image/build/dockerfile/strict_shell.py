"""Making a Dockerfile's shell steps stop at the first command that fails (buildkit#4195).

Each step is rewritten, and no SHELL is added: that would stay in the image, change its shell-form ENTRYPOINT and
CMD, and need a look into every stage's image. A step of one command is left as it is.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from imagegate.errors import ImagegateError, Reason, Refused
from imagegate.image.build.dockerfile.parser import Dockerfile, Heredoc, Instruction

_SHELLS = ("sh", "dash", "ash", "bash", "zsh", "ksh", "mksh")
_ERREXIT = "set -o errexit; "
# Where it stands in for dash, bash must treat `echo "a\nb"` and `{a,b}` as dash does.
_BASH = "bash +B -O xpg_echo -o pipefail"
_WITH_PIPEFAIL = (
    "; if (set -o pipefail) 2>/dev/null; then set -o pipefail; elif command -v bash >/dev/null; "
    f'then exec {_BASH} -$-c "$imagegate_step" "$0" "$@"; fi; eval "$imagegate_step"'
)
_MARKER = "STRICT_STEP_"
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
# A shell that the step starts on text of the Dockerfile's: `bash -c '...'`, `sh <<EOF`.
_INNER_SHELL = re.compile(
    rf"(?P<shell>(?:/[\w/]*/)?(?:{'|'.join(_SHELLS)})(?: +--[a-z]+)*)(?=(?: +-\w+)* +(?:-[a-z]*c[a-z]* |<<))"
)
_ONLY_A_HEREDOC = re.compile(r"\d*<<\S+")
_FAILED_STEP = re.compile(r'executor failed running \[|process "|building at STEP "')


def strict(dockerfile: Dockerfile) -> Dockerfile:
    """Returns the Dockerfile with errexit in each shell step, and pipefail wherever the image has a shell for it."""
    return dockerfile.with_replaced([new for old, new in _steps(dockerfile) if new != old])


def refusal(error: ImagegateError, built: Dockerfile, described_in: str) -> Refused | None:
    """Returns a failed build's error with its ways out, if what failed is a step that `strict` rewrote."""
    output = "\n".join(error.details)
    *before, step = _FAILED_STEP.split(output)
    # Podman names a heredoc by its marker alone, and so does BuildKit if it has a #! line.
    markers = re.findall(rf"{_MARKER}\w+", step)
    scripts = [doc.content for each in built.instructions for doc in each.heredocs if doc.name in markers]
    # With nothing before it, the start of a long heredoc was cut off.
    if not ((scripts or _ERREXIT in step or not before) and re.search(r"exit (code:|status) \d+", step)):
        return None
    output = "\n".join([output, *scripts]).replace(_WITH_PIPEFAIL, "")
    return Refused(
        f"{error.problem}: a command in a shell step failed",
        [Reason("step-failed", None, output.replace(_ERREXIT, "").replace("imagegate_step=", ""))],
        remedy="A step stops at the first command that fails, also within a pipeline. Mend that command, or write "
        f"`COMMAND || true` where it may fail. `lenient_shell: true` in {described_in} lets every step go on.",
    )


def _steps(dockerfile: Dockerfile) -> Iterator[tuple[Instruction, Instruction]]:
    """Each RUN, before and after. A stage takes its SHELL from the stage that it starts from."""
    starts = {start.instruction: start for start in dockerfile.stages({})}
    has_shell: dict[str, bool] = {}
    stage = ""
    for instruction in dockerfile.instructions:
        if start := starts.get(instruction):
            stage = (start.stage or "").lower()
            has_shell[stage] = has_shell.get(start.image.lower(), True)
        elif instruction.keyword == "SHELL":
            has_shell[stage] = _names_a_shell(instruction.argv or ())
        elif instruction.keyword == "RUN":
            yield instruction, _strict_step(instruction, has_shell.get(stage, True))


def _names_a_shell(argv: Sequence[str]) -> bool:
    """Any word may, as in `conda run -n serve bash -c` and `/usr/bin/env bash`."""
    return any(posixpath.basename(word) in _SHELLS for word in argv)


def _strict_step(step: Instruction, has_shell: bool) -> Instruction:
    if (argv := step.argv) is not None:
        if len(argv) < 3 or not _names_a_shell(argv[:1]):
            return step
        scripts = [place + 1 for place, word in enumerate(argv[:-1]) if re.fullmatch(r"-[a-z]*c[a-z]*", word)]
        changed = [_script(word) if place in scripts[:1] else word for place, word in enumerate(argv)]
        return step if changed == argv else replace(step, arguments=json.dumps(changed, ensure_ascii=False))
    if len(step.heredocs) == 1 and _ONLY_A_HEREDOC.fullmatch(step.arguments):
        [heredoc] = step.heredocs
        text = re.sub(r"(?m)^\t+", "", heredoc.content) if heredoc.strips_tabs else heredoc.content
        first, _, rest = text.partition("\n")
        if first.startswith("#!"):
            return (
                _as_heredoc(step, f"{first}\n{_script(rest)}") if _names_a_shell(first[2:].split()) else step
            )
        return _as_heredoc(step, _script(text)) if has_shell else step
    if not has_shell:
        return step
    if step.heredocs:
        return _as_heredoc(step, _script(step.arguments + step.heredoc_text))
    return replace(step, arguments=_script(step.arguments))


def _as_heredoc(step: Instruction, script: str) -> Instruction:
    name = f"{_MARKER}{step.lines.start + 1}"
    while name in script:
        name += "_"
    return replace(
        step, arguments=f"<<'{name}'", heredocs=(Heredoc(name, script.rstrip("\n") + "\n", False),)
    )


def _script(text: str) -> str:
    has_pipe = bool(_PIPE.search(text))
    if not (has_pipe or ";" in text or "\n" in text):
        return text
    if inner := _INNER_SHELL.match(text):
        shell = inner["shell"]
        if has_pipe:
            shell = (
                f"$(if {shell} -o pipefail -c : 2>/dev/null; then echo {shell} -o pipefail; "
                f"elif command -v bash >/dev/null; then echo {_BASH}; else echo {shell}; fi)"
            )
        text = f"{shell} -e{text[inner.end() :]}"
    return _ERREXIT + (f"imagegate_step={shlex.quote(text)}{_WITH_PIPEFAIL}" if has_pipe else text)
