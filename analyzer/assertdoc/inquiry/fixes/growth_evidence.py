"""What must be true before a larger limit is offered. It would pass its trial whatever the bug is.

The values must be ids, they must fill the larger table, and nothing else in the job may vouch for the present size.
Each requirement that is not met gives the reading to offer in its place.
"""

import ast
import itertools
import os

from assertdoc.inquiry.fixes.class_names import class_names, listed_in_the_code
from assertdoc.inquiry.fixes.ideas import Idea, Support, place_of, say
from assertdoc.inquiry.fixes.project_code import arguments_of
from assertdoc.inquiry.fixes.survey_facts import SMALL_EXCESS, Case
from assertdoc.replay.fix_result import Place, Sentence

_SPARSE_IDS = 20
_DRAWS_PER_CLASS = 4
_NEIGHBOURS = 12  # Rare tokens lie further apart than common ones.


def has_a_chosen_size(case: Case) -> bool:
    """Other limits are the lengths of data: of a batch, a sequence or a graph."""
    limit = case.fault.limit
    if case.is_label and limit is not None and limit.kind == "tensor" and not case.sums.head:
        return any(_sizes_weights(case, entry) for entry in case.limit.entries)
    is_built = case.is_built_to_size and not case.origin.layer
    return case.is_table or case.is_label or is_built or (case.are_sample_numbers and bool(case.limit.sources))


def _sizes_weights(case: Case, size: ast.expr) -> bool:
    made = [case.seen(call).type for call in case.code.around(size, ast.Call)]
    is_a_layers = any(kind.startswith("torch.") and not kind.endswith(("Tensor", "DataLoader")) for kind in made)
    return is_a_layers or case.limit.is_given_as_a_size(size)


def objection_to_growth(case: Case) -> Idea | None:
    return _not_ids(case) or _not_filling(case) or _meant_for_another(case) or _vouched_for(case)


def _instead(why: Sentence, summary: Sentence, place: Place | None, cause: str | None = None) -> Idea:
    return Idea(why, summary, place, cause=cause, support=Support.PLACE)


def _not_ids(case: Case) -> Idea | None:
    """Ids are read or numbered. What is computed, picked by a model or sent by a client can outgrow any table."""
    last = case.bound - 1
    if case.replay.request and not (case.fault.data and case.fault.data.token):
        why = say("One request brought {}, and the next may bring any other value.", case.high)
        return _instead(
            why, say("Check it where the request is read, and refuse what is outside 0..{}.", last), case.made_at
        )
    if "from-places" in case.traits and not case.is_label:
        why = say("The values are places that {} picks among {} or more.", case.origin.op, case.needed)
        return _instead(why, say("Check what it picks from: that must have {} entries.", case.bound), case.made_at)
    # Two sizes may just disagree, as those of some bins and of their table.
    has_its_own_size = any(case.needed in case.flow.numbers(node) for node in case.making)
    return None if has_its_own_size and not case.is_made_with_the_limit else miscomputed(case)


def miscomputed(case: Case) -> Idea | None:
    if not case.is_computed:
        return None
    function = case.code.function_of(case.makers[0])
    # A function that spreads its one input over the limit, and lands far beyond it, was given another range.
    for call in case.flow.calls if case.high - case.low > 2 * case.bound and case.is_made_with_the_limit else ():
        given = [seen for seen in map(case.seen, arguments_of(call)) if seen.low is not None and seen.shape]
        if function and function in case.flow.functions_called_by(call) and len(given) == 1:
            scaled = "{} scales its input to {} entries, and that input runs {}..{}."
            why = say(scaled, function.name, case.bound, given[0].low, given[0].high)
            summary = say("Bring the input into the range that {} expects.", function.name)
            read_at = place_of(case.origin.site) if case.origin.source == "data" else None
            return _instead(why, summary, read_at or case.code.place(call))
    why = say(
        "The values are computed, and run {}..{}, so a size, an offset or a unit may be wrong.",
        case.low,
        case.high,
    )
    computed = case.code.source_line(case.made_by)
    return _instead(why, say("Check {}: the values must fit 0..{}.", computed, case.bound - 1), case.made_at)


