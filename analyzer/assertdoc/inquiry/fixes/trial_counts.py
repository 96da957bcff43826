"""Judges a change by what reached the check in its trial. To get past the fault is not enough."""

import os
from typing import Literal, NamedTuple

from assertdoc.inquiry.fixes.limit_settings import Change
from assertdoc.inquiry.fixes.survey_facts import Case
from assertdoc.inquiry.fixes.tally_sums import Sums, has_ended
from assertdoc.protocol.facts import Undecided
from assertdoc.protocol.reasons import Reason
from assertdoc.protocol.survey import FileUse
from assertdoc.replay.fix_result import Coverage
from assertdoc.replay.result import ScriptError
from assertdoc.replay.trial import TrialResult

_MOST_UNUSED = 0.2
_MOST_UNUSED_BELOW = 0.5  # A length is seldom near 0.


class Passed(NamedTuple):
    coverage: Coverage
    unused: float = 0  # The share of the entries that lie outside the values' range, for a change that must fill them.
    later_error: str | None = None  # The type of one that the job meets without the change too.


Outcome = Passed | Literal[False] | None  # None if the trial showed nothing.


def is_past_the_fault(case: Case, sums: Sums, change: Change) -> bool:
    return change.ends_the_check or sums.calls_of_one_table >= (case.sums.calls_to_fault or 0) - change.dropped


def judge(case: Case, change: Change, result: TrialResult) -> Outcome:
    problem, evidence, before = result.problem, result.evidence, case.later_problem
    later_error = None
    if isinstance(problem, ScriptError) and isinstance(before, ScriptError) and _is_same(problem, before):
        later_error, problem = problem.type, None
    is_cut_short = isinstance(problem, Undecided) and problem.reason in (Reason.TIMEOUT, Reason.RECORDING_SOUND)
    if evidence.faults or (problem is not None and not isinstance(problem, Undecided)):
        return False
    if not result.saw_the_changes or (problem is not None and not is_cut_short):
        return None
    sums, is_over = Sums(evidence, case.fault, is_edited=True), has_ended(result)
    coverage = sums.coverage(is_over, result.seconds)
    if change.ends_the_check:
        return Passed(coverage) if is_over or evidence.progress.steps > (case.fault.step or 0) else None
    if not is_past_the_fault(case, sums, change):
        return False if is_over and not evidence.unjudged else None
    written = {os.path.realpath(use.file) for use in result.answers(FileUse) if use.is_written}
    has_counted = is_over or (sums.has_come_round and bool(coverage.of and case.counts.coverage.of))
    if has_counted and _avoids_data(case, change, coverage) and written.isdisjoint(change.stale):
        return False
    if not _does_what_it_says(case, change, sums, coverage):
        return False
    unused = _unused(case, sums) if change.must_fill else 0
    return False if unused is None else Passed(coverage, unused, later_error)


def _is_same(one: ScriptError, other: ScriptError) -> bool:
    return one.type == other.type and [f.function for f in one.stack] == [f.function for f in other.stack]


def _avoids_data(case: Case, change: Change, now: Coverage) -> bool:
    before = case.counts.coverage
    return (now.of or 0) + change.dropped < before.of if before.of else now.calls < before.calls and not change.dropped


def _does_what_it_says(case: Case, change: Change, sums: Sums, coverage: Coverage) -> bool:
    if change.raises_the_limit:  # A setting of the same value may have changed the data instead.
        earlier = {(t.line, t.op, t.argument, t.bound) for t in case.sums.all}  # Another table may be larger already.
        return any((t.bound or 0) > case.bound and (t.line, t.op, t.argument, t.bound) not in earlier for t in sums.own)
    same = [
        tally
        for tally in sums.own
        if tally.bound in (None, case.bound) or (change.renumbers and tally.bound == case.bound + 1)
    ]
    if change.renumbers and min((tally.low or 0 for tally in same), default=0) < 0:  # Indexing would let it wrap.
        return False
    if not (change.renumbers or change.must_fill) or not same or not coverage.is_whole or not case.bound:
        return True
    # Values that were different must stay so. Those that are made anew need only be as many, and about as varied.
    before, now = case.counts, sums.counts(coverage)
    kinds = min(before.kinds, case.bound)
    is_exact = change.renumbers and before.coverage.is_whole
    if is_exact and now.total == before.total and now.kinds == len(now.values):
        return sorted(now.values.values()) == sorted(before.values.values())
    return now.total >= before.total * (1 - _MOST_UNUSED) and now.kinds >= (kinds if is_exact else kinds / 2)


def _unused(case: Case, sums: Sums) -> float | None:
    """Values that are right for a table reach both of its ends. Many wrong ones merely fit inside it: then None."""
    sound = {(tally.bound, tally.low, tally.high) for tally in case.sums.all if not tally.failed_at}
    spans: dict[int, tuple[float, float]] = {}
    for tally in [each for each in sums.own if (each.bound, each.low, each.high) not in sound] or sums.own:
        if tally.bound and tally.low is not None and tally.high is not None:
            low, high = spans.get(tally.bound, (tally.low, tally.high))
            spans[tally.bound] = min(low, tally.low), max(high, tally.high)
    gaps = [((bound - 1 - high) / bound, max(low, 0) / bound) for bound, (low, high) in spans.items()]
    above, below = min(gaps, key=sum, default=(1, 1))
    return above + below if above <= _MOST_UNUSED and below <= _MOST_UNUSED_BELOW else None
