"""Imports that a file makes only when others have failed: `try: import a` / `except ImportError: import b`."""

import ast
import warnings
from collections.abc import Iterator

from imagegate.image.inspect.probes import locate

# The needs, as `module:name`, of the imports in the body of one `try`.
Attempt = list[str]


def parsed(path: str) -> ast.Module:
    """Returns the file's syntax tree, or an empty one if the file cannot be read as Python."""
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(file.read())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def preferred_to(path: str, need: str) -> list[list[Attempt]]:
    """Returns, for each import in the file that gives `need`, the attempts that must all fail before it runs."""
    tree = parsed(locate.locate(path))
    wanted = need.replace(":", ".") + "."
    dotted = [(own.replace(":", ".") + ".", attempts) for own, attempts in _imports(tree, path, [])]
    giving = [(name, attempts) for name, attempts in dotted if wanted.startswith(name)]
    # `import a.b` also gives `a.c`.
    giving = giving or [(n, attempts) for n, attempts in dotted if n.split(".")[0] == wanted.split(".")[0]]
    closest = max((len(name) for name, _ in giving), default=0)
    return [attempts for name, attempts in giving if len(name) == closest]


def _imports(node: ast.AST, path: str, failed: list[Attempt]) -> Iterator[tuple[str, list[Attempt]]]:
    yield from ((need, failed) for need in _needs(node, path))
    for child in ast.iter_child_nodes(node):
        attempt = []
        if isinstance(node, ast.Try) and isinstance(child, ast.ExceptHandler):
            attempt = [need for statement in node.body for need in _needs(statement, path)]
        if not isinstance(child, ast.expr):
            yield from _imports(child, path, [*failed, attempt] if attempt else failed)


def _needs(node: ast.AST, path: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    package = path.split("/")[: -node.level] if node.level else []
    module = ".".join(filter(None, [*package, node.module]))
    return [module if alias.name == "*" else f"{module}:{alias.name}" for alias in node.names]
