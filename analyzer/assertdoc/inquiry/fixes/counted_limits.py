"""Limits that the job works out. A bigger number would break again with the next data, so the count is mended."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from assertdoc.inquiry.fixes.ideas import Idea, say
from assertdoc.inquiry.fixes.limit_settings import Change, Source
from assertdoc.inquiry.fixes.patches import Edit
from assertdoc.inquiry.fixes.project_code import called_name, calls_in, subject_of
from assertdoc.inquiry.fixes.survey_facts import SMALL_EXCESS, Case


def recounted(case: Case, needed: int) -> Iterator[Idea]:
    readings = _grown_since, _of_a_subset, _counts_kinds, _is_the_largest, _of_another_collection, _too_few
    for source in case.limit.sources:
        if isinstance(call := source.node, ast.Call) and not case.knobs.of(source):
            for read in readings:
                if idea := read(case, source, call, needed):
                    yield replace(idea, place=idea.place or case.code.place(call))


def _grown_since(case: Case, source: Source, call: ast.Call, needed: int) -> Idea | None:
    if not any((case.seen(part).grew_to or 0) > source.value for part in case.flow.upstream([call])[:12]):
        return None
    why = "{} was {} when the model was built, and it has grown since, at {}."
    why_there = say(why, case.code.text(call), source.value, case.made_at)
    if case.fault.step and not case.is_label:  # Rows for what only later data has would stay untrained.
        summary = say("Stop adding to it once this line has taken its size, and give what is new one id for unknowns.")
        return Idea(why_there, summary, None, cause="unseen-category")
    return Idea(why_there, say("Finish adding to it before this line takes its size."), None, _moved_up(case, call))


def _moved_up(case: Case, size: ast.expr) -> list[Change]:
    """Puts the plain statement during which the collection grew ahead of the one that takes its size."""
    code, grown_at = case.code, next((case.seen(node).held_at for node in case.makers), None) or 0
    early = next(code.around(size, ast.stmt))
    block = getattr(code.parents[early], "body", [])
    at = block.index(early) if early in block else 0
    begun = [
        later for later in block[at + 1 :] if any(0 < case.seen(part).time <= grown_at for part in ast.walk(later))
    ]
    if not at or not begun or not isinstance(begun[-1], ast.Assign | ast.Expr):
        return []
    gap = code.add_after(begun[-1], "")._replace(start=code.line_start(begun[-1]), text="")
    return [Change((code.add_after(block[at - 1], code.text(begun[-1])), gap))]


def _of_a_subset(case: Case, source: Source, call: ast.Call, needed: int) -> Idea | None:
    sample = case.fault.sample
    if not case.are_sample_numbers or case.callee(call) != "len" or sample is None or (sample.length or 0) < needed:
        return None
    why = "The values number the {} samples of the whole dataset, and {} counts a part of it."
    change = Change((case.code.rewrite(subject_of(call), "{}.dataset"),))
    summary = say("Take the size from the whole dataset.")
    return Idea(say(why, sample.length, case.code.text(call)), summary, None, [change], keeps_place=True)


def _counted_column(case: Case, call: ast.Call) -> ast.expr | None:
    return next(map(subject_of, case.calls_to([call], "nunique", "unique", "set")), None)


def _and_its_like(case: Case, call: ast.Call) -> list[ast.Call]:
    """Those of the same form, which size the other tables that fail."""
    sizes, form = {(tally.bound,) for tally in case.sums.other_tables}, [*map(called_name, calls_in([call]))]
    others = [other for other in case.flow.calls if case.flow.numbers(other) in sizes and other is not call]
    return [call, *(other for other in others if [*map(called_name, calls_in([other]))] == form)]


def _counts_kinds(case: Case, source: Source, call: ast.Call, needed: int) -> Idea | None:
    column = _counted_column(case, call)
    if column is None or (case.seen(column).high or 0) < needed - 1:
        return None
    change = Change(tuple(_by_the_largest(case, each) for each in _and_its_like(case, call)))
    why = say(
        "{} counts the different values, and they leave gaps: they run up to {}.", case.code.text(call), case.high
    )
    return Idea(why, say("Size it by the largest value + 1, or renumber them from 0."), None, [change])


def _by_the_largest(case: Case, count: ast.Call) -> Edit:
    code, column = case.code, _counted_column(case, count) or count
    largest = f"int({code.text(column)}.max())" if case.seen(column).length is None else f"max({code.text(column)})"
    return code.replace(count, code.rewrite(count, "{} + 1").text.replace(code.text(count), largest))


def _is_the_largest(case: Case, source: Source, call: ast.Call, needed: int) -> Idea | None:
    if source.value != needed - 1 or source.offset or not case.calls_to([call], "max"):
        return None
    why = say("{} is the largest value, and a size is one more than that.", case.code.text(call))
    change = Change(tuple(case.code.rewrite(each, "{} + 1") for each in _and_its_like(case, call)))
    return Idea(why, say("Add 1 to it."), None, [change])


def _of_another_collection(case: Case, source: Source, call: ast.Call, needed: int) -> Idea | None:
    """The size is that of one collection, and the values are places in another."""
    code, sized = case.code, subject_of(call)
    named = [part for part in case.flow.upstream(case.makers) if isinstance(part, ast.Name | ast.Attribute)]
    named = [part for part in named if case.seen(part).held_at or _is_numbered(case, part)]
    used = [code.text(part) for part in named if case.seen(part).length == needed + source.value - case.bound]
    is_a_length = case.callee(call) == "len" and source.scale == 1 and case.seen(sized).length is not None
    if not is_a_length or not used or case.is_written_out:
        return None
    why = say("The size is that of {}, and the values are places in {}.", code.text(sized), used[0])
    changes = [Change((code.replace(sized, name),)) for name in dict.fromkeys(used)]
    return Idea(why, say("Take the size from the collection that numbers them."), None, changes[:2], keeps_place=True)


def _is_numbered(case: Case, collection: ast.expr) -> bool:
    return any(case.callee(call) in ("enumerate", "index") for call in case.code.around(collection, ast.Call))


def _too_few(case: Case, source: Source, call: ast.Call, needed: int) -> Idea:
    why = say("{} gives {}, and the values reach {}.", case.code.text(call), source.value, case.high)
    excess = needed - case.bound
    is_offset = case.seen(subject_of(call)).low == excess or not case.traits.isdisjoint({"written", "shifted"})
    is_offset |= any(isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) for node in case.makers)
    if case.callee(call) == "len" and excess <= SMALL_EXCESS and (is_offset or not (case.is_label or case.sums.passed)):
        whole = next((node for node in source.trail if isinstance(node, ast.BinOp)), call)
        change = Change((case.code.plus(whole, excess),))
        return Idea(why, say("Add {} to the size.", excess), None, [change])
    lists = [node for node in case.flow.upstream([subject_of(call)], exact=True)[:4] if isinstance(node, ast.List)]
    if lists and case.is_label and needed > 1.5 * case.bound + 0.5:
        summary = "Check that this reads the labels: the list at {} has names for few of these values."
        return Idea(why, say(summary, case.code.place(lists[0])), case.made_at)
    if lists and case.is_label:
        return Idea(why, say("Add the classes that this list lacks, to make {}.", needed), case.code.place(lists[0]))
    if not case.sums.passed and "new-data" not in case.traits and case.sums.calls_to_fault == 1:
        # No data has fitted this size yet, so nothing shows that it is the one that these values were meant for.
        other = Idea(why, say("If they are right, take this size from them."), case.code.place(call))
        summary = "Check that these values and {} come from the same mapping and the same column."
        return Idea(why, say(summary, case.code.text(call)), case.made_at, otherwise=other)
    summary = "Take this size from all the data that the model gets"
    summary += "." if case.is_label else ", or map new ids to one row for unknowns."
    cause = "unseen-category" if case.sums.passed and not case.is_label else None
    return Idea(why, say(summary), None, _over_both_tables(case, call), cause, keeps_place=True)


def _over_both_tables(case: Case, call: ast.Call) -> list[Change]:
    """The size is taken from one table of data, and the code has another, or the values themselves, at hand."""
    code, column = case.code, _counted_column(case, call)
    fed = {code.text(node) for node in case.feeding if isinstance(node, ast.Name)}
    tables = [node for node in ast.walk(call) if isinstance(node, ast.Name)]
    changes = []
    for table in (node for node in tables if case.seen(node).type.startswith(("pandas.", "numpy."))):
        own = code.text(column or call)
        for rival in sorted(fed & case.flow.rivals(table).keys()):
            other = re.sub(rf"(?<![\w.]){table.id}\b", rival, own)
            both = f"len({{*{own}, *{other}}})" if column else f"max({own}, {other})"
            changes.append(Change((code.replace(call, both),)))
    scope = code.function_of(call)
    for maker in (m for m in case.makers[:1] if case.seen(m).shape and not calls_in([m])):
        if code.function_of(maker) is scope:
            changes.append(Change((code.rewrite(call, f"max({{}}, int({code.text(maker)}.max()) + 1)"),)))
    return changes[:2]