def _not_filling(case: Case) -> Idea | None:
    """The values beyond the limit must go on from those within it, and leave few entries unused."""
    counts, valid = case.counts, sorted(case.valid)
    if case.is_label and case.low >= case.bound and case.sums.passed:
        why = say("One dataset has only labels up to {}, and another only {}..{}.", case.bound - 1, case.low, case.high)
        return _instead(why, say("Number every split with one mapping."), case.made_at)
    widest = max((high - low for low, high in itertools.pairwise(valid[-_NEIGHBOURS:])), default=case.bound)
    first = min(case.bad, default=case.bound)
    if len(valid) > len(case.bad) and first - valid[-1] > 2 * widest + SMALL_EXCESS and not case.numbered_up_to:
        why = say("The values within the limit end at {}, and the next one is {}.", valid[-1], first)
        summary = say("Check what turns into {} here: it stands apart, as a marker or a mistake does.", first)
        return _instead(why, summary, case.made_at)
    is_sparse = case.needed > _SPARSE_IDS * counts.kinds + case.bound and not case.numbered_up_to
    is_sparse |= case.is_label and counts.total > _DRAWS_PER_CLASS * counts.kinds and case.needed > 1.5 * counts.kinds
    if is_sparse and case.needed > max(counts.kinds + 1, 1.25 * case.bound):  # Or the limit was made for such gaps.
        why = say("There are only {} different values, and they run up to {}.", counts.kinds, case.high)
        return _instead(
            why, say("Map them to 0, 1, 2 and so on where they are read, alike for every split."), case.made_at
        )
    return None


def _meant_for_another(case: Case) -> Idea | None:
    """Another table or head has just the size that the values need, and its own values leave much of it unused."""
    others = [tally for tally in case.sums.all if tally.op == case.sums.own[0].op and tally.bound == case.high + 1]
    if not others or max(tally.high or 0 for tally in others) * 2 > case.high or case.counts.total < 4 * case.high:
        return None
    why = say("These values fill the {} entries that other values get, and those use few of them.", case.high + 1)
    return _instead(why, say("Check that each column goes to its own table or head, in one order."), case.made_at)


def _vouched_for(case: Case) -> Idea | None:
    """By the project's list of its classes, by the file that holds the values, or by one that holds the table."""
    is_stated = case.is_label and case.limit.knobs
    if is_stated and (names := listed_in_the_code(case, case.bound)) and not class_names(case, case.needed):
        why = say("{} names {} classes, as the model has, and these values reach {}.", names, case.bound, case.high)
        return _instead(
            why, say("Check that this line reads the labels, and numbers them as that list does."), case.made_at
        )
    others = {use.file for use in case.read_by(case.making)}
    for size in (source.node for source in case.limit.sources if case.callee(source.node) == "int"):
        behind = case.flow.upstream([size])
        is_counted = any(case.callee(node) in ("len", "max", "nunique") for node in behind)
        for use in (use for use in case.read_by(behind) if use.file in others and not is_counted):
            why = say("{} itself gives the size as {}, and its values reach {}.", use.file, case.bound, case.high)
            return _instead(
                why, say("Check how that file numbers them: they must fit 0..{}.", case.bound - 1), case.made_at
            )
    files = [use for use in case.read_by(case.flow.upstream(case.limit.line)) if use.file not in others]
    if not case.is_table or case.limit.sources or case.limit.untraced_knobs:
        return None
    if not files and case.fault.limit and case.fault.limit.site and case.fault.limit.site.library:
        return None  # The library has a default.
    if not files:
        why = say("No number sets the table's size: it has the {} rows of what it is made from.", case.bound)
        return _instead(why, say("Number the values by those rows."), case.made_at)
    file = os.path.realpath(files[0].file)
    why = say("The table comes from {} with {} rows, and these values need {}.", file, case.bound, case.needed)
    summary = say("Load the table that was made together with the mapping which numbers these values.")
    return _instead(why, summary, case.knobs.naming(file) or place_of(files[0].line), "vocab-size")
