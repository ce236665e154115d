"""`clamp`: bound a torch tensor, whatever guards it has already and however they are spelt."""

from collections.abc import Callable, Iterator, Sequence

from ast_grep_py import SgNode

from imagegate.config.overlay import Clamp, several
from imagegate.overlay.document import Document
from imagegate.overlay.edits.changes import EditSite, TextChange, TextRange, insertion, surrounding
from imagegate.overlay.python import dataflow, syntax
from imagegate.overlay.python.dataflow import Operation
from imagegate.overlay.python.patterns import Match, pattern

_SIDES = ("min", "max")
_ONE_SIDED = {"clamp_min": "min", "maximum": "min", "clamp_max": "max", "minimum": "max"}
_WIDE = ("torch.float32", "torch.float", "torch.float64", "torch.double")
_LONGEST_CHAIN = 100


def clamp_sites(edit: Clamp, document: Document) -> list[EditSite]:
    """Returns a site for each tensor that the edit matches, with the changes that its bounds still need."""
    values: dict[TextRange, SgNode] = {}
    for text in several(edit.clamp):
        for found in pattern(text).search(document, several(edit.inside)):
            value = syntax.with_parentheses(found.captures.get("VALUE", found.nodes)[0])
            may_be_tensor = value.kind() not in ("none", "integer", "float", "keyword_argument")
            if may_be_tensor and _fits(edit, found, document):
                values[syntax.span(value)] = value
    # In `x = f(); x = x.clamp(0, 1)`, the second statement is the first one's guard, and no site of its own.
    return [
        EditSite(span.start, tuple(_changes(edit, values[span])))
        for span in sorted(values)
        if not any(syntax.span(node) in values for node in _trail(values[span])[1:])
    ]


def _fits(edit: Clamp, found: Match, document: Document) -> bool:
    around = syntax.enclosing(found.nodes[0], *syntax.LOOPS, *syntax.DEFINITIONS)
    if edit.in_loop and not (around and around.kind() in syntax.LOOPS):
        return False
    return all(
        any(dataflow.comes_from(node, several(names), document) for node in found.captures[placeholder])
        for placeholder, names in edit.comes_from.items()
    )


def _changes(edit: Clamp, value: SgNode) -> Iterator[TextChange]:
    later = list(dataflow.onward(value))
    wanted = {
        side: bound
        for side, bound in (("min", edit.min), ("max", edit.max))
        if bound is not None and not _is_bounded(value, later, side, bound)
    }
    earlier = filter(None, (dataflow.operation(syntax.bare(node)) for node in _trail(value)))
    for step in [*earlier, *later]:
        if wanted and step.name in dataflow.CLAMPS:
            yield from _tightened(step, wanted)
    suffix = ".float()" if edit.float32 and not _always(value, _widens) else ""
    if wanted:
        suffix += f".clamp({', '.join(f'{side}={bound!r}' for side, bound in wanted.items())})"
    if suffix:
        is_loose = syntax.binding(value) < syntax.TIGHTEST
        yield surrounding(syntax.span(value), "(" * is_loose, ")" * is_loose + suffix)


def _is_bounded(value: SgNode, later: Sequence[Operation], side: str, bound: float) -> bool:
    def bounds(step: Operation) -> bool | None:
        given = _limits(step).get(side)
        limit = dataflow.constant(given) if given else None
        return True if limit is not None and (limit >= bound if side == "min" else limit <= bound) else None

    return any(map(bounds, later)) or _always(value, bounds)


def _widens(step: Operation) -> bool | None:
    if step.name not in dataflow.CASTS:
        return None
    given = [syntax.dotted(argument.field("value") or argument) for argument in step.arguments]
    return step.name in ("float", "double") or any(name in _WIDE for name in given)


def _always(value: SgNode, decides: Callable[[Operation], bool | None]) -> bool:
    """Whether, on every way back from the value, the first operation with a say says yes."""
    pending: list[SgNode | None] = [value]
    seen: set[TextRange] = set()
    while pending:
        node = pending.pop()
        if node is None or len(seen) > _LONGEST_CHAIN:
            return False
        if (span := syntax.span(node)) in seen:
            continue
        seen.add(span)
        step = dataflow.operation(syntax.bare(node))
        verdict = decides(step) if step else None
        if verdict is None:
            pending += dataflow.sources(node)
        elif not verdict:
            return False
    return True


def _trail(value: SgNode) -> list[SgNode]:
    """The value, and each expression that it has surely passed through, going back."""
    trail = [value]
    while len(trail) < _LONGEST_CHAIN:
        first, *others = dataflow.sources(trail[-1])
        if first is None or others:
            break
        trail.append(first)
    return trail


def _limits(step: Operation) -> dict[str, SgNode]:
    if step.name not in dataflow.CLAMPS:
        return {}
    order = [_ONE_SIDED[step.name]] if step.name in _ONE_SIDED else _SIDES
    positional = [node for node in step.arguments if node.kind() != "keyword_argument"]
    keywords = [node for node in step.arguments if node.kind() == "keyword_argument"]
    named = {syntax.field(node, "name").text(): syntax.field(node, "value") for node in keywords}
    return {**dict(zip(order, positional, strict=False)), **named}


def _tightened(step: Operation, wanted: dict[str, float]) -> Iterator[TextChange]:
    """Move into this clamp the bounds that it can take, and out of `wanted`."""
    limits = _limits(step)
    # A limit that is not a known number may be tighter than ours. `maximum` and `minimum` take no number.
    known = all(node.kind() == "none" or dataflow.constant(node) is not None for node in limits.values())
    if not known or not limits or step.name in ("maximum", "minimum"):
        return
    added = ""
    for side in list(wanted):
        if side in limits:
            yield TextChange(syntax.span(limits[side]), (repr(wanted.pop(side)),))
        elif step.name not in _ONE_SIDED:
            added += f", {side}={wanted.pop(side)!r}"
    if added:
        yield insertion(syntax.span(step.arguments[-1]).end, added)
