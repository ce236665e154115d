"""For each kind of in-place edit: what makes it valid, where its sites are, and what came nearest."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from imagegate.config import overlay as schema
from imagegate.config.overlay import several
from imagegate.overlay.document import Document, Unfit
from imagegate.overlay.edits import clamping, inserting, replacing, rewriting, wrapping
from imagegate.overlay.edits.changes import EditSite
from imagegate.overlay.python import syntax
from imagegate.overlay.python.names import IMPORTS
from imagegate.overlay.python.patterns import PLACEHOLDER, Pattern, pattern
from imagegate.overlay.python.scopes import Scope, qualified_name


def sites(edit: schema.InPlaceEdit, document: Document) -> list[EditSite]:
    """Returns the places in the file where the edit has work to do, or where its result is already."""
    if isinstance(edit, schema.Replace):
        return replacing.replace_sites(edit, document)
    if isinstance(edit, schema.Rewrite):
        return rewriting.rewrite_sites(edit, document)
    if isinstance(edit, schema.AddImport):
        return inserting.import_sites(edit, document)
    if isinstance(edit, schema.WrapCalls):
        return wrapping.call_sites(edit, document)
    if isinstance(edit, schema.WrapReturns):
        return wrapping.return_sites(edit, document)
    if isinstance(edit, schema.Decorate):
        return wrapping.decorator_sites(edit, document)
    if isinstance(edit, schema.Clamp):
        return clamping.clamp_sites(edit, document)
    return inserting.statement_sites(edit, document)


def check_code(edit: schema.InPlaceEdit | schema.Alternatives) -> None:
    """Raises Unfit for code in the edit that could not work in any file."""
    anchors = [] if isinstance(edit, schema.Alternatives) else _anchors(edit)
    for anchor in anchors:
        if anchor.kind is None:
            raise Unfit(f"the pattern {anchor.text!r} must start with code, not with a placeholder alone")
    if isinstance(edit, schema.Alternatives):
        for alternative in edit.alternatives:
            check_code(alternative)
    elif isinstance(edit, schema.Rewrite):
        _check_template(edit.rewrite, anchors[0])
        if syntax.spelling(pattern(edit.rewrite).statements) == syntax.spelling(anchors[0].statements):
            raise Unfit("`match` and `rewrite` are the same code")
    elif isinstance(edit, schema.InsertBefore | schema.InsertAfter):
        if not _check_template(edit.code, anchors[0]).statements:
            raise Unfit("`code` holds no statement")
    elif isinstance(edit, schema.Clamp):
        for anchor in anchors:
            if unknown := sorted(edit.comes_from.keys() - anchor.names):
                raise Unfit(f"`comes_from` names ${unknown[0]}, which {anchor.text!r} does not have")
    elif isinstance(edit, schema.AddImport):
        if [node.kind() in IMPORTS for node in pattern(edit.add_import).statements] != [True]:
            raise Unfit(f"{edit.add_import!r} is not one import statement")
    elif not isinstance(edit, schema.Replace):
        _check_wrapper(edit.wrapper)


def sought(edit: schema.InPlaceEdit) -> str:
    """Returns what the edit looks for, in words that complete "expected 1 ..."."""
    if isinstance(edit, schema.WrapCalls):
        what = f"call of {edit.wrap_calls}"
    elif isinstance(edit, schema.WrapReturns):
        what = f"returned value in {edit.wrap_returns}"
    elif isinstance(edit, schema.Decorate):
        what = f"definition of {edit.decorate}"
    elif isinstance(edit, schema.AddImport):
        return f"place for `{edit.add_import}`"
    else:
        texts = [edit.find] if isinstance(edit, schema.Replace) else [a.text for a in _anchors(edit)]
        what = "match of " + " or ".join(f"`{_one_line(text)}`" for text in texts)
    return f"{what} inside {' or '.join(several(edit.inside))}" if edit.inside else what


def nearest(edit: schema.InPlaceEdit, document: Document) -> str | None:
    """Returns the quoted line that is most like what the edit looks for, or None."""
    if isinstance(edit, schema.AddImport):
        return None
    scopes = several(edit.inside)
    scope = Scope(document, scopes)
    if not scope.spans:
        found = _nearest_definition(scopes[0], document)
        return f"{found} (nothing here is named {' or '.join(scopes)})" if found else None
    if isinstance(edit, schema.Replace):
        return nearest_line(edit.find, document)
    if isinstance(edit, schema.Decorate | schema.WrapReturns):
        return _nearest_definition(
            edit.decorate if isinstance(edit, schema.Decorate) else edit.wrap_returns, document
        )
    if isinstance(edit, schema.WrapCalls):
        parts = edit.wrap_calls.count(".") + 1
        calls = [(syntax.dotted(syntax.field(call, "function")), call) for call in document.nodes("call")]
        names = ((".".join(name.split(".")[-parts:]), syntax.span(call).start) for name, call in calls)
        return _most_alike(edit.wrap_calls, names, document)
    anchor = _anchors(edit)[0]
    wanted = PLACEHOLDER.sub("", anchor.source(anchor.statements[0]))
    alike = [node for node in document.nodes(str(anchor.kind)) if node in scope]
    nodes = ((node.text()[:200], syntax.span(node).start) for node in alike)
    return _most_alike(wanted, nodes, document) or nearest_line(wanted, document)


def nearest_line(text: str, document: Document) -> str | None:
    """Returns the quoted line that is most like the first line of `text` that the file lacks, or None."""
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [text]
    wanted = next((line for line in lines if line not in document.text), lines[0])
    candidates = (
        (found[0].strip()[:200], found.start()) for found in re.finditer(r"[^\r\n]+", document.text)
    )
    return _most_alike(wanted, candidates, document)


def quote_line(document: Document, offset: int) -> str:
    """Returns the number and text of the line at `offset`, for a message."""
    line = document.text[document.line_start(offset) : document.line_end(offset)].strip()
    return f"line {document.line_number(offset)}, {line.encode(errors='replace').decode()[:160]}"


def _anchors(edit: schema.InPlaceEdit) -> list[Pattern]:
    keys = ("match", "insert_before", "insert_after", "clamp")
    return [pattern(text) for key in keys for text in several(getattr(edit, key, None))]


def _check_template(text: str, anchor: Pattern) -> Pattern:
    template = pattern(text, anchor.names)
    for token in template.tokens:
        if (name := template.placeholder(token)) and name not in anchor.names:
            raise Unfit(f"{template.source(token)} is not a named placeholder of {anchor.text!r}")
    return template


def _check_wrapper(text: str) -> None:
    wrapper = pattern(text)
    try:
        compile(wrapper.text, "<with>", "eval")
    except (SyntaxError, ValueError):
        raise Unfit(f"`with` must be one expression, and {text!r} is not") from None
    if wrapper.document.nodes("comment"):
        raise Unfit("`with` must hold no comment")


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 80 else f"{line[:77]}..."


def _nearest_definition(name: str, document: Document) -> str | None:
    parts = name.count(".") + 1
    candidates = (
        (".".join(qualified_name(node).split(".")[-parts:]), syntax.span(node).start)
        for node in document.nodes(*syntax.DEFINITIONS)
    )
    return _most_alike(name, candidates, document)


def _most_alike(wanted: str, candidates: Iterable[tuple[str, int]], document: Document) -> str | None:
    matcher = SequenceMatcher(None, b=wanted[:200], autojunk=False)
    best, best_offset = 0.0, None
    for text, offset in candidates:
        matcher.set_seq1(text)
        # A candidate that holds all of it is nearer than a short one that is partly alike.
        bonus = 1.0 if wanted in text else 0.0
        if matcher.quick_ratio() + bonus > best and (score := matcher.ratio() + bonus) > best:
            best, best_offset = score, offset
    return None if best_offset is None else quote_line(document, best_offset)
