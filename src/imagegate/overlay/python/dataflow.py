"""Where a tensor in a function comes from and goes to, through locals, casts, views and clamps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from ast_grep_py import SgNode

from imagegate.overlay.document import Document
from imagegate.overlay.edits.changes import TextRange
from imagegate.overlay.python import syntax

CLAMPS = frozenset(["clamp", "clip", "clamp_min", "clamp_max", "minimum", "maximum"])
CASTS = frozenset(["float", "double", "half", "bfloat16", "to", "type", "type_as"])
# torch's operations whose result holds only its input's values, or zero.
_VIEWS = frozenset(
    """clone contiguous cpu cuda detach expand expand_as flatten index_select movedim nan_to_num narrow
    pad permute repeat repeat_interleave reshape reshape_as squeeze transpose tril triu unflatten unsqueeze
    view view_as""".split()  # noqa: SIM905
)
_CARRIERS = CLAMPS | CASTS | _VIEWS
_MODULES = ("torch", "F", "torch.nn.functional", "nn.functional")
_TARGET_LISTS = ("pattern_list", "tuple_pattern", "list_pattern")
_VALUE_LISTS = ("expression_list", "tuple", "list")
_SCOPES = ("function_definition", "lambda", "class_definition", "module")
_LONGEST_CHAIN = 200


@dataclass(frozen=True)
class Operation:
    """`x.name(arguments)` or `torch.name(x, arguments)`."""

    call: SgNode
    name: str
    operand: SgNode
    arguments: tuple[SgNode, ...]
    in_place: bool

    @property
    def carries(self) -> bool:
        """Returns whether it is a clamp, a cast or a view, whose result stands for its operand."""
        return self.name in _CARRIERS


def operation(node: SgNode) -> Operation | None:
    """Returns the node as a tensor operation, or None if it is no call of a method or of a torch function."""
    function = syntax.bare(syntax.field(node, "function")) if node.kind() == "call" else None
    if function is None or function.kind() != "attribute":
        return None
    name, operand = syntax.field(function, "attribute").text(), syntax.field(function, "object")
    given = syntax.arguments(node)
    if syntax.dotted(operand) in _MODULES:
        if not given:
            return None
        operand, *given = given
    return Operation(node, name.removesuffix("_"), operand, tuple(given), name.endswith("_"))


def sources(node: SgNode) -> list[SgNode | None]:
    """Returns the expressions that the node's values may come from, one step back. None is one that is unknown."""
    node = syntax.bare(node)
    if (step := operation(node)) and step.carries:
        return [step.operand]
    if node.kind() == "subscript":
        return [syntax.field(node, "value")]
    if node.kind() == "conditional_expression":
        return list(syntax.named(node)[::2])
    if node.kind() == "attribute" and syntax.field(node, "attribute").text() == "data":
        return [syntax.field(node, "object")]
    return _definitions(node) if node.kind() == "identifier" else [None]


def onward(node: SgNode) -> Iterator[Operation]:
    """Yields the operations that carry the node's value on, before anything else reads it."""
    while True:
        node = syntax.with_parentheses(node)
        parent = node.parent()
        step = operation(parent.parent() or parent) if parent else None
        if not (step and step.carries and syntax.span(step.operand) == syntax.span(node)):
            break
        yield step
        node = step.call
    if parent is None or not syntax.is_field(node, "assignment", "right"):
        return
    target = syntax.field(parent, "left")
    name = next(syntax.tokens(target)).text()
    for later in syntax.siblings(syntax.statement(parent))[1]:
        if steps := _applied_to(target, syntax.bare(later)):
            yield from steps
        elif any(token.text() == name for token in syntax.tokens(later)):
            return


def comes_from(node: SgNode, names: Sequence[str], document: Document) -> bool:
    """Returns whether the node may hold a variable or attribute with one of these names."""
    pending = [node]
    seen: set[TextRange] = set()
    while pending and len(seen) < _LONGEST_CHAIN:
        current = syntax.bare(pending.pop())
        if (span := syntax.span(current)) in seen:
            continue
        seen.add(span)
        last = syntax.dotted(current).rpartition(".")[2]
        if any(fnmatchcase(last, name) for name in names):
            return True
        earlier = sources(current)
        pending += [source for source in earlier if source is not None]
        if any(source is None for source in earlier):
            pending += _distant_sources(current, document)
    return False


def constant(node: SgNode, depth: int = 0) -> float | None:
    """Returns the number that the node is, as a literal or as a name that is set once, or else None."""
    node = syntax.bare(node)
    if node.kind() in ("integer", "float"):
        meant = syntax.meaning(node.kind(), node.text())
        return float(meant[1]) if isinstance(meant, tuple) and not isinstance(meant[1], complex) else None
    if node.kind() == "unary_operator" and node.text()[0] in "+-":
        value = constant(syntax.field(node, "argument"), depth)
        return value if value is None or node.text()[0] == "+" else -value
    if node.kind() == "identifier" and depth < 8:
        for scope in syntax.all_enclosing(node, "function_definition", "module"):
            if node.text() in _parameters(scope):
                return None
            if values := [v for part in syntax.named(scope) for v in _assigned(node.text(), part)]:
                return constant(values[0], depth + 1) if len(values) == 1 and values[0] else None
    return None


def is_local(name: str, function: SgNode) -> bool:
    """Returns whether a function has a parameter of this name, or assigns to it."""
    return name in _parameters(function) or bool(_assigned(name, syntax.field(function, "body")))


