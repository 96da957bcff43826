"""Readings in which the values are right, and the limit is too small for them."""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from assertdoc.inquiry.fixes.class_names import lengthened, listed_in_a_file
from assertdoc.inquiry.fixes.counted_limits import recounted
from assertdoc.inquiry.fixes.data_flow import key_of
from assertdoc.inquiry.fixes.growth_evidence import has_a_chosen_size, objection_to_growth
from assertdoc.inquiry.fixes.ideas import Idea, Support, say
from assertdoc.inquiry.fixes.limit_settings import Change, sources_of
from assertdoc.inquiry.fixes.patches import Edit
from assertdoc.inquiry.fixes.project_code import arguments_of, called_name, calls_in
from assertdoc.inquiry.fixes.survey_facts import SMALL_EXCESS, Case
from assertdoc.replay.fix_result import Sentence

_ALIKE = 0.8
_FILLS = {"full", "full_like", "new_full", "fill_", "masked_fill", "masked_fill_"}


def too_small(case: Case) -> Iterator[Idea]:
    if not has_a_chosen_size(case) or case.low < 0 or "on-edges" in case.traits:
        return
    larger, *others = _ways_to_grow(case)
    if objection := objection_to_growth(case):
        fact = say(" Do this only if all of 0..{} are meant to occur.", case.needed - 1)
        is_futile = not larger.changes or (case.is_computed and case.is_made_with_the_limit)
        yield replace(objection, otherwise=None if is_futile else replace(larger, summary=(*larger.summary, *fact)))
        return
    added = _added_entry(case)
    if larger.changes or not added:
        yield from (larger, *others)
    yield added or _with_fixed_weights(case, larger.why)


def _added_entry(case: Case) -> Idea | None:
    """The job's own mapping was as long as the table, and then a call gave it the bad value."""
    grown_ones = [node for node, seen in case.flow.seen.items() if seen.grew_to and seen.length == case.bound]
    functions = {case.code.function_of(node) for node in grown_ones}
    for call in case.flow.calls if case.is_table else ():
        if case.seen(call).numbers and case.seen(call).held_at and functions & set(case.flow.functions_called_by(call)):
            why = say("The mapping had {} entries, as the table has, until this line added to it.", case.bound)
            summary = say("Give the table its new rows after this.")
            return Idea(why, summary, case.code.place(call), cause="vocab-size", support=Support.PLACE)
    return None


def _with_fixed_weights(case: Case, why: Sentence) -> Idea:
    """The larger size failed its trial, as it does where weights are loaded. Only a head is made to be replaced."""
    if case.is_label:
        advice = "To change this size alone did not work. Put in a head of {} outputs after any loading."
        summary, place = say(advice, case.needed), case.limit_made_at
    else:
        advice = "A larger table alone did not work. Make these values fit 0..{}, or add rows after any loading."
        summary, place = say(advice, case.bound - 1), case.made_at
    return Idea(why, summary, place, support=Support.PLACE)


def grown(case: Case) -> Idea:
    return next(_ways_to_grow(case))


def _ways_to_grow(case: Case) -> Iterator[Idea]:
    needed = max(case.needed, case.numbered_up_to or 0)
    likeliest = (
        _size_at_hand(case, needed)
        or _misspelt_setting(case, needed)
        or next(recounted(case, needed), None)
        or _restated(case, needed)
    )
    for idea in (*_longer_list(case, needed), likeliest):
        changes = [replace(change, raises_the_limit=True) for change in idea.changes]
        support, cause = Support.COUNTED if changes else Support.PLACE, "label-range" if case.is_label else None
        yield replace(idea, changes=changes, cause=idea.cause or cause, support=support)


def _longer_list(case: Case, needed: int) -> Iterator[Idea]:
    """A library may count the names in a file of settings. Another list may be as long, so the trial decides."""
    if case.is_label and not case.limit.sources and (names := listed_in_a_file(case, case.bound)):
        summary = say("Add the classes that this list lacks, to make {}, and give them their real names.", needed)
        longer = lengthened(names, case.bound, needed)
        # The file may say how many, too.
        counts = [knob for knob in case.limit.untraced_knobs if knob.place.file == longer.file]
        changes = [Change((longer,)), *(Change((longer, *knob.set_to(needed).edits)) for knob in counts)]
        yield Idea(_why_more(case, needed), summary, names, changes[::-1])


def _why_more(case: Case, needed: int) -> Sentence:
    why = f"The values run up to {{}}, so they need {{}} {_unit(case)}, and the limit is {{}}."
    return say(why, case.high, needed, case.bound)


def _unit(case: Case) -> str:
    return "classes" if case.is_label else "rows"


def _restated(case: Case, needed: int) -> Idea:
    what, sources = _unit(case), case.limit.sources
    size = needed + _kept_at_the_end(case)
    changes = [*_in_every_copy(case, size), *_given_at_the_call(case, size), *case.limit.set_to(size)]
    changes += [*with_more(case, needed), *_as_a_keyword(case, needed)]
    if "written" in case.traits and any(case.bound in case.flow.numbers(node) for node in _made_of(case)):
        changes = with_more(case, needed) or changes  # The filler would move up with the limit.
    place = case.code.place(sources[0].node) if sources else case.limit_made_at
    summary = say(f"Use {{}} {what}.", size)
    is_set_directly = len(sources) == 1 and changes[:1] == case.limit.set_to(size)[:1]
    if is_set_directly and (number := sources[0].to_reach(size)) != size:
        summary = say(f"Set it to {{}}, which makes {{}} {what}.", number, size)
    return Idea(_why_more(case, needed), summary, place, changes)


