"""`wrap_calls`, `wrap_returns` and `decorate`."""

from ast_grep_py import SgNode

from imagegate.config.overlay import Decorate, WrapCalls, WrapReturns, several
from imagegate.overlay.document import Document
from imagegate.overlay.edits.changes import EditSite, TextRange, insertion, surrounding
from imagegate.overlay.python import syntax
from imagegate.overlay.python.patterns import Pattern, pattern
from imagegate.overlay.python.scopes import Scope, definitions, ends_with


def call_sites(edit: WrapCalls, document: Document) -> list[EditSite]:
    """Returns a site for each call of the name, with no change where it is wrapped already."""
    last_name = edit.wrap_calls.rpartition(".")[2]
    wrapper, scope = pattern(edit.wrapper), Scope(document, several(edit.inside))
    sites = []
    for call in document.nodes_with("call", [last_name] if last_name.isidentifier() else []):
        callee = syntax.field(call, "function")
        wrapped = _wrapped_by(wrapper, callee)
        name = syntax.dotted(wrapped or callee)
        if name.endswith("?") or not ends_with(name, edit.wrap_calls):
            continue
        if call in scope and not _is_wrapper(wrapper, call):
            span = _without_stars(callee, document)
            sites.append(
                EditSite(span.start, () if wrapped else (surrounding(span, _opening(wrapper), ")"),))
            )
    return sites


def return_sites(edit: WrapReturns, document: Document) -> list[EditSite]:
    """Returns a site for each value that the function returns, with no change where it is wrapped already."""
    wrapper = pattern(edit.wrapper)
    sites = []
    for function in _definitions(edit.wrap_returns, several(edit.inside), document):
        for statement in function.find_all(kind="return_statement"):
            owner = syntax.enclosing(statement, *syntax.DEFINITIONS) or function
            for value in syntax.named(statement) if syntax.span(owner) == syntax.span(function) else ():
                extra = value.kind() == "expression_list"
                change = surrounding(syntax.span(value), _opening(wrapper) + "(" * extra, ")" * (1 + extra))
                # `return(x)` needs the space that its parenthesis stood for.
                if document.text[change.span.start - 1].isalpha():
                    change = surrounding(change.span, f" {change.pieces[0]}", str(change.pieces[2]))
                sites.append(EditSite(change.span.start, () if _wrapped_by(wrapper, value) else (change,)))
    return sites


def decorator_sites(edit: Decorate, document: Document) -> list[EditSite]:
    """Returns a site for each definition of the name, with no change where it has the decorator already."""
    wrapper = pattern(edit.wrapper)
    sites = []
    for definition in _definitions(edit.decorate, several(edit.inside), document):
        start = syntax.span(definition).start
        decorators = [node for node in definition.prev_all() if node.kind() == "decorator"]
        if any(wrapper.at(*syntax.named(decorator)) for decorator in decorators):
            sites.append(EditSite(start))
        else:
            newline = document.newline(start)
            line = f"@{wrapper.text}\n".replace("\n", newline + document.indent(start))
            sites.append(EditSite(start, (insertion(start, line),)))
    return sites


def _definitions(name: str, scopes: tuple[str, ...], document: Document) -> list[SgNode]:
    scope = Scope(document, scopes)
    return [node for node in definitions(document, name) if node in scope]


def _opening(wrapper: Pattern) -> str:
    is_loose = syntax.binding(syntax.bare(wrapper.statements[0])) < syntax.TIGHTEST
    return f"({wrapper.text})(" if is_loose else f"{wrapper.text}("


def _wrapped_by(wrapper: Pattern, node: SgNode) -> SgNode | None:
    """The `x` of `wrapper(x)`, also where another wrapper has since been put around that."""
    node = syntax.bare(node)
    while node.kind() == "call" and len(given := syntax.arguments(node)) == 1:
        if wrapper.at(_unstarred(syntax.field(node, "function"))):
            return given[0]
        node = syntax.bare(given[0])
    return None


def _is_wrapper(wrapper: Pattern, call: SgNode) -> bool:
    """A `*` in the name must not take the wrapper's own calls for targets."""
    return bool(wrapper.at(call) or wrapper.at(syntax.field(call, "function")))


def _unstarred(node: SgNode) -> SgNode:
    return syntax.named(node)[0] if node.kind() in ("list_splat", "dictionary_splat") else node


def _without_stars(callee: SgNode, document: Document) -> TextRange:
    """The grammar reads `*a.f(x)` in some places as a call of `*a.f`."""
    span = syntax.span(callee)
    return TextRange(span.end - len(document.text[slice(*span)].lstrip("* \t")), span.end)
