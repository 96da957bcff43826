"""Small edits of the sums that make the values: an offset, a step, a remainder, a type's width."""

import ast
from collections.abc import Iterator

from assertdoc.inquiry.fixes.data_flow import key_of
from assertdoc.inquiry.fixes.ideas import Idea, Support, guess, say
from assertdoc.inquiry.fixes.limit_settings import Change
from assertdoc.inquiry.fixes.small_edits import NEAR, NEXT
from assertdoc.inquiry.fixes.survey_facts import Case


def arithmetic_edits(case: Case) -> Iterator[Idea]:
    for edit in (_unshifted, _other_step, _unflattened, _wrapped_round, _widened):
        yield from edit(case)


def _unshifted(case: Case) -> Iterator[Idea]:
    """An offset is added to values that were right already, or each block starts where it should end."""
    code = case.code
    match case.makers[:1]:
        case [ast.BinOp(values, ast.Add(), amount) as maker] if case.counts.kinds <= case.bound and not case.is_shifted:
            would_collide = any((case.seen(values).low or 0) <= v < (case.seen(maker).low or 0) for v in case.valid)
            if case.seen(values).high == case.bound - 1 and not would_collide:
                why = say("The values fit before {} is added, and with it some entries stay unused.", code.text(amount))
                change = Change((code.replace(maker, code.text(values)),), renumbers=True)
                yield Idea(why, say("Do not add it."), None, [change], support=Support.PREDICTED)
    for call in case.making[:NEAR] if case.is_computed and case.low > 0 else ():
        if isinstance(call, ast.Call) and case.callee(call) == "cumsum" and case.seen(call).high == case.bound:
            sizes = next((given for given in call.args if not case.is_fixed(given)), None)
            why = say("The running total ends at {}, so each block starts where it should end.", case.bound)
            edit = code.rewrite(call, f"{{}} - {code.operand(sizes or getattr(call.func, 'value', call))}")
            yield guess(why, say("Start the first block at 0."), edit)


def _other_step(case: Case) -> Iterator[Idea]:
    """Graphs are joined with a running offset, which grows by the size of another array than their nodes'."""
    code = case.code
    steps = [node for node in case.making[:NEXT] if isinstance(code.parents[node], ast.AugAssign)]
    for step in [step for step in steps if len(case.flow.numbers(step)) > 1][:1]:
        names = [
            node for loop in [*code.around(step, ast.For)][:1] for node in ast.walk(loop) if isinstance(node, ast.Name)
        ]
        for array in [*dict.fromkeys(node.id for node in names if case.seen(node).shape)][:3]:
            why = say(
                "The offset grows by {}, and with the length of {} the values fit exactly.", code.text(step), array
            )
            yield guess(why, say("Add that length."), code.replace(step, f"len({array})"), is_predicted=False)


def _unflattened(case: Case) -> Iterator[Idea]:
    """Places in a flattened table of rows by entries are used as entries. The code takes the rows from them already."""
    for node in case.flow.nodes if "from-places" in case.traits else ():
        match node:
            case ast.BinOp(ast.Name(name), ast.FloorDiv() | ast.Div(), width) if case.bound in case.flow.numbers(width):
                uses = [use for use in case.behind(case.roots) if key_of(use) == name and case.seen(use).held_at]
                for use in (use for use in uses if case.code.parents[use] is not node):
                    why = say("{} holds places in a flattened table, whose rows have {} entries.", name, case.bound)
                    change = Change((case.code.rewrite(use, f"{{}} % {case.code.operand(width)}"),))
                    summary = say("Take the entry out of each place.")
                    yield Idea(why, summary, None, [change], "size-mismatch", Support.PREDICTED)


def _wrapped_round(case: Case) -> Iterator[Idea]:
    """The job wraps a ring's pointer at the limit, and not the places that it counts on from there."""
    wraps = [node for node in case.making[:NEAR] if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)]
    for wrap in [wrap for wrap in wraps if case.flow.numbers(wrap.right) == (case.bound,) and case.is_computed][:1]:
        why = say("{} wraps the pointer round, and the places after it run past the end.", case.code.place(wrap))
        size = case.code.operand(wrap.right)
        yield guess(why, say("Wrap them too."), case.code.rewrite(case.makers[0], f"{{}} % {size}"))


def _widened(case: Case) -> Iterator[Idea]:
    """Sums and products of numbers from 0 up cannot be negative, unless their type is too narrow."""
    parts = [part for maker in case.makers[:1] for part in ast.walk(maker) if isinstance(part, ast.BinOp)]
    for node in (part for part in parts if isinstance(part.op, ast.Add | ast.Mult) and (case.seen(part).low or 0) < 0):
        sides = [side for side in (node.left, node.right) if case.seen(side).shape]
        if sides and all((case.seen(side).low or 0) >= 0 for side in (node.left, node.right)):
            wider = "{}.long()" if "torch" in case.seen(sides[0]).type else '{}.astype("int64")'
            why = say("{} overflows its type, and wraps round to {}.", case.code.text(node), case.seen(node).low)
            change = Change((case.code.rewrite(sides[0], wider),))
            yield Idea(why, say("Compute it in 64 bits."), None, [change], "lossy-cast", Support.PREDICTED)
