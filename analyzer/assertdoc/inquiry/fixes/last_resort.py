"""Where to look when no change is known."""

import ast

from assertdoc.inquiry.fixes.growth_evidence import has_a_chosen_size, miscomputed
from assertdoc.inquiry.fixes.ideas import Idea, Support, say
from assertdoc.inquiry.fixes.survey_facts import Case


def where_to_look(case: Case) -> Idea:
    is_beyond = "index" in case.traits and case.high > case.bound
    if is_beyond and (idea := _kept_in_part(case) or miscomputed(case) or _places_in_something_else(case)):
        return idea
    if case.rule and not (case.is_label or case.is_table):
        return Idea((), case.rule.fix, case.made_at, support=Support.PLACE)
    summary = say("Check what this line reads or computes: the values must fit 0..{}.", case.bound - 1)
    return Idea((), summary, case.made_at, support=Support.PLACE)


def _kept_in_part(case: Case) -> Idea | None:
    """The tensor is a selection of another's rows, and the values still number those."""
    picks = [part for node in case.limit.line for part in ast.walk(node) if isinstance(part, ast.Subscript)]
    for pick in picks if case.limit.line is not case.line and not case.is_label else ():
        rows = next(iter(case.seen(pick.value).shape), None)
        if case.seen(pick).shape[:1] == (case.bound,) and case.is_filled(rows):
            why = "The values number the {} rows of {}, and this line keeps {} of them."
            why_there = say(why, rows, case.code.text(pick.value), case.bound)
            summary = say("Renumber the values to the rows that are kept, and drop those that name another.")
            return Idea(why_there, summary, case.code.place(pick), support=Support.PLACE)
    return None


def _places_in_something_else(case: Case) -> Idea | None:
    """The scores have a column for each token, row or example at hand, so a label must be a place among those."""
    if not case.is_label or has_a_chosen_size(case):
        return None
    functions = filter(None, map(case.code.function_of, case.makers[:1]))
    results = [node for function in functions for node in ast.walk(function) if isinstance(node, ast.Return)]
    place = case.code.place(results[-1]) if results and not case.are_sample_numbers else case.checked_at
    why = say("No layer sets the {} columns of the scores, and the labels number something larger.", case.bound)
    summary = "Turn each label into its place among those columns."
    summary += " For a batch's own rows, that is `torch.arange(len(labels))`." * case.are_sample_numbers
    return Idea(why, say(summary), place, support=Support.PLACE)
