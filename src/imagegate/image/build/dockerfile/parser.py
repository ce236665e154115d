"""Splitting a Dockerfile into its instructions, by BuildKit's rules.

No library serves: dockerfile-parse knows no heredocs, and `dockerfile`, which wraps BuildKit's own parser, has
no wheel for Linux on arm64. The tests compare this module with the latter.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

BACKSLASH = "\\"
DIRECTIVE = re.compile(r"(?i)[ \t]*#[ \t]*(syntax|escape|check)[ \t]*=[ \t]*(\S.*?)[ \t]*")
_HEREDOC = re.compile(r"\d*<<(-?)([^<]+)")
_VARIABLE = r"\$(?:(?P<name>\w+)|\{(?P<braced>\w+)(?:(?P<test>:?[-+])(?P<word>(?:\$\{[^{}]*\}|[^{}])*))?\})"


@dataclass(frozen=True)
class Heredoc:
    """The lines between an instruction's `<<NAME` and `NAME`."""

    name: str
    content: str
    # `<<-`, under which leading tabs do not count.
    strips_tabs: bool


@dataclass(frozen=True)
class Instruction:
    """One instruction of a Dockerfile."""

    # In upper case.
    keyword: str
    # As written: `--platform=linux/amd64`.
    flags: tuple[str, ...]
    # What follows the flags, with continued lines joined.
    arguments: str
    heredocs: tuple[Heredoc, ...]
    # The lines that it takes up, its heredocs included, counted from 0.
    lines: range

    @property
    def argv(self) -> list[str] | None:
        """Returns the arguments if they are in JSON form."""
        try:
            words = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return None
        return words if isinstance(words, list) and all(isinstance(word, str) for word in words) else None

    @property
    def heredoc_text(self) -> str:
        """Returns what follows the instruction's own line."""
        return "".join(f"\n{heredoc.content}{heredoc.name}" for heredoc in self.heredocs)

    def __str__(self) -> str:
        return " ".join([self.keyword, *self.flags, self.arguments]) + self.heredoc_text


@dataclass(frozen=True)
class From:
    """The FROM that starts a build stage."""

    instruction: Instruction
    # With the ARGs that stand before the first FROM filled in.
    image: str
    stage: str | None


@dataclass(frozen=True)
class Dockerfile:
    """A Dockerfile's text, its escape character and its instructions."""

    text: str
    escape: str
    instructions: tuple[Instruction, ...]

    def words(self, instruction: Instruction) -> list[str]:
        """Returns the arguments as words, each with its quotes and escapes still in it."""
        return _words(instruction.arguments, self.escape)

    def stages(self, build_args: Mapping[str, str]) -> list[From]:
        """Returns each FROM, as a build with these arguments reads it."""
        values: dict[str, str] = {}
        found: list[From] = []
        for instruction in self.instructions:
            words = self.words(instruction)
            if instruction.keyword == "FROM" and words:
                stage = words[2] if len(words) > 2 else None
                found.append(From(instruction, expand(words[0], self.escape, values), stage))
            elif instruction.keyword == "ARG" and not found:
                for name, has_default, default in (word.partition("=") for word in words):
                    if name in build_args or has_default:
                        values[name] = build_args.get(name, expand(default, self.escape, values))
        return found

    def images(self, build_args: Mapping[str, str]) -> list[str]:
        """Returns the images that it starts from, copies from or mounts, without its own stages."""
        starts = self.stages(build_args)
        flags = " ".join(flag for instruction in self.instructions for flag in instruction.flags)
        sources = re.findall(r"[-=,]from=([^,\s]+)", expand(flags, self.escape))
        own = {"scratch", *(start.stage.lower() for start in starts if start.stage)}
        named = dict.fromkeys([*(start.image for start in starts), *sources])
        return [name for name in named if name.lower() not in own and not name.isdigit()]

    def with_replaced(self, changed: Sequence[Instruction]) -> "Dockerfile":
        """Returns the Dockerfile with each of these written in place of the one on its lines."""
        lines = self.text.split("\n")
        for instruction in sorted(changed, key=lambda each: -each.lines.start):
            lines[instruction.lines.start : instruction.lines.stop] = [str(instruction)]
        return parse("\n".join(lines))