def _applied_to(target: SgNode, statement: SgNode) -> list[Operation]:
    """The operations of `target = target.f().g()` or of `target.f_()`, in the order in which they run."""
    wanted = syntax.spelling([target])
    assigns = (
        statement.kind() == "assignment" and syntax.spelling([syntax.field(statement, "left")]) == wanted
    )
    node = syntax.bare(statement.field("right") or statement) if assigns else statement
    steps: list[Operation] = []
    while (step := operation(node)) and step.carries and (assigns or step.in_place):
        steps.insert(0, step)
        node = syntax.bare(step.operand)
    return steps if syntax.spelling([node]) == wanted else []


def _definitions(use: SgNode) -> list[SgNode | None]:
    """What may have been assigned to a local when `use` reads it."""
    name = use.text()
    found: list[SgNode | None] = []
    for node in [use, *use.ancestors()]:
        parent = node.parent()
        if parent is None or node.kind() in _SCOPES:
            break
        if _rebinds(parent, name) and not syntax.is_field(use, "for_in_clause", "right"):
            break
        if parent.kind() in syntax.LOOPS and node.kind() == "block":
            found += _assigned(name, node)
        for earlier in node.prev_all() if parent.kind() in syntax.SUITES else ():
            values = _assigned(name, earlier)
            found += values
            if values and "block" not in (part.kind() for part in earlier.children()):
                return found
    return [*found, None]


def _bound_by(node: SgNode) -> list[str]:
    is_loop = node.kind() in ("for_statement", "for_in_clause")
    return [token.text() for token in syntax.tokens(syntax.field(node, "left"))] if is_loop else []


def _rebinds(node: SgNode, name: str) -> bool:
    """Whether the node is a loop or a comprehension whose variable this is."""
    is_comprehension = node.kind().endswith(("_comprehension", "generator_expression"))
    return any(name in _bound_by(part) for part in (node.children() if is_comprehension else [node]))


def _assigned(name: str, statement: SgNode) -> list[SgNode | None]:
    """The values that a statement, or those in it, can leave in a variable or a dotted attribute."""
    if name not in statement.text() or statement.kind() in ("decorated_definition", *syntax.DEFINITIONS):
        return []
    node = syntax.bare(statement)
    if node.kind() in ("assignment", "augmented_assignment"):
        left, right = syntax.field(node, "left"), node.field("right")
        if left.kind() in _TARGET_LISTS:
            targets = [target.text() for target in syntax.named(left)]
            return [_element(right, targets.index(name), len(targets))] if name in targets else []
        if left.text() == name and node.kind() == "assignment":
            return [right] if right else []
        return [None] if left.text() == name or left.text().startswith(f"{name}[") else []
    if (step := operation(node)) and step.in_place and step.operand.text() == name:
        return [node if step.carries else None]
    inner = [
        part
        for part in syntax.named(node)
        if part.kind().endswith(("block", "_clause")) or node.kind() == "block"
    ]
    return [None] * (name in _bound_by(node)) + [value for part in inner for value in _assigned(name, part)]


def _element(values: SgNode | None, index: int, count: int) -> SgNode | None:
    """One of `a, b = x, y`, or of `a, b = [t.float() for t in (x, y)]`."""
    values = syntax.bare(values) if values else None
    if values and values.kind() in ("list_comprehension", "generator_expression"):
        body, clause, *rest = syntax.named(values)
        while (step := operation(syntax.bare(body))) and step.carries:
            body = step.operand
        is_plain = not rest and body.text() == syntax.field(clause, "left").text()
        values = syntax.bare(syntax.field(clause, "right")) if is_plain else None
    elements = syntax.named(values) if values and values.kind() in _VALUE_LISTS else []
    return elements[index] if len(elements) == count else None


def _parameters(function: SgNode) -> list[str]:
    listed = function.field("parameters")
    return [next(syntax.tokens(parameter)).text() for parameter in syntax.named(listed)] if listed else []


def _distant_sources(node: SgNode, document: Document) -> Iterator[SgNode]:
    """Guesses across functions: a cached attribute, a helper's result, an argument, a closure's variable."""
    name = syntax.dotted(node)
    if node.kind() == "attribute" and name.startswith("self."):
        owner = syntax.enclosing(node, "class_definition")
        for assignment in owner.find_all(kind="assignment") if owner else ():
            yield from filter(None, _assigned(name, assignment))
    elif node.kind() == "call":
        called = syntax.dotted(syntax.field(node, "function")).removeprefix("self.")
        for function in _by_name(document, "function_definition", "name").get(called, ()):
            yield from (v for r in function.find_all(kind="return_statement") for v in syntax.named(r))
    elif node.kind() == "identifier" and (owner := syntax.enclosing(node, "function_definition")):
        if name in _parameters(owner):
            yield from _passed_as(name, owner, document)
        elif outer := syntax.enclosing(owner, "function_definition"):
            yield from filter(None, _assigned(name, syntax.field(outer, "body")))


def _passed_as(parameter: str, function: SgNode, document: Document) -> Iterator[SgNode]:
    name = syntax.field(function, "name").text()
    order = [other for other in _parameters(function) if other not in ("self", "cls")]
    for call in _by_name(document, "call", "function").get(name, ()):
        for position, given in enumerate(syntax.arguments(call)):
            if given.kind() != "keyword_argument":
                yield from [given] * (order[position : position + 1] == [parameter])
            elif syntax.field(given, "name").text() == parameter:
                yield syntax.field(given, "value")


# Searching the file afresh for each value took time in the square of its length.
@lru_cache(maxsize=8)
def _by_name(document: Document, kind: str, field: str) -> dict[str, list[SgNode]]:
    nodes: dict[str, list[SgNode]] = {}
    for node in document.nodes(kind):
        nodes.setdefault(syntax.dotted(syntax.field(node, field)).removeprefix("self."), []).append(node)
    return nodes
