"""A file's bytes as text and as a syntax tree, and the way back to the same bytes."""

import codecs
import re
import tokenize
from collections.abc import Collection
from functools import cached_property, lru_cache

from ast_grep_py import SgNode, SgRoot

from imagegate.host.blobs import Data, read_all

LARGEST_EDITED_FILE = 16 << 20

_LINE_END = re.compile(r"\r\n|\r|\n")


class Unfit(Exception):
    """The edit cannot be made in this file. The text says why."""


class Document:
    """A file's text and syntax tree.

    Offsets count characters of `text`, in which line ends are as the file has them.
    """

    def __init__(self, text: str, *, is_python: bool = True, encoding: str = "utf-8", mark: bytes = b""):
        self.text = text
        self.is_python = is_python
        self._encoding = encoding
        self._mark = mark
        self._nodes: dict[tuple[str, ...], list[SgNode]] = {}
        self._texts: dict[str, list[tuple[str, SgNode]]] = {}

    def encode(self, text: str) -> bytes:
        """Returns `text` in this file's encoding, behind its byte-order mark. Raises Unfit if it cannot be encoded."""
        try:
            return self._mark + text.encode(self._encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise Unfit(f"the file's encoding, {self._encoding}, has no {character!r}") from error

    @property
    def has_mark(self) -> bool:
        """Returns whether the file opens with a byte-order mark."""
        return bool(self._mark)

    def decoded(self, line: str) -> str:
        """Returns a line of a diff as this file's text has it, if its bytes were not UTF-8."""
        if line.isascii() or self.has_mark or not re.search("[\udc80-\udcff]", line):
            return line
        return line.encode(errors="surrogateescape").decode(self._encoding, "surrogateescape")

    def with_text(self, text: str) -> "Document":
        """Returns the same file with another text."""
        return Document(text, is_python=self.is_python, encoding=self._encoding, mark=self._mark)

    @cached_property
    def code(self) -> str:
        """Returns the text as parsers take it, at the same offsets."""
        # Python ends a line at a lone CR, and tree-sitter does not. Undecodable bytes are lone surrogates.
        text = re.sub(r"\r(?!\n)", "\n", self.text) if "\r" in self.text else self.text
        return text if text.isascii() else re.sub("[\ud800-\udfff]", "?", text)

    @cached_property
    def root(self) -> SgNode:
        """Returns the root of the syntax tree."""
        return SgRoot(self.code, "python").root()

    def nodes(self, *kinds: str) -> list[SgNode]:
        """Returns every node of these kinds, in the order of the file."""
        if kinds not in self._nodes:
            self._nodes[kinds] = self.root.find_all(any=[{"kind": kind} for kind in kinds])
        return self._nodes[kinds]

    def nodes_with(self, kind: str, words: Collection[str]) -> list[SgNode]:
        """Returns the nodes of a kind whose text holds all the words, which is far quicker than matching each."""
        if not all(word in self.text for word in words):
            return []
        if kind not in self._texts:
            self._texts[kind] = [(node.text(), node) for node in self.nodes(kind)]
        found = self._texts[kind]
        for word in words:
            found = [pair for pair in found if word in pair[0]]
        return [node for _, node in found]

    def line_number(self, offset: int) -> int:
        """Returns the number of the line that holds `offset`, counted from 1."""
        return len(_LINE_END.findall(self.text, 0, offset)) + 1

    def line_start(self, offset: int) -> int:
        """Returns where the line that holds `offset` starts."""
        start = self.text.rfind("\n", 0, offset) + 1
        return max(start, self.text.rfind("\r", start, offset) + 1)

    def line_end(self, offset: int) -> int:
        """Returns where the line that holds `offset` ends, before its line break."""
        found = _LINE_END.search(self.text, offset)
        return found.start() if found else len(self.text)

    def newline(self, offset: int) -> str:
        """Returns the line end in use at `offset`. A file that passed through several editors has more than one."""
        found = _LINE_END.search(self.text, offset) or _LINE_END.search(self.text)
        return found[0] if found else "\n"

    def indent(self, offset: int) -> str:
        """Returns the indentation of the line that holds `offset`."""
        line = self.text[self.line_start(offset) : offset]
        # A form feed sets the column back to zero.
        return line[: len(line) - len(line.lstrip(" \t\f"))].rpartition("\f")[2]

    def opens_line(self, offset: int) -> bool:
        """Returns whether only white space stands before `offset` on its line."""
        return not self.text[self.line_start(offset) : offset].strip()

    def closes_line(self, offset: int) -> bool:
        """Returns whether only white space or a comment follows `offset` on its line."""
        return self.text[offset : self.line_end(offset)].strip()[:1] in ("", "#")


def is_python(path: str, data: bytes) -> bool:
    """Returns whether a file is Python, by its suffix or its `#!` line."""
    return path.endswith((".py", ".pyi")) or bool(re.match(rb"#![^\n]*python", data))


def editable(data: Data) -> bytes:
    """Returns the bytes of a file that is small enough to be edited. Raises Unfit for any other."""
    if len(data) > LARGEST_EDITED_FILE:
        raise Unfit(f"the file is larger than the limit of {LARGEST_EDITED_FILE >> 20} MiB")
    return read_all(data)


# An overlay's result is parsed to check it, and the next overlay of the stack starts from that tree.
@lru_cache(maxsize=16)
def read(data: bytes, python: bool) -> Document:
    """Returns the document of a file. Raises Unfit unless its text can be written back as the same bytes."""
    data = editable(data)
    # The mark and the byte order are kept apart from the text, since the same bytes must be written back.
    marks = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    mark = next((mark for mark in marks if data.startswith(mark)), b"")
    encoding = marks[mark] if mark else _declared_encoding(data) if python else "utf-8"
    try:
        text = data[len(mark) :].decode(encoding, "surrogateescape")
    except (UnicodeError, LookupError) as error:
        raise Unfit(f"the file is not {encoding} text") from error
    document = Document(text, is_python=python, encoding=encoding, mark=mark)
    if document.encode(text) != data:
        raise Unfit(f"the file's bytes do not survive being read as {encoding} and written again")
    return document


def _declared_encoding(data: bytes) -> str:
    try:
        return tokenize.detect_encoding(iter(data.splitlines(keepends=True)).__next__)[0]
    except SyntaxError:
        return "utf-8"
