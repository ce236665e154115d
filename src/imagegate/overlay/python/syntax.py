"""Questions about the nodes of tree-sitter's Python grammar, which reads newer Python than the host may."""

import ast
import warnings
from collections.abc import Iterator, Sequence

from ast_grep_py import SgNode

from imagegate.overlay.edits.changes import TextRange

DEFINITIONS = ("function_definition", "class_definition")
SUITES = ("module", "block")
LOOPS = ("for_statement", "while_statement")

_TRIVIA = ("comment", "line_continuation")
_LITERALS = ("string", "integer", "float")
_OPERATORS = ("|", "^", "&", "<< >>", "+ -", "* / // % @")
# The higher, the tighter it binds. What is not listed can take a `.name` without parentheses.
_BINDING = {
    "expression_list": 0,
    "yield": 0,
    "named_expression": 1,
    "lambda": 2,
    "conditional_expression": 3,
    "or": 4,
    "and": 5,
    "not_operator": 6,
    "comparison_operator": 7,
    **{name: 8 + rank for rank, names in enumerate(_OPERATORS) for name in names.split()},
    "unary_operator": 14,
    "**": 15,
    "await": 16,
    "integer": 17,
}
TIGHTEST = 18


def span(node: SgNode) -> TextRange:
    """Returns the node's range, without the comments after a block, which its node takes in."""
    where = node.range()
    end = where.end.index
    if node.kind().endswith(("block", "_statement", "_definition", "_clause")) and (inner := children(node)):
        end = span(inner[-1]).end
    return TextRange(where.start.index, end)


def children(node: SgNode) -> list[SgNode]:
    """Returns the node's children, without comments and line continuations."""
    return [child for child in node.children() if child.kind() not in _TRIVIA]


def named(node: SgNode) -> list[SgNode]:
    """Returns the node's children, without comments, punctuation and keywords."""
    return [child for child in children(node) if child.is_named()]


def is_token(node: SgNode) -> bool:
    """Returns whether the node is a leaf, or a whole string."""
    return node.is_leaf() or node.kind() == "string"


def tokens(node: SgNode) -> Iterator[SgNode]:
    """Yields the node's tokens in order, without comments."""
    pending = [node]
    while pending:
        if is_token(current := pending.pop()):
            yield current
        else:
            pending += reversed(children(current))


def meaning(kind: str, text: str) -> object:
    """Returns a token's value, so that `'a'` equals `"a"` and `1e4` equals `10000.0`."""
    if kind in _LITERALS:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return kind, ast.literal_eval(text)
        except (SyntaxError, ValueError):
            pass
    return text


def spelling(nodes: Sequence[SgNode]) -> tuple[object, ...]:
    """Returns a value that is equal for code that differs only in layout, comments, quotes and commas."""
    every = (token for node in nodes for token in tokens(node))
    return tuple(meaning(token.kind(), token.text()) for token in every if token.kind() not in (",", ";"))


def bare(node: SgNode) -> SgNode:
    """Returns the expression inside any parentheses, or inside a statement that is only that expression."""
    while node.kind() in ("parenthesized_expression", "expression_statement"):
        inner = [child for child in children(node) if child.kind() not in ("(", ")")]
        if len(inner) != 1:
            break
        node = inner[0]
    return node


def with_parentheses(node: SgNode) -> SgNode:
    """Returns the node with all the parentheses that stand around it."""
    while (parent := node.parent()) and parent.kind() == "parenthesized_expression":
        node = parent
    return node


def field(node: SgNode, name: str) -> SgNode:
    """Returns a field that the grammar always fills, or the node's first child in code that it could not read."""
    return node.field(name) or node.children()[0]


def is_field(node: SgNode, kind: str, name: str) -> bool:
    """Returns whether the node is the field `name` of a parent of this kind."""
    parent = node.parent()
    held = parent.field(name) if parent and parent.kind() == kind else None
    return held is not None and span(held) == span(node)


def arguments(call: SgNode) -> list[SgNode]:
    """Returns the arguments of a call. A bare generator expression is one."""
    given = field(call, "arguments")
    return [given] if given.kind() == "generator_expression" else named(given)


def dotted(node: SgNode) -> str:
    """Returns `a.b.c` for a name or an attribute. What is neither is `?`, as in `?.c` for `f().c`."""
    node = bare(node)
    if node.kind() == "attribute":
        return f"{dotted(field(node, 'object'))}.{field(node, 'attribute').text()}"
    # The grammar reads `*f(x)` in some places as a call of `*f`.
    if node.kind() in ("list_splat", "dictionary_splat"):
        return dotted(named(node)[0])
    return node.text() if node.kind() == "identifier" else "?"


def statement(node: SgNode) -> SgNode:
    """Returns the innermost statement that holds the node."""
    while (parent := node.parent()) and parent.kind() not in SUITES:
        node = parent
    return node


def siblings(node: SgNode) -> tuple[list[SgNode], list[SgNode]]:
    """Returns the statements of the same block before this one, and those after it, in the order of the file."""
    before, after = (
        [other for other in others if other.is_named() and other.kind() not in _TRIVIA]
        for others in (node.prev_all(), node.next_all())
    )
    return before[::-1], after


def all_enclosing(node: SgNode, *kinds: str) -> list[SgNode]:
    """Returns the nodes of these kinds that hold the node, innermost first."""
    return [outer for outer in node.ancestors() if outer.kind() in kinds]


def enclosing(node: SgNode, *kinds: str) -> SgNode | None:
    """Returns the innermost node of these kinds that holds the node, or None."""
    return next(iter(all_enclosing(node, *kinds)), None)


def in_brackets(node: SgNode) -> bool:
    """Returns whether a line may break at this node without a backslash."""
    start = span(node).start
    for outer in node.ancestors():
        if outer.kind() in SUITES:
            break
        if any(part.kind() in ("(", "[", "{") and span(part).start < start for part in outer.children()):
            return True
    return False


def binding(node: SgNode) -> int:
    """Returns the precedence of the node's operator. The higher, the tighter it binds."""
    kind = node.kind()
    if kind in ("binary_operator", "boolean_operator"):
        kind = field(node, "operator").text()
    return _BINDING.get(kind, TIGHTEST)


def binding_needed(node: SgNode) -> int:
    """Returns the precedence that an expression needs to stand where this node does, without parentheses."""
    parent = node.parent()
    if parent is None or parent.kind() in ("parenthesized_expression", "expression_statement"):
        return 0
    if is_field(node, "attribute", "object") or is_field(node, "call", "function"):
        return TIGHTEST
    if is_field(node, "subscript", "value"):
        return TIGHTEST
    if parent.kind() in ("assignment", "augmented_assignment", "return_statement", "subscript"):
        return 0
    if (outer := binding(parent)) == TIGHTEST:
        return 1
    groups_from_here = outer != _BINDING["**"] and any(
        is_field(node, kind, "left") for kind in ("binary_operator", "boolean_operator")
    )
    return outer if groups_from_here else outer + 1
