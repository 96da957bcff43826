"""Tells from the form of a training loop whether it may change its number of batches to a step, as in a warm-up.

A sift cannot watch that happen, because the loop's counters miss the skipped batches.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable

from ..statements import LOOPS, statements_around

_ORDERS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def may_change(file: str, line: int, has_an_odd_end: bool) -> bool:
    """For a line that led to an optimiser's step.

    `has_an_odd_end` if an epoch has ended within a step, which `i + 1 == len(loader)` would finish early.
    """
    path = statements_around(file, line)
    loops = [statement for statement in path if isinstance(statement, LOOPS)]
    return bool(path) and _Conditions((loops or path)[0], line, has_an_odd_end).are_uneven()


class _Conditions:
    """Those under which the loop, or a function that it calls, gets to a line."""

    def __init__(self, scope: ast.stmt, line: int, has_an_odd_end: bool) -> None:
        self._statements = sorted((n for n in ast.walk(scope) if isinstance(n, ast.stmt)), key=lambda n: n.lineno)
        self._gates = [node for node in self._statements if isinstance(node, ast.If) and _leads_to(node, line)]
        self._has_an_odd_end = has_an_odd_end
        self._restarted = _stored(node for gate in self._gates for node in gate.body if isinstance(node, ast.Assign))
        self._changing = _counters(scope)
        self._uneven: set[str] = set()  # Those that change otherwise than a counter does.

    def are_uneven(self) -> bool:
        for node in self._statements:
            if isinstance(node, ast.If) and node not in self._gates and _names(node.test) & self._changing:
                self._uneven |= _stored([node])
            elif isinstance(node, ast.Assign) and _names(node.value) & (self._changing | _stored(node.targets)):
                self._changing |= _stored(node.targets)
                if self._is_uneven(node.value):
                    self._uneven |= _stored(node.targets)
            self._changing |= self._uneven
        return any(self._is_uneven(gate.test) for gate in self._gates)

    def _is_uneven(self, value: ast.expr) -> bool:
        bent = [*filter(self._bends, ast.walk(value)), *_periods(value)]
        return bool(_names(value) & self._uneven) or any(_names(node) & self._changing for node in bent)

    def _bends(self, node: ast.AST) -> bool:
        """Sums, products and remainders of a counter keep an even pace. So does a count since the last step."""
        if isinstance(node, ast.Compare):
            is_periodic = _periods(node) or _names(node) & self._restarted
            sides = [side.value for side in (node.left, *node.comparators) if isinstance(side, ast.Constant)]
            is_no_count = any(side == 0 or isinstance(side, str) for side in sides)
            is_the_end = isinstance(node.ops[0], ast.Eq) or "len" in _names(node)
            is_a_limit = self._has_an_odd_end if is_the_end else isinstance(node.ops[0], _ORDERS)
            return is_a_limit and not (is_periodic or is_no_count)
        if isinstance(node, ast.Call):
            return ast.unparse(node.func) != "len"
        return isinstance(node, ast.IfExp) or isinstance(getattr(node, "op", None), (ast.Div, ast.FloorDiv, ast.Pow))


def _counters(scope: ast.stmt) -> set[str]:
    """What is added to, and the loops' variables that count. Their others hold data."""
    nodes = list(ast.walk(scope))
    sums = (node for node in nodes if isinstance(node, (ast.BinOp, ast.Compare)))
    operands = {part.id for node in sums for part in ast.iter_child_nodes(node) if isinstance(part, ast.Name)}
    counters = _stored(node.target for node in nodes if isinstance(node, ast.AugAssign))
    for loop in (node for node in nodes if isinstance(node, ast.For)):
        first = _stored(getattr(loop.target, "elts", [loop.target])[:1])
        counters |= first if _names(loop.iter) & {"range", "enumerate"} else first & operands
    return counters


def _leads_to(test: ast.If, line: int) -> bool:
    """It holds the line, or comes before it as `if i % 4: continue` does."""
    goes_round = isinstance(test.body[-1], ast.Continue) and bool(_periods(test.test))
    return test.lineno <= line and (line <= (test.end_lineno or 0) or goes_round)


def _periods(value: ast.expr) -> list[ast.expr]:
    return [node.right for node in ast.walk(value) if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)]


def _names(tree: ast.AST, use: type[ast.expr_context] = ast.Load) -> set[str]:
    return {ast.unparse(node) for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), use)}


def _stored(trees: Iterable[ast.AST]) -> set[str]:
    return {name for tree in trees for name in _names(tree, ast.Store)}
