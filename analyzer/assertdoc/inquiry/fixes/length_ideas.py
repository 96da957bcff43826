"""Readings in which the values are positions."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from assertdoc.inquiry.fixes.data_flow import key_of
from assertdoc.inquiry.fixes.ideas import Idea, Support, place_of, say
from assertdoc.inquiry.fixes.limit_ideas import with_more
from assertdoc.inquiry.fixes.limit_settings import Change, sources_of
from assertdoc.inquiry.fixes.project_code import calls_in
from assertdoc.inquiry.fixes.survey_facts import SMALL_EXCESS, Case

_CAUSE = "sequence-length"
_MOST_SETTINGS = 3
_STEADY_RISE = 3


def outgrown(case: Case) -> Iterator[Idea]:
    """The job itself makes the input longer, so no data is to blame."""
    for idea in (*_generated_too_far(case), *_fed_back(case)) if "positions" in case.traits else ():
        yield replace(idea, support=Support.SEEN)


def _generated_too_far(case: Case) -> Iterator[Idea]:
    if case.rule and case.fault.data and (generation := case.fault.data.generation):
        given = case.flow.nearest(case.line, generation.limit)
        asked = case.knobs.of_all(sources_of(case.flow, given, generation.limit))
        yield Idea((), case.rule.fix, asked[0][1].place if asked else case.checked_at)


def _fed_back(case: Case) -> Iterator[Idea]:
    """The input grows by one at each call, because the loop around the call appends to it."""
    code = case.code
    if not any(tally.rises >= _STEADY_RISE for tally in case.sums.own):
        return
    for line in filter(None, case.callers):
        loops = [loop for loop in code.around(line[0], ast.stmt) if isinstance(loop, ast.For | ast.While)]
        joined = case.calls_to(loops[:1], "cat", "concat", "hstack")
        names = {key_of(target) for part in joined for target in getattr(code.parents[part], "targets", ())}
        for fed in (arg for call in calls_in(line) for arg in call.args if key_of(arg) in names - {None}):
            sizes = [code.text(node) for node in case.limit.entries[:1] if isinstance(node, ast.Attribute)]
            holder = "self." * any(code.around(fed, ast.ClassDef))
            windows = [*(holder + size.removeprefix("self.") for size in sizes), case.bound]
            changes = [Change((code.rewrite(fed, f"{{}}[:, -{window}:]"),)) for window in windows]
            why = say("The loop feeds all of its growing text to the model, which has {} positions.", case.bound)
            yield Idea(why, say("Give it only the last {} tokens.", case.bound), code.place(fed), changes, _CAUSE)
            return


def too_long(case: Case) -> Iterator[Idea]:
    """More positions lose no data. A pretrained model has none to add, and fails that trial as it loads."""
    found = case.fault.violation
    if "positions" not in case.traits or "scaled" in case.traits or case.low < 0 or not isinstance(found.maximum, int):
        return
    offset = found.maximum + 1 - max(found.shape[-1:], default=0)
    if offset > SMALL_EXCESS and max(found.shape[-1:], default=0) > 1 and found.minimum == offset:
        return  # These go on from an earlier call, so they are no input's length.
    offset = offset if 0 < offset <= SMALL_EXCESS else 0  # Some models keep their first positions for other uses.
    longest, room = case.needed - offset, case.bound - offset
    why = say("The longest input has {} tokens, and there are positions for {}.", longest, room)
    larger = [*case.limit.set_to(case.needed), *with_more(case, case.needed)]
    if larger and not case.calls_to(case.limit.line, "from_pretrained"):
        changes = [replace(change, raises_the_limit=True) for change in larger]
        yield Idea(why, say("Give the model {} positions.", case.needed), None, changes, _CAUSE, Support.PREDICTED)
    cuts = [k.value for call in calls_in(case.feeding) for k in call.keywords if k.arg == "max_length"]
    cuts += [part.upper for part in case.feeding if isinstance(part, ast.Slice) and part.upper]
    cuts = [cut for cut in cuts if max(case.flow.numbers(cut)[:1], default=0) >= longest]
    settings = sorted((k for k in case.knobs.settings if longest <= k.value <= 8 * longest), key=lambda k: k.value)
    knobs = dict.fromkeys([*case.knobs.behind(cuts), *settings])
    is_fixed_length = len(set(case.counts.values.values())) == 1 and case.counts.coverage.is_whole
    computed = [source.node for source in case.limit.sources if isinstance(source.node, ast.BinOp)]
    if is_fixed_length and computed:  # As for an image's patches.
        why = say("Every input has {} tokens, and {} gives {}.", longest, case.code.text(computed[0]), case.bound)
        yield Idea(why, say("Work this size out as the inputs' length is."), case.code.place(computed[0]), (), _CAUSE)
    summary = say("Cut the inputs to {} tokens.", room)
    if changes := [knob.set_to(room) for knob in knobs][:_MOST_SETTINGS]:
        yield Idea(why, summary, None, changes, _CAUSE, Support.PREDICTED)
    # A library may carry the tokens from one of the project's functions to another.
    encoders = [call for call in case.flow.calls if case.seen(call).type == "transformers.BatchEncoding"]
    encoders = [call for call in encoders if call in case.feeding] or encoders
    padders = case.calls_to(case.feeding, "pad_sequence")
    first = min([*encoders, *padders], key=lambda node: case.seen(node).time, default=None)
    place = (
        case.code.place(first)
        if first
        else place_of(getattr(case.fault.sample, "loader", None) or case.sums.own[0].line)
    )
    given = {"truncation": "True", "max_length": str(room)}
    changes = [Change(case.code.with_keywords(first, given))] if first in encoders and first else []
    yield Idea(why, summary, place, changes or _cut_by_the_library(case, room), _CAUSE, keeps_place=True)


def _cut_by_the_library(case: Case, room: int) -> list[Change]:
    """These models take text, and call their tokenizer themselves."""
    match [case.code.parents[node] for node in case.limit.line]:
        case [ast.Assign([model], ast.Call() as call) as statement]:
            if case.seen(call).type.startswith("sentence_transformers."):
                return [Change((case.code.add_after(statement, f"{case.code.text(model)}.max_seq_length = {room}"),))]
            if case.callee(call) == "pipeline":
                return [Change(case.code.with_keywords(call, {"truncation": "True", "max_length": str(room)}))]
    return []
