"""Readings in which an attribute is left over from an earlier round of a loop: a counter, a mask or a width."""

import ast
from collections.abc import Iterable, Iterator

from assertdoc.inquiry.fixes.data_flow import key_of, parameters_of
from assertdoc.inquiry.fixes.ideas import Idea, Support, say
from assertdoc.inquiry.fixes.limit_settings import Change
from assertdoc.inquiry.fixes.project_code import calls_in
from assertdoc.inquiry.fixes.survey_facts import SMALL_EXCESS, Case
from assertdoc.replay.fix_result import Sentence


def carried_state(case: Case) -> Iterator[Idea]:
    code, lowest, fed = case.code, case.fault.violation.minimum, case.behind(case.makers)
    # A counter that numbers a vocabulary is meant to go on, unless it leaves a whole dataset out of range.
    is_numbering = case.is_label or any(case.seen(node).type == "builtins.dict" for node in fed)
    # One that runs far beyond the values, as a place in a file does, only chooses among them.
    counters = [node for node in fed if case.seen(node).numbers[1:] and (case.seen(node).high or 0) <= 2 * case.high]
    if case.low >= case.bound or (not is_numbering and isinstance(lowest, int) and lowest > SMALL_EXCESS):
        for counter in written_into(case, counters)[:1]:
            why = say("{} goes on counting from one use to the next, and reaches {}.", code.text(counter), case.high)
            if is_numbering:
                summary = say("Number every split with one mapping.")
                yield Idea(why, summary, code.place(counter), support=Support.PLACE)
            else:
                yield from restarted(case, counter, why, "sequence-length")
    yield from _kept_from_a_larger_input(case)
    cuts = [node for node in case.limit.entries if isinstance(code.parents[node], ast.Slice)]
    has_fitted = any(tally.high == case.bound - 1 for tally in case.sums.passed)
    if cuts and has_fitted and case.is_label and (loops := _loops(case)):
        name = code.text(cuts[0])
        why = say("The scores are cut to {}, which is still {}, as it was for the first dataset.", name, case.bound)
        summary = say("Update {} at the start of each round of this loop, to cover the classes met so far.", name)
        yield Idea(why, summary, code.place(getattr(loops[-1], "body", cuts)[0]), (), "label-range", Support.PLACE)


def _kept_from_a_larger_input(case: Case) -> Iterator[Idea]:
    """These very values have passed the same line under a larger limit, and an attribute keeps them."""
    code, own = case.code, case.sums.own[0]
    if not any((t.line, t.high) == (own.line, own.high) and case.is_filled(t.bound) for t in case.sums.all):
        return
    names = {
        node.attr for node in case.behind(case.roots) if isinstance(node, ast.Attribute) and case.seen(node).held_at
    }
    stores = [node for node in case.flow.nodes if isinstance(node, ast.Assign) and case.seen(node.value).held_at]
    for store in (
        store for store in stores if isinstance(store.targets[0], ast.Attribute) and key_of(store.targets[0]) in names
    ):
        if code.function_of(store) is None or not (tests := [each.test for each in code.around(store, ast.If)]):
            continue
        why = say("{} is kept from an earlier call, whose input was larger.", code.text(store.targets[0]))
        switches = [node for node in case.flow.upstream(tests[:1]) if getattr(node, "value", None) is True]
        changes = [Change((code.replace(switch, "False"),)) for switch in switches[:1]]
        summary = say("Make it afresh for each input.")
        yield Idea(why, summary, code.place(store), changes, "size-mismatch", keeps_place=True)
        return


def written_into(case: Case, nodes: Iterable[ast.expr]) -> list[ast.Attribute]:
    """Where the job adds to those that are attributes, or stores into them, after it has made them."""
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    targets = []
    for node in case.flow.nodes:
        match node:
            case ast.AugAssign(ast.Attribute() as target) | ast.Assign([ast.Subscript(ast.Attribute() as target)]):
                targets += [target] * (target.attr in names and case.flow.has_run(node.value))
    return targets


def restarted(case: Case, state: ast.Attribute, why: Sentence, cause: str | None) -> Iterator[Idea]:
    """The innermost loop uses the state up, so it must be set afresh in the next loop out."""
    code, loops = case.code, _loops(case)
    if len(loops) < 2 or not isinstance(loop := loops[1], ast.For | ast.While):
        summary = say("Start {} afresh where a new use begins, or wrap it.", code.text(state))
        yield Idea(why, summary, code.place(state), (), cause, Support.PLACE)
        return
    owner = next(code.around(state, ast.ClassDef), None)
    methods = [method for method in getattr(owner, "body", ()) if isinstance(method, ast.FunctionDef)]
    resets = [m.name for m in methods if m.name != "__init__" and not parameters_of(m) and _sets(m, state.attr)]
    holders = [call.func for call in calls_in([loop]) if set(case.flow.functions_called_by(call)) & set(methods)]
    objects = [getattr(holder, "value", holder) for holder in holders]
    objects += [part for part in ast.walk(loop) if owner and case.seen(part).type.endswith(f".{owner.name}")]
    first = [
        part.value
        for m in methods[:1]
        for part in ast.walk(m)
        if isinstance(part, ast.Assign) and _sets(part, state.attr)
    ]
    ways = [f"{name}()" for name in resets] or [
        f"{state.attr} = {code.text(n)}" for n in first if isinstance(n, ast.Constant)
    ]
    lines = [f"{code.text(each)}.{way}" for each in objects[:1] for way in ways]
    summary = say("Start {} afresh at each round of this loop.", code.text(state))
    for line in lines:
        yield Idea(why, summary, None, [Change((code.add_before(loop.body[0], line),))], cause, Support.PREDICTED)
    yield Idea(why, summary, code.place(loop.body[0]), (), cause, Support.PLACE)


def _sets(method: ast.stmt, name: str) -> bool:
    return any(isinstance(part, ast.Assign) and name in map(key_of, part.targets) for part in ast.walk(method))


def _loops(case: Case) -> list[ast.AST]:
    """The comprehensions and the loops that are running at the fault, innermost first."""
    loops: list[ast.AST] = []
    for line in filter(None, case.callers):
        parts = [part for node in line for part in ast.walk(node)]
        loops += [part for part in parts if isinstance(part, ast.GeneratorExp | ast.ListComp)][:1]
        loops += [loop for loop in case.code.around(line[0], ast.stmt) if isinstance(loop, ast.For | ast.While)]
    return loops
