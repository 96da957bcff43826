"""Puts the readings of a fault in order of their evidence.

A bigger table, a shift, a clamp, a cut, `ignore_index` and a dropped record all pass their trial whatever the bug is.
So each needs counts that single it out, and even then it gives way to any sign that the job itself spoils the values.
"""

from collections.abc import Iterator
from dataclasses import replace

from assertdoc.inquiry.fixes import float_ideas, length_ideas, limit_ideas, stray_ideas, value_ideas
from assertdoc.inquiry.fixes.arithmetic_edits import arithmetic_edits
from assertdoc.inquiry.fixes.carried_state import carried_state
from assertdoc.inquiry.fixes.ideas import Idea, Support, place_of
from assertdoc.inquiry.fixes.last_resort import where_to_look
from assertdoc.inquiry.fixes.seen_mistakes import another_tokenizer, seen_mistakes
from assertdoc.inquiry.fixes.small_edits import small_edits
from assertdoc.inquiry.fixes.survey_facts import Case

_SPOILT = {
    "rounded",
    "wrapped",
    "unwritten",
    "blended",
    "reapplied",
    "from-flat-places",
    "empty-count",
    "before-the-first",
}
_SILENCERS = (
    length_ideas.too_long,
    value_ideas.numbered_from_elsewhere,
    value_ideas.numbered_with_gaps,
    value_ideas.on_the_far_edge,
    value_ideas.marker,
    stray_ideas.strays,
    limit_ideas.too_small,
)
_MOST_GUESSES = 6  # Of each kind of support.


def ranked_ideas(case: Case) -> list[Idea]:
    if "index" in case.traits and "lowest-integer" not in case.traits:
        ideas = [*seen_mistakes(case), *length_ideas.outgrown(case), *small_edits(case), *arithmetic_edits(case)]
        doubts = [*_spoilt_by_an_op(case), *carried_state(case), *another_tokenizer(case)]
        # Each describes other counts, so the first that applies is the reading.
        ideas += doubts or next(filter(None, (list(read(case)) for read in _SILENCERS)), [])
    else:
        ideas = list(float_ideas.not_finite(case)) or list(float_ideas.not_a_probability(case))
    ranked = []
    for support in Support:
        ranked += [idea for idea in ideas if idea.support is support and (idea.changes or idea.place)][:_MOST_GUESSES]
    cause = "label-range" if case.is_label and "classes" not in case.traits else None
    return [replace(idea, cause=idea.cause or cause) for idea in (*ranked, where_to_look(case))]


def _spoilt_by_an_op(case: Case) -> Iterator[Idea]:
    """The trail of torch ops shows which one made the value bad, and the rules say how."""
    if case.rule and not case.traits.isdisjoint(_SPOILT):
        site = case.origin.changes[-1].site if case.origin.changes else case.origin.site
        yield Idea((), case.rule.fix, place_of(site), support=Support.PLACE)
