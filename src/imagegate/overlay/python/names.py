"""The names that a Python file takes from other modules."""

import ast
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from ast_grep_py import SgNode

from imagegate.overlay.document import Document
from imagegate.overlay.python import dataflow, syntax

IMPORTS = ("import_statement", "import_from_statement", "future_import_statement")
_DOTTED = re.compile(r"(?<![\w.])\w+(?:\.\w+)+")
_ASKED_FOR = re.compile(r"""attr\([\w.]+,\s*['"](\w+)['"]""")
# The colon is that of a bare `except:`.
_CATCHES_ABSENCE = re.compile(
    r"^:$|\b(?:ImportError|ModuleNotFoundError|AttributeError|(?:Base)?Exception)\b"
)


@dataclass(frozen=True, order=True)
class Import:
    """Something that edited code needs and that only the image can show to exist.

    Import `module`, then follow the dotted `name` from it: each part is an attribute or a submodule.
    """

    file: str
    module: str
    name: str = ""

    def __str__(self) -> str:
        return ".".join(filter(None, [self.module, self.name]))

    @property
    def pinned(self) -> str:
        """Returns it as pins write it: `module:dotted.name`."""
        return ":".join(filter(None, [self.module, self.name]))


@dataclass(frozen=True)
class Binding:
    """One name of an import statement."""

    name: str
    # What the name then means: `a` after `import a.b`, and `a.b` after `from a import b`.
    target: str
    module: str
    attribute: str = ""


@lru_cache(maxsize=1024)
def bindings(statement: str) -> tuple[Binding, ...]:
    """Returns the names that an import statement binds. Any other statement binds none."""
    return tuple(_bindings(statement))


def _bindings(statement: str) -> Iterator[Binding]:
    try:
        node = ast.parse(statement).body[0]
    except (SyntaxError, ValueError):
        return
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield Binding(alias.asname or top, alias.name if alias.asname else top, alias.name)
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            yield Binding(alias.asname or alias.name, f"{module}.{alias.name}", module, alias.name)


def new_statements(path: str, before: Document, after: Document) -> set[Import]:
    """Returns what the import statements of `after` ask for, and those of `before` do not."""
    added = set(_required(after)) - set(_required(before))
    return _imports(path, ((binding.module, binding.attribute.strip("*")) for binding in added))


def new_attributes(path: str, before: Document, after: Document) -> set[Import]:
    """Returns the attributes of imported names that `after` reads, and `before` does not."""
    new_lines = "\n".join(set(after.text.splitlines()) - set(before.text.splitlines()))
    # The text is a quick first look. The tree then tells code from comments and strings.
    uses = {use for use in _DOTTED.findall(new_lines) if not _is_in(use, before.text)}
    imported = {binding.name: binding for binding in _required(after)} if uses else {}
    found = []
    for use in uses:
        first, _, rest = use.partition(".")
        binding = imported.get(first)
        nodes = after.nodes_with("attribute", [use]) if binding else ()
        if binding and any(syntax.dotted(node) == use and _must_exist(node, after) for node in nodes):
            module = binding.module if binding.attribute else binding.target
            found.append((module, f"{binding.attribute}.{rest}".lstrip(".")))
    return _imports(path, found)


@lru_cache(maxsize=8)
def _required(document: Document) -> list[Binding]:
    """Imports under `if`, and those whose failure is caught, are left out: they may be absent."""
    return [
        binding
        for node in document.nodes(*IMPORTS)
        if not syntax.enclosing(node, "if_statement") and not _may_fail(node)
        for binding in bindings(node.text())
    ]


def _may_fail(node: SgNode) -> bool:
    """Whether the node stands where an absent module or attribute is caught."""
    for inner, outer in pairwise([node, *node.ancestors()]):
        if outer.kind() == "try_statement" and syntax.is_field(inner, "try_statement", "body"):
            clauses = [part for part in outer.children() if part.kind() == "except_clause"]
            caught = [syntax.children(clause)[1].text() for clause in clauses]
        elif outer.kind() == "with_statement":
            caught = [part.text() for part in outer.children() if part.kind() == "with_clause"]
            caught = [text for text in caught if "suppress(" in text]
        else:
            continue
        if any(map(_CATCHES_ABSENCE.search, caught)):
            return True
    return False


def _must_exist(attribute: SgNode, document: Document) -> bool:
    """False where the code sets the attribute, asks whether it is there, or means a local of that name."""
    if syntax.is_field(attribute, "assignment", "left") or _may_fail(attribute):
        return False
    imported, *parts = syntax.dotted(attribute).split(".")
    if set(parts) & set(_ASKED_FOR.findall(document.text)):
        return False
    functions = syntax.all_enclosing(attribute, "function_definition", "lambda")
    return not any(dataflow.is_local(imported, function) for function in functions)


def _is_in(use: str, text: str) -> bool:
    return use in text and bool(re.search(rf"(?<![\w.]){re.escape(use)}(?!\w)", text))


def _imports(path: str, found: Iterable[tuple[str, str]]) -> set[Import]:
    absolute = ((_absolute(path, module), name) for module, name in found if module != "__future__")
    return {Import(path, module, name) for module, name in absolute if module}


def _absolute(path: str, module: str) -> str | None:
    """None for a relative import in a file whose package is unknown."""
    level = len(module) - len(module.lstrip("."))
    if not level:
        return module
    package = posixpath.dirname(path).split("/")
    if not package[0] or level > len(package):
        return None
    return ".".join(filter(None, [*package[: len(package) - level + 1], module[level:]]))
