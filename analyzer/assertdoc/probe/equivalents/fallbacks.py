"""Reads the code that uses a package: whether it can do without it, and what it expects of it. No torch here."""

from __future__ import annotations

import ast
import dis
import sys
from collections.abc import Iterator
from types import FrameType

from ..frames import is_probe_file, syntax_tree
from ..statements import statements_around

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "PackageNotFoundError"}
_ALL_ERRORS = {"Exception", "BaseException"}
_IMPORTS = (ast.Import, ast.ImportFrom)
_EXITS = {"exit", "quit", "_exit"}


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """Innermost first, without the import system and the probe."""
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        if not (name.startswith(("importlib", "_frozen_importlib")) or is_probe_file(frame.f_code.co_filename)):
            yield frame
        frame = frame.f_back


def fallback_of(frame: FrameType) -> tuple[str, ...] | None:
    """None if an ImportError here would end the job. Otherwise, the names that the optional code would have set."""
    for depth, caller in enumerate(callers(frame)):
        tree = syntax_tree(caller.f_code.co_filename)
        for block in _blocks_around(caller.f_code.co_filename, caller.f_lineno):
            # A catch-all around a call guards the job as a whole, and says nothing about this import.
            is_direct = depth == 0 or any(isinstance(node, _IMPORTS) for node in _at(block.body, caller.f_lineno))
            if _carries_on(block, tree, _IMPORT_ERRORS | _ALL_ERRORS if is_direct else _IMPORT_ERRORS):
                return tuple(_names_set(block.body))
    return None


def _at(statements: list[ast.stmt], line: int) -> list[ast.stmt]:
    return [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]


def _blocks_around(file: str, line: int) -> list[ast.Try | ast.With]:
    """Those in the same function as the line."""
    blocks = (node for node in statements_around(file, line) if isinstance(node, (ast.Try, ast.With)))
    return [block for block in blocks if _at(block.body, line)]


def _carries_on(block: ast.Try | ast.With, tree: ast.AST, errors: set[str]) -> bool:
    if isinstance(block, ast.With):
        return any("suppress" in (words := _words(item)) and words & errors for item in block.items)
    for handler in block.handlers:
        if (_words(handler.type) if handler.type else _ALL_ERRORS) & errors:
            return not _stops(handler.body[-1]) and not _only_complains(block, handler, tree)
    return False


def _stops(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return bool(_words(statement.value.func) & _EXITS)
    return isinstance(statement, (ast.Raise, ast.Assert))


def _only_complains(block: ast.Try, handler: ast.ExceptHandler, tree: ast.AST) -> bool:
    """The imported names stay undefined, and nothing records that, so any use of them would fail."""
    if block.orelse or not all(isinstance(node, _IMPORTS) for node in block.body):
        return False
    if not all(isinstance(node, (ast.Expr, ast.Pass)) for node in handler.body):
        return False
    others = [node for node in ast.walk(tree) if isinstance(node, ast.stmt) and node not in block.body]
    return set(_names_set(block.body)).isdisjoint(_names_set(others))


def _names_set(statements: list[ast.stmt]) -> Iterator[str]:
    for node in statements:
        if isinstance(node, _IMPORTS):
            yield from ((alias.asname or alias.name).partition(".")[0] for alias in node.names)
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from (word for target in targets for word in _words(target))


def _words(node: ast.AST) -> set[str]:
    return {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)} - {""}


def unpacked_count() -> int | None:
    """Into how many names the job's code is about to unpack the result of the running call."""
    caller = next(callers(sys._getframe()))
    following = next((each for each in dis.get_instructions(caller.f_code) if each.offset > caller.f_lasti), None)
    return following.argval if following and following.opname == "UNPACK_SEQUENCE" else None
