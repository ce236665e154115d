"""Finding the parts of a Jinja template that Jinja would pass over without a word."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from jinja2 import nodes

from imagegate.config.reading.text import shown
from imagegate.errors import BadInput, suggest
from imagegate.image.build.dockerfile.parser import DIRECTIVE

_PRINT_NOTHING = (nodes.Assign, nodes.AssignBlock, nodes.Macro, nodes.Import, nodes.FromImport, nodes.Extends)
_IMPORTS = (nodes.Import, nodes.FromImport)


@dataclass(frozen=True)
class Source:
    """One parsed template file."""

    path: Path
    tree: nodes.Template
    # The names of the templates that it asked for while it was rendered, in order.
    loaded: Sequence[str]

    @property
    def blocks(self) -> dict[str, nodes.Block]:
        """Returns the template's blocks by name, nested ones included."""
        return {block.name: block for block in self.tree.find_all(nodes.Block)}

    def named_in(self, *kinds: type[nodes.Node]) -> set[str]:
        """Returns the templates that statements of these kinds name outright."""
        names = (getattr(node, "template", None) for node in self.tree.find_all(kinds))
        return {name.value for name in names if isinstance(name, nodes.Const)}


def check_nothing_is_lost(sources: Mapping[str, Source], chosen: str) -> None:
    """Raises BadInput, with file and line, for a block or a line of these templates that is never printed."""
    parents = {name: parent for name in sources if (parent := _parent(name, sources))}
    printed = {chosen, *parents.values(), *(n for s in sources.values() for n in s.named_in(nodes.Include))}
    for name, source in sources.items():
        if name in parents:
            chain = [name]
            while chain[-1] in parents and parents[chain[-1]] not in chain:
                chain.append(parents[chain[-1]])
            _check_blocks([sources[member] for member in chain], is_last=name not in parents.values())
            _check_lines(source)
        elif name not in printed and any(name in other.named_in(*_IMPORTS) for other in sources.values()):
            for line, text in _lines(source.tree.body):
                problem = (
                    f"`{text}` stands outside any macro of an imported template, so it would be left out"
                )
                _fail(source, line, problem, "Move it into a macro, or `include` the template.")


def _parent(name: str, sources: Mapping[str, Source]) -> str | None:
    """The name may be computed, so this goes by what was loaded."""
    source = sources[name]
    if source.tree.find(nodes.Extends) is None:
        return None
    others = source.named_in(nodes.Include, *_IMPORTS) - source.named_in(nodes.Extends)
    return next((loaded for loaded in source.loaded if loaded in sources and loaded not in others), None)


def _check_blocks(chain: Sequence[Source], is_last: bool) -> None:
    """`chain` is a template, then those that it extends."""
    source, used = chain[0], _used_blocks(chain)
    inherited = {name for ancestor in chain[1:] for name in ancestor.blocks}
    for block in _outermost_blocks(source.tree):
        if block.name not in inherited | used:
            problem = f"no template that this one extends has a block '{block.name}', so it would be left out"
            _fail(source, block.lineno, problem, suggest(block.name, inherited))
        if is_last and block.name not in used:
            problem = f"the block '{block.name}' lies within one that is replaced, so it would be left out"
            _fail(
                source,
                block.lineno,
                problem,
                "Call {{ super() }} in the outer block, or move these lines there.",
            )
    for statement in source.tree.body:
        if isinstance(statement, (nodes.If, nodes.For)) and (inner := statement.find(nodes.Block)):
            problem = f"the block '{inner.name}' counts whatever the `if` or `for` around it says"
            _fail(source, inner.lineno, problem, "Move the `if` or `for` into the block.")


def _used_blocks(chain: Sequence[Source]) -> set[str]:
    used: set[str] = set()
    waiting: list[nodes.Node] = [chain[-1].tree, *(m for s in chain for m in s.tree.find_all(nodes.Macro))]
    while waiting:
        node = waiting.pop()
        called = {use.attr for use in node.find_all(nodes.Getattr) if use.node == nodes.Name("self", "load")}
        for name in (called | {block.name for block in _outermost_blocks(node)}) - used:
            used.add(name)
            for block in (source.blocks[name] for source in chain if name in source.blocks):
                waiting.append(block)
                if not any(use.name == "super" for use in block.find_all(nodes.Name)):
                    break
    return used


def _outermost_blocks(node: nodes.Node) -> Iterator[nodes.Block]:
    for child in node.iter_child_nodes():
        yield from [child] if isinstance(child, nodes.Block) else _outermost_blocks(child)


def _check_lines(source: Source) -> None:
    body = source.tree.body
    extends = next(
        n for n, node in enumerate(body) if isinstance(node, nodes.Extends) or node.find(nodes.Extends)
    )
    # What precedes `extends` is printed first, which suits directives, ARGs and whole stages.
    before = [(line, text) for line, text in _lines(body[:extends]) if not DIRECTIVE.fullmatch(text)]
    stray = [] if before and before[0][1].upper().startswith(("ARG", "FROM", "{")) else before
    for line, text in [*stray, *_lines(body[extends:])]:
        remedy = "Move it into a block, such as `setup` or `finish`."
        if DIRECTIVE.fullmatch(text):
            remedy = "Move it to the first line, before `extends`."
        _fail(source, line, f"`{text}` stands outside any block, so it would not take effect", remedy)


def _lines(statements: Iterable[nodes.Node]) -> Iterator[tuple[int, str]]:
    """What these print outside blocks and macros, less comments, each with its line."""
    for node in statements:
        if isinstance(node, nodes.Output):
            yield from _output_lines(node)
        elif isinstance(node, (nodes.Include, nodes.CallBlock)):
            yield node.lineno, "{% include %}" if isinstance(node, nodes.Include) else "{% call %}"
        elif not isinstance(node, (nodes.Block, *_PRINT_NOTHING)):
            yield from _lines(child for child in node.iter_child_nodes() if isinstance(child, nodes.Stmt))


def _output_lines(output: nodes.Output) -> Iterator[tuple[int, str]]:
    pieces = (part.data if isinstance(part, nodes.TemplateData) else "{{ ... }}" for part in output.nodes)
    for number, line in enumerate("".join(pieces).split("\n"), output.lineno):
        if (text := line.strip()) and (not text.startswith("#") or DIRECTIVE.fullmatch(text)):
            yield number, text[:80]


def _fail(source: Source, line: int, problem: str, remedy: str) -> NoReturn:
    raise BadInput(f"{shown(source.path)}:{line}: {problem}", remedy=remedy)