def _kept_at_the_end(case: Case) -> int:
    """In `classes + 1`, the last entry may stand for no object or a blank, and then no value may take its place."""
    if not any(source.offset == source.scale == 1 for source in case.limit.sources):
        return 0
    calls = case.flow.calls
    fills = [call for call in calls if case.callee(call) in _FILLS]
    fillers = [given for call in fills for given in arguments_of(call)[-1:] + call.args[1:2]]
    fillers += [k.value for call in calls for k in call.keywords if k.arg in ("blank", "padding_idx", "padding_value")]
    return any(case.seen(node).numbers == (case.bound - 1,) for node in fillers)


def _size_at_hand(case: Case, needed: int) -> Idea | None:
    """The code has the right size: it takes something off it, or uses another that is meant for something else."""
    code, trail = case.code, [node for source in case.limit.sources[:1] for node in source.trail]
    cuts = [node for node in trail if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)]
    ways: list[tuple[ast.expr, str]] = [(n, code.text(n.left)) for n in cuts if case.flow.numbers(n.left) == (needed,)]
    others = [tally for tally in case.sums.all if tally not in case.sums.pooled and not tally.failed_at]
    if any(tally.bound == case.bound == (tally.high or 0) + 1 for tally in others) or any(case.ends_of_draws()):
        rivals = [(node, text, seen) for node in filter(key_of, trail) for text, seen in case.flow.rivals(node).items()]
        ways += [(node, text) for node, text, seen in rivals if seen.numbers == (needed,)]
    for node, text in ways[:1]:
        why = say("{} is {}, and the values need {}, which {} is.", code.text(node), case.bound, needed, text)
        changes = [Change((code.replace(*way),)) for way in ways[:2]]
        return Idea(why, say("Take the size from {}.", text), code.place(node), changes, keeps_place=True)
    return None


def _misspelt_setting(case: Case, needed: int) -> Idea | None:
    """The right number is set, under a key that is nearly that of the limit and that no line reads."""
    read = set(map(key_of, case.flow.nodes))
    for source, knob in case.limit.knobs:
        unread = {
            k.key: k for k in case.knobs.settings if k.key and k.key not in read and k.value == source.to_reach(needed)
        }
        for key in difflib.get_close_matches(knob.key or "", unread, n=1, cutoff=_ALIKE):
            if (number := unread[key].edit) and (
                at := Path(number.file).read_bytes().rfind(key.encode(), 0, number.start)
            ) >= 0:
                why = say("{} has the right number, and the job reads {}.", unread[key].text, knob.key)
                change = Change((Edit(number.file, at, at + len(key), knob.key or ""),))
                return Idea(why, say("Correct the key's spelling."), unread[key].place, [change], keeps_place=True)
    return None


def _given_at_the_call(case: Case, size: int) -> list[Change]:
    """The limit is a parameter's default, on which other callers may rely."""
    for source in case.limit.sources:
        defaults, names = case.code.parents[source.node], [n.id for n in source.trail if isinstance(n, ast.Name)]
        if isinstance(defaults, ast.arguments) and names:
            calls = [c for c in case.flow.calls if case.code.parents[defaults] in case.flow.functions_called_by(c)]
            if len(calls := [call for call in calls if called_name(call) != "__init__"]) == 1:
                return [Change(case.code.with_keywords(calls[0], {names[-1]: str(source.to_reach(size))}))]
    return []


def _as_a_keyword(case: Case, needed: int) -> list[Change]:
    """A library builds the head, and the job has left the number of classes at its default."""
    site = case.fault.limit and case.fault.limit.site
    if case.limit.sources or not case.is_label or not site or not site.library:
        return []
    is_transformers = "transformers" in site.library.file
    calls = [call for call in calls_in(case.limit.line) if case.callee(call) not in ("to", "cuda", "train", "eval")]
    given = {"num_labels" if is_transformers else "num_classes": str(needed)}
    ways = [given, given | {"ignore_mismatched_sizes": "True"}][: 1 + is_transformers]
    return [Change(case.code.with_keywords(call, way)) for call in calls[:1] for way in ways]


def _made_of(case: Case) -> list[ast.AST]:
    return [part for node in case.makers for part in ast.walk(node) if not isinstance(part, ast.Constant)]


def with_more(case: Case, needed: int) -> list[Change]:
    """Where one number sets both the limit and the values, only the limit may grow."""
    entries = [node for node in case.limit.entries[:1] if not isinstance(node, ast.Constant)]
    is_small = 0 < needed - case.bound <= SMALL_EXCESS and not case.is_label
    return [Change((case.code.plus(node, needed - case.bound),)) for node in entries if is_small]


def _in_every_copy(case: Case, needed: int) -> list[Change]:
    """An embedding and the output layer may each have their own copy of the number."""
    others = {tally.line for tally in case.sums.failed if tally.op != case.sums.own[0].op}
    layers = [call for line in others for call in calls_in(case.flow.upstream(case.code.at(line)))]
    sizes = [
        call.args[at]
        for call in layers
        for name, at in (("Embedding", 0), ("Linear", 1))
        if case.callee(call) == name and call.args[at:]
    ]
    sources = sources_of(
        case.flow, [size for size in (*case.limit.entries, *sizes) if case.bound in case.flow.numbers(size)], case.bound
    )
    edits = [edit for change in case.knobs.set_to(sources, needed) for edit in change.edits]
    return [Change(tuple(edits))] if sizes and len(edits) > 1 else []