def parse(text: str) -> Dockerfile:
    """Returns the instructions of any text with LF line ends. What is wrong with them is for the builder to say."""
    lines, escape = text.split("\n"), BACKSLASH
    for line in lines:
        if not (directive := DIRECTIVE.fullmatch(line)):
            break
        if directive[1].lower() == "escape" and directive[2] == "`":
            escape = "`"
    return Dockerfile(text, escape, tuple(_instructions(lines, escape)))


def expand(word: str, escape: str, values: Mapping[str, str] | None = None) -> str:
    """Returns a word without its quotes and escapes. Variables are filled in if `values` is given."""
    mark = re.escape(escape)

    def piece(found: re.Match[str]) -> str:
        parts = found.groupdict()
        if parts.get("double") is not None:
            return re.sub(rf'{mark}(?P<text>["${mark}])|{_VARIABLE}', piece, parts["double"])
        if not (name := parts["name"] or parts["braced"]):
            return parts["text"] or parts.get("single") or ""
        if values is None:
            return found[0]
        value, test = values.get(name, ""), parts["test"] or ""
        is_set = bool(value) if ":" in test else name in values
        return expand(parts["word"], escape, values) if test and is_set == ("+" in test) else value

    quotes = rf"""'(?P<single>[^']*)'|"(?P<double>(?:{mark}.|[^"{mark}])*)\""""
    return re.sub(rf"{mark}(?P<text>.)|{quotes}|{_VARIABLE}", piece, word)


def _words(text: str, escape: str) -> list[str]:
    mark = re.escape(escape)
    return re.findall(rf"""(?:{mark}.|'[^']*'?|"(?:{mark}.|[^"{mark}])*"?|\S)+""", text)


def _instructions(lines: list[str], escape: str) -> Iterator[Instruction]:
    continuation = re.compile(rf"(?<!{re.escape(escape)}){re.escape(escape)}[ \t]*$")
    numbered = enumerate(lines)
    pieces: list[str] = []
    first = last = 0
    for number, line in numbered:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        first, last = first if pieces else number, number
        piece, continued = continuation.subn("", line)
        pieces.append(piece)
        if not continued:
            yield _with_heredocs(_split("".join(pieces), range(first, last + 1), escape), numbered)
            pieces = []
    if pieces:
        yield _split("".join(pieces), range(first, last + 1), escape)


def _split(line: str, lines: range, escape: str) -> Instruction:
    keyword, rest = [*line.split(None, 1), "", ""][:2]
    flags = []
    for word in _words(rest, escape):
        if not word.startswith("--"):
            break
        flags.append(word)
        rest = rest[len(word) :].lstrip()
    return Instruction(keyword.upper(), tuple(flags), rest.strip(), (), lines)


def _with_heredocs(instruction: Instruction, following: Iterator[tuple[int, str]]) -> Instruction:
    keyword = instruction.arguments.upper().split()[:1] if instruction.keyword == "ONBUILD" else []
    if not {instruction.keyword, *keyword} & {"RUN", "COPY", "ADD"} or instruction.argv is not None:
        return instruction
    heredocs, end = [], instruction.lines.stop
    # The words are a shell's, whatever the Dockerfile's own escape character is. A quote that is left open
    # takes in the last word, and BuildKit then sees no heredoc.
    *words, last = _words(f"{instruction.arguments} end", BACKSLASH)
    for opening in filter(None, map(_HEREDOC.fullmatch, words if last == "end" else ())):
        name, strips_tabs, content = expand(opening[2], BACKSLASH), bool(opening[1]), []
        for number, line in following:
            end = number + 1
            if (line.lstrip("\t") if strips_tabs else line) == name:
                break
            content.append(line + "\n")
        else:
            # With no end it is no heredoc to rewrite, and the builder refuses it.
            return replace(instruction, keyword="", lines=range(instruction.lines.start, end))
        heredocs.append(Heredoc(name, "".join(content), strips_tabs))
    return replace(instruction, heredocs=tuple(heredocs), lines=range(instruction.lines.start, end))
