"""The statements around a line of the job's code, or of a library's. No torch here."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .frames import syntax_tree

LOOPS = (ast.While, ast.For)


def statements_around(file: str, line: int) -> list[ast.stmt]:
    """Outermost first, from the `def` of the line's own function. Of `if x: y` on one line, only the `if`."""
    path = list(_around(syntax_tree(file), line))
    functions = [depth for depth, node in enumerate(path) if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))]
    return path[max(functions, default=0) :]


def _around(node: ast.AST, line: int) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            if child.lineno <= line <= (child.end_lineno or 0):
                yield child
                if child.lineno < line:
                    yield from _around(child, line)
                return
        elif not isinstance(child, ast.expr):  # A handler or a case.
            yield from _around(child, line)
