"""Readings in which the limit is right, and the counts show how the values are numbered instead."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from assertdoc.inquiry.fault_traits import MARKERS
from assertdoc.inquiry.fixes.ideas import Idea, Support, say
from assertdoc.inquiry.fixes.limit_ideas import grown, with_more
from assertdoc.inquiry.fixes.limit_settings import Change
from assertdoc.inquiry.fixes.stray_ideas import bad_records
from assertdoc.inquiry.fixes.survey_facts import SMALL_EXCESS, Case
from assertdoc.replay.result import library_frame

_BINS = {"digitize", "bucketize", "searchsorted", "int", "round", "floor", "astype", "long", "to", "rint"}
_LOOKUPS = {"get", "find", "get_indexer", "codes", "fillna", "transform", "factorize"}
_LOSSES = {"CrossEntropyLoss", "NLLLoss", "cross_entropy", "nll_loss"}
_PADDINGS = {"pad", "pad_sequence", "pad_packed_sequence", "pad_sequences"}
_IGNORED = -100  # By torch's losses.
_MOST_LISTED = 24


def numbered_from_elsewhere(case: Case) -> Iterator[Idea]:
    """There are as many values as the limit allows, and they do not start at 0."""
    counts, bound, low, code = case.counts, case.bound, int(case.low), case.code
    total = sum(tally.total for tally in case.sums.own if tally.failed_at)
    is_filled = (total >= 3 * bound and counts.kinds > bound / 2) or counts.kinds == bound or not case.is_label
    if "shifted-by-library" in case.traits:
        return
    is_stray = 0 in case.valid and all(map(case.is_rare, case.bad))
    if not case.is_shifted or not is_filled or is_stray or bound < 2 or "written" in case.traits:
        return
    why = say("The values run {}..{}, and {} entries take 0..{}.", low, case.high, bound, bound - 1)
    cause = "label-range" if case.is_label else None
    # A line that numbers the other splits rightly has a mistake of its own, which a later shift would cover up.
    if low > 1 and (case.sums.passed or any(case.seen(node).low != low for node in case.makers)):
        yield Idea(why, say("Number every split with one mapping, from 0."), case.made_at, (), cause, Support.PLACE)
        return
    sums = [node for node in case.makers if isinstance(node, ast.BinOp) and abs(low) in case.flow.numbers(node.right)]
    undone = [Change(tuple(code.replace(node, code.text(node.left)) for node in sums), renumbers=True)] if sums else []
    changes = [*undone, *case.at_the_source(f"{{}} {'-' if low > 0 else '+'} {abs(low)}")][:3]
    idea = Idea(why, say("Number them from 0, where they are made."), case.made_at, changes, cause, keeps_place=True)
    if case.is_label or low < 0:
        yield idea
        return
    # A table loses nothing by a few rows that stay unused, and other columns may be numbered in the same way.
    yield from [replace(idea, keeps_place=False)] * bool(changes)
    yield from [larger] if low <= SMALL_EXCESS and (larger := grown(case)).changes else []
    yield replace(idea, changes=())


def numbered_with_gaps(case: Case) -> Iterator[Idea]:
    """There are as many different labels as classes, and they are codes of another kind."""
    values = sorted(map(int, case.counts.values))
    is_counted = any(not case.knobs.of(source) for source in case.limit.sources)  # It would count a stray one too.
    is_numbering = case.is_label or (case.is_table and not is_counted and case.bound <= _MOST_LISTED and case.low >= 0)
    if not is_numbering or case.counts.kinds != case.bound or case.bound < 2 or not case.counts.coverage.is_whole:
        return
    if _IGNORED in values or ((is_counted or case.bound > 2) and all(map(case.is_rare, case.bad))):
        return
    if is_counted and _is_marker(case, with_a_gap=True):  # Otherwise, to ignore it would leave a class without data.
        return

    def to_places(node: ast.expr) -> str:
        kind = case.seen(node).type
        if case.seen(node).numbers and not kind.startswith("torch"):
            return f"{values}.index({{}})"
        if values[0] == 0 and len(values) == 2:
            return f"{{}} // {values[1]}"
        if kind.startswith("pandas"):
            return f"{{}}.map({values}.index)"
        return (
            f"torch.bucketize({{}}, {{}}.new_tensor({values}))"
            if "torch" in kind
            else f"np.searchsorted({values}, {{}})"
        )

    listed = ", ".join(map(str, values)) if len(values) <= 6 else f"{values[0]}..{values[-1]}, with gaps"
    what = "labels, as there are classes" if case.is_label else "ids, as there are rows"
    why = say(f"There are {{}} different {what}, but they are {listed}.", case.bound)
    changes = case.at_the_source(to_places) if len(values) <= _MOST_LISTED else []
    summary = say("Map them to 0..{} where they are read.", case.bound - 1)
    yield Idea(why, summary, case.made_at, changes, "label-range" if case.is_label else None, keeps_place=True)


def on_the_far_edge(case: Case) -> Iterator[Idea]:
    """Numbers are put into as many bins as the limit allows, and those at the very end land in one more."""
    if list(case.bad) != [case.bound] or not case.makers:
        return
    maker, code, flow = case.makers[0], case.code, case.flow
    inputs = flow.upstream([maker], lambda node: case.seen(node).low is not None)
    is_fraction = any((case.seen(node).high or 0) % 1 or (case.seen(node).low or 0) % 1 for node in inputs)
    is_binned = any(
        case.callee(node) in _BINS or isinstance(getattr(node, "op", None), ast.FloorDiv) for node in inputs
    )
    sizes = [node for node in inputs if flow.numbers(node) == (case.bound,)]
    is_few = case.bad[case.bound] * 2 <= case.counts.total / case.bound or case.is_rare(case.bound)
    if not (is_fraction and is_binned and sizes and is_few):
        return
    function = code.function_of(maker)
    named = [node for node in sizes if code.function_of(node) is function]
    last = f"{code.text(named[0])} - 1" if named and not isinstance(named[0], ast.Constant) else str(case.bound - 1)
    template = f"min({{}}, {last})" if case.seen(maker).numbers else f"{{}}.clip(None, {last})"
    why = say("This line sorts numbers into {} bins, and one on the far edge falls into a bin beyond.", case.bound)
    change = Change((code.rewrite(maker, template),))
    yield Idea(why, say("Count the far edge in the last bin."), code.place(maker), [change], "coordinate-range")


def _is_marker(case: Case, with_a_gap: bool = False) -> bool:
    """One value that stands apart from the rest, or that the code fills in."""
    if len(case.bad) != 1 or (with_a_gap and sorted(case.valid) != list(range(len(case.valid)))):
        return False
    (value,) = case.bad
    is_filled_in = "written" in case.traits or case.is_filled_in
    # The next number after the classes is one more class, unless it pads the labels.
    is_padding = case.origin.source == "padding" or not _PADDINGS.isdisjoint(map(case.callee, case.makers))
    is_filled_in &= value != case.bound or is_padding
    is_a_code = case.is_label and len(case.valid) == case.bound < value - 1 and not case.is_rare(value)
    return value < 0 or is_a_code or (value in MARKERS and value > case.bound) or (is_filled_in and not case.is_table)


def marker(case: Case) -> Iterator[Idea]:
    if not _is_marker(case) or not case.valid:
        return
    value, maker, record = int(next(iter(case.bad))), next(iter(case.makers), None), bad_records(case)
    behind = case.flow.upstream(case.makers[:1], lambda node: node is maker or case.seen(node).held_at is not None)
    is_default = any(case.callee(n) in _LOOKUPS or getattr(n, "attr", "") == "codes" for n in behind)
    is_ignored = value == _IGNORED or any(tally.ignored == value for tally in case.sums.all)
    if is_ignored and "can-ignore" not in case.traits:
        why = say("{} marks the labels that a loss is to ignore, and this op cannot ignore any.", value)
        summary = say("Keep it in the labels only. For this op, put a real id in its place, and mask the result.")
        place = case.made_at if library_frame(case.fault.stack) else case.checked_at
        yield Idea(why, summary, place, cause="ignore-index" if case.is_label else None)
    elif is_default and value not in (255, _IGNORED):  # Those two are given on purpose.
        unknown = "The lookup at {} gives {} for a blank or for what it does not know, and did so {} times."
        why, changes = say(unknown, case.made_at, value, case.bad[value]), _with_a_row_for(case, value)
        advice = "Correct what it does not know, or add that to it." if case.is_label else "Give unknown ones an id."
        yield Idea(why, say(advice), case.made_at, changes, keeps_place=True, otherwise=record)
    elif case.bad[value] <= 3 and case.is_rare(value) and record:
        yield record
    elif "can-ignore" in case.traits and "transformers" not in case.traits:
        yield _ignored_by_the_loss(case, value)
    elif case.rule and (case.is_table or "sentinel" in case.traits):
        yield Idea((), case.rule.fix, case.made_at if case.is_table else case.checked_at)


def _with_a_row_for(case: Case, unknown: int) -> list[Change]:
    """Row 0 then stands for all that is unknown."""
    longer = [edit for change in with_more(case, case.bound + 1) for edit in change.edits]
    shifts = case.at_the_source("{} + 1")[:1] if unknown == -1 and case.is_table and longer else []
    return [replace(shift, edits=(*shift.edits, *longer)) for shift in shifts]


def _ignored_by_the_loss(case: Case, value: int) -> Idea:
    code = case.code
    why = say("The other labels all fit. {} stands apart from them, as a marker for no label does.", value)
    for ignored in (tally.ignored for tally in case.sums.own if tally.ignored is not None):
        summary = say("Turn it into {}, which these labels use too and the loss ignores already.", ignored)
        return Idea(why, summary, case.made_at, cause="ignore-index")
    lines = [node for tally in case.sums.failed for node in code.at(tally.line)]
    losses = [n for n in case.flow.upstream(lines) if isinstance(n, ast.Call) and case.callee(n) in _LOSSES]
    given = [k.value for loss in losses for k in loss.keywords if k.arg == "ignore_index"]
    named = [knob for knob in case.knobs.settings if knob.key == "ignore_index"]
    knobs = dict.fromkeys([*(knob for knob in case.knobs.behind(given) if knob.key), *named])
    changes = [knob.set_to(value) for knob in knobs]
    edits = tuple(edit for loss in losses for edit in code.with_keywords(loss, {"ignore_index": str(value)}))
    place, changes = code.place(losses[0]) if losses else case.made_at, changes + [Change(edits)] * bool(edits)
    return Idea(why, say("Have the loss ignore {}.", value), place, changes, "ignore-index", keeps_place=True)
