"""What a skim learns from the form of the code around a read. None of it depends on what anything is called."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from ..statements import LOOPS, statements_around

_EXITS = (ast.Break, ast.Return, ast.Raise)


class Surroundings(NamedTuple):
    quiet_answer: bool | None = None  # What keeps an `assert`, or an `if` that only raises, from raising.
    raises: str = ""  # The class that it would raise.
    catches: frozenset[str] = frozenset()  # The classes that the handlers around the line ask for.
    in_loop: bool = False
    open_loop: int | None = None  # The line of the innermost loop that no counter is sure to end.
    is_innermost: bool = False  # No other loop lies between that one and the line.
    may_end: range = range(0)  # The lines of the loop that this line's test can end.


def surroundings(frame: FrameType) -> Surroundings:
    return _surroundings(frame.f_code.co_filename, frame.f_lineno or 0)


@functools.lru_cache(maxsize=4096)
def _surroundings(file: str, line: int) -> Surroundings:
    path = statements_around(file, line)
    loops = [statement for statement in path if isinstance(statement, LOOPS)]
    open_loop = next((loop for loop in reversed(loops) if _is_open(loop)), None)
    return Surroundings(
        _quiet_answer(path[-1]) if path else None,
        _raised(path[-1]) if path else "",
        frozenset(_caught(path)),
        bool(loops),
        open_loop.lineno if open_loop else None,
        open_loop is not None and open_loop is loops[-1],
        range(loops[-1].lineno, (loops[-1].end_lineno or 0) + 1) if loops and _is_an_exit(path[-1]) else range(0),
    )


def _is_an_exit(statement: ast.stmt) -> bool:
    leaves = isinstance(statement, ast.If) and isinstance(statement.body[-1], (ast.Break, ast.Return))
    return leaves or isinstance(statement, ast.While)


def _raised(statement: ast.stmt) -> str:
    last = statement.body[-1] if isinstance(statement, ast.If) else None
    if not isinstance(last, ast.Raise) or last.exc is None:
        return AssertionError.__name__
    return _class_name(last.exc.func if isinstance(last.exc, ast.Call) else last.exc)


def _caught(path: list[ast.stmt]) -> Iterator[str]:
    for outer, inner in zip(path, path[1:]):
        for handler in outer.handlers if isinstance(outer, ast.Try) and inner in outer.body else ():
            kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
            yield from (_class_name(kind) for kind in kinds if kind is not None)


def _class_name(expression: ast.expr) -> str:
    return ast.unparse(expression).rpartition(".")[2]


def _quiet_answer(statement: ast.stmt) -> bool | None:
    if isinstance(statement, ast.Assert):
        answers = set(_answers(statement.test, True))
    elif isinstance(statement, ast.If) and not statement.orelse and isinstance(statement.body[-1], ast.Raise):
        answers = set(_answers(statement.test, False))
    else:
        return None
    return answers.pop() if len(answers) == 1 else None


def _answers(test: ast.expr, wanted: bool) -> Iterator[bool]:
    """What each call or comparison in a test must give, for the whole to be `wanted`."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _answers(test.operand, not wanted)
    elif isinstance(test, ast.BoolOp):
        computed = [value for value in test.values if not isinstance(value, (ast.Name, ast.Attribute))]
        for value in computed or test.values:
            yield from _answers(value, wanted)
    else:
        yield wanted


def _is_open(loop: ast.While | ast.For) -> bool:
    """A `for` with a way out may run over an endless generator, unless it runs over a range."""
    if isinstance(loop, ast.For):
        over_a_range = isinstance(loop.iter, ast.Call) and ast.unparse(loop.iter.func) == "range"
        if over_a_range or not any(isinstance(node, (ast.Break, ast.Return)) for node in ast.walk(loop)):
            return False
    every_turn = list(_unconditional(loop))
    counters = {ast.unparse(statement.target) for statement in every_turn if isinstance(statement, ast.AugAssign)}
    counters -= {ast.unparse(name) for node in ast.walk(loop) if isinstance(node, ast.Assign) for name in node.targets}
    if isinstance(loop, ast.For):
        counters.update(node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name))
    elif _counts(loop.test, counters, ast.And):
        return False
    exits = [node.test for node in every_turn if isinstance(node, ast.If) and isinstance(node.body[-1], _EXITS)]
    return not any(_counts(test, counters, ast.Or) for test in exits)


def _unconditional(block: ast.While | ast.For | ast.With | ast.Try) -> Iterator[ast.stmt]:
    for statement in block.body:
        yield statement
        if isinstance(statement, (ast.For, ast.With, ast.Try)):
            yield from _unconditional(statement)


def _counts(test: ast.expr, counters: set[str], one_is_enough: type[ast.boolop]) -> bool:
    if isinstance(test, ast.BoolOp):
        parts = [_counts(value, counters, one_is_enough) for value in test.values]
        return any(parts) if isinstance(test.op, one_is_enough) else all(parts)
    return isinstance(test, ast.Compare) and any(
        ast.unparse(side) in counters for side in (test.left, *test.comparators)
    )
