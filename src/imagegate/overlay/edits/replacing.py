"""`find` and `replace`."""

import re
from functools import lru_cache

from imagegate.config.overlay import Replace, several
from imagegate.overlay.document import Document
from imagegate.overlay.edits.changes import EditSite, TextChange, TextRange
from imagegate.overlay.python import syntax
from imagegate.overlay.python.scopes import Scope


def replace_sites(edit: Replace, document: Document) -> list[EditSite]:
    """Returns a site for each occurrence of the text, and for each of its replacement."""
    anchors = _occurrences(edit.find, edit, document)
    results = _occurrences(edit.replace, edit, document) if edit.replace.strip() else []
    # A replacement may hold the text that it replaces, and the other way round.
    pending = [anchor for anchor in anchors if not any(result.holds(anchor) for result in results)]
    sites = []
    for anchor in pending:
        text = edit.replace.replace("\n", document.newline(anchor.start))
        sites.append(EditSite(anchor.start, (TextChange(anchor, (text,)),)))
    for result in results:
        if not any(anchor.holds(result) for anchor in pending):
            sites.append(EditSite(result.start, (), any(map(result.holds, anchors))))
    return sites


def _occurrences(text: str, edit: Replace, document: Document) -> list[TextRange]:
    expression = r"(?:\r\n|\r|\n)".join(map(re.escape, text.split("\n")))
    as_code = document.is_python and not edit.plain
    if as_code:
        # `LIMIT = 1` is not in `MAX_LIMIT = 1`, `LIMIT = 10` or `LIMIT = 1.5`.
        before = r"(?<![\w.])" if text[0].isdigit() else r"(?<!\w)" if re.match(r"\w", text) else ""
        after = r"(?![\w.])" if re.search(r"\b\d+\Z", text) else r"(?!\w)" if re.search(r"\w\Z", text) else ""
        expression = before + expression + after
    spans = [TextRange(*found.span()) for found in re.finditer(expression, document.text)]
    if as_code:
        spans = [span for span in spans if not _starts_in_prose(span, document)]
    if spans and edit.inside:
        scope = Scope(document, several(edit.inside))
        spans = [span for span in spans if scope.holds(_trimmed(span, document))]
    return spans


def _starts_in_prose(span: TextRange, document: Document) -> bool:
    """Text that takes in a comment's `#`, or one of a string's quotes, means that comment or string."""
    start, end = _trimmed(span, document)
    return any(
        where.start < start < where.end and (kind == "comment" or end < where.end)
        for kind, where in _prose(document)
    )


@lru_cache(maxsize=8)
def _prose(document: Document) -> list[tuple[str, TextRange]]:
    return [(node.kind(), syntax.span(node)) for node in document.nodes("comment", "string")]


def _trimmed(span: TextRange, document: Document) -> TextRange:
    text = document.text[slice(*span)]
    return TextRange(span.end - len(text.lstrip()), span.start + len(text.rstrip())) if text.strip() else span
