"""`add_import`, `insert_before` and `insert_after`."""

import re
from collections.abc import Sequence

from ast_grep_py import SgNode

from imagegate.config.overlay import AddImport, InsertAfter, InsertBefore, several
from imagegate.overlay.document import Document, Unfit
from imagegate.overlay.edits.changes import EditSite, TextChange, insertion
from imagegate.overlay.edits.rewriting import fill
from imagegate.overlay.python import syntax
from imagegate.overlay.python.names import IMPORTS, bindings
from imagegate.overlay.python.patterns import Match, pattern


def import_sites(edit: AddImport, document: Document) -> list[EditSite]:
    """Returns the one site of the import. Raises Unfit if the file gives its name another meaning."""
    line = pattern(edit.add_import).text
    wanted = set(bindings(line))
    statements = syntax.named(document.root)
    there = {
        binding: syntax.span(node).start
        for node in statements
        if node.kind() in IMPORTS
        for binding in bindings(node.text())
    }
    if wanted <= there.keys():
        return [EditSite(max(there[binding] for binding in wanted))]
    for binding in wanted - there.keys():
        for node in statements:
            if binding.name in node.text() and _takes_name(node, binding.name, binding.target):
                number = document.line_number(syntax.span(node).start)
                raise Unfit(f"line {number} already gives the name '{binding.name}' another meaning")
    opening = _opening_statements(statements, only_future="__future__" in line)
    if opening:
        change = _after(document, opening[-1], line)
    else:
        offset = _top(document, statements)
        unfinished = offset and document.text[offset - 1] not in "\r\n"
        change = insertion(offset, ("\n" * unfinished + line + "\n").replace("\n", document.newline(offset)))
    return [EditSite(change.span.start, (change,))]


def statement_sites(edit: InsertBefore | InsertAfter, document: Document) -> list[EditSite]:
    """Returns a site for each statement that holds a match, with no change where the code is there already."""
    is_before = isinstance(edit, InsertBefore)
    anchor = pattern(edit.insert_before if isinstance(edit, InsertBefore) else edit.insert_after)
    template = pattern(edit.code, anchor.names)
    hosts: dict[int, tuple[SgNode, Match]] = {}
    for found in anchor.search(document, several(edit.inside)):
        host = syntax.statement(found.nodes[0 if is_before else -1])
        hosts.setdefault(syntax.span(host).start, (host, found))
    sites = []
    for start, (host, found) in hosts.items():
        code = fill(template, found, document, start)
        earlier, later = syntax.siblings(host)
        # Other edits may have put statements between the two, so the search goes on to the next match.
        near = _until(hosts, earlier[::-1])[::-1] if is_before else _until(hosts, later)
        if _holds_run(near, document.indent(start) + code):
            sites.append(EditSite(start))
        else:
            sites.append(EditSite(start, ((_before if is_before else _after)(document, host, code),)))
    return sites


def _until(hosts: dict[int, tuple[SgNode, Match]], statements: Sequence[SgNode]) -> list[SgNode]:
    stops = (index for index, node in enumerate(statements) if syntax.span(node).start in hosts)
    return list(statements[: next(stops, None)])


def _holds_run(statements: Sequence[SgNode], code: str) -> bool:
    # Under `if`, code of any indentation is a block, and its strings keep their lines.
    parsed = Document(f"if 1:\n{code}" if code[0].isspace() else code)
    inserted = syntax.named(parsed.nodes("block")[0] if code[0].isspace() else parsed.root)
    wanted = [syntax.spelling([node]) for node in inserted]
    first = next(syntax.tokens(inserted[0])).text()
    return any(
        [syntax.spelling([node]) for node in statements[index : index + len(wanted)]] == wanted
        for index, statement in enumerate(statements)
        if statement.text().startswith(first)
    )


def _before(document: Document, statement: SgNode, code: str) -> TextChange:
    start = syntax.span(statement).start
    if document.opens_line(start):
        return insertion(start, code + document.newline(start) + document.indent(start))
    return insertion(start, f"{_as_one_line(document, start, code)}; ")


def _after(document: Document, statement: SgNode, code: str) -> TextChange:
    start, end = syntax.span(statement)
    first = [*syntax.siblings(statement)[0], statement][0]
    if document.opens_line(syntax.span(first).start) and document.closes_line(end):
        return insertion(document.line_end(end), document.newline(end) + document.indent(start) + code)
    return insertion(end, f"; {_as_one_line(document, start, code)}")


def _as_one_line(document: Document, offset: int, code: str) -> str:
    """For `if ready: step()` and `a(); b()`, where a new line would leave the block or the order."""
    parsed = Document(code)
    if re.search(r"[\r\n]", code) or parsed.nodes("comment", "block"):
        number = document.line_number(offset)
        raise Unfit(f"line {number} holds more than one statement, so only one simple statement fits there")
    return code


def _opening_statements(statements: Sequence[SgNode], *, only_future: bool) -> Sequence[SgNode]:
    """The docstring and the imports that follow it."""
    kinds = ("future_import_statement",) if only_future else IMPORTS
    count = int(bool(statements) and syntax.bare(statements[0]).kind() in ("string", "concatenated_string"))
    while count < len(statements) and statements[count].kind() in kinds:
        count += 1
    return statements[:count]


def _top(document: Document, statements: Sequence[SgNode]) -> int:
    """Past the opening comments, since `#!` and the encoding must stay on the first two lines."""
    heading = re.match(r"(?:[ \t\f]*(?:\r\n|\r|\n))?(?:[ \t\f]*#[^\r\n]*(?:\r\n|\r|\n|\Z))*", document.text)
    return heading.end() if heading and statements else len(document.text)


def _takes_name(statement: SgNode, name: str, target: str) -> bool:
    if statement.kind() in IMPORTS:
        return any(other.name == name and other.target != target for other in bindings(statement.text()))
    node = syntax.bare(statement.field("definition") or statement)
    bound = node.field("name") if node.kind() in syntax.DEFINITIONS else node.field("left")
    return bound is not None and bound.text() == name
