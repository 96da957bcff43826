"""A trial's tallies, added up for the check that failed."""

from collections import Counter

from assertdoc.protocol.facts import FaultFacts
from assertdoc.protocol.survey import Tallies, Tally
from assertdoc.protocol.way import Way
from assertdoc.replay.evidence import Evidence
from assertdoc.replay.fix_result import Counts, Coverage
from assertdoc.replay.result import user_frame
from assertdoc.replay.trial import TrialResult

_SAME_OP = {"cross_entropy": "nll_loss"}


def has_ended(result: TrialResult) -> bool:
    return not result.was_ended and result.problem is None and result.trial.way is not Way.PLAYBACK


class Sums:
    def __init__(self, evidence: Evidence, fault: FaultFacts, is_edited: bool = False) -> None:
        """An edit may move the failing line, and change its bound."""
        latest = {answer.process: answer for answer in evidence.answers if isinstance(answer, Tallies)}
        self.processes = list(latest.values())
        self.all = [tally for tallies in self.processes for tally in tallies.checks]
        self.idle = [layer for tallies in self.processes for layer in tallies.idle]
        self.head = next((tallies.head for tallies in self.processes if tallies.head), None)
        found, frame = fault.violation, user_frame(fault.stack)

        def is_own(tally: Tally) -> bool:
            if tally.op != _SAME_OP.get(found.op, found.op) or tally.argument != found.argument:
                return False
            if tally.line is None or frame is None:
                return tally.line is frame
            if is_edited:
                return (tally.line.file, tally.line.function) == (frame.file, frame.function)
            return (tally.line.file, tally.line.line) == (frame.file, frame.line) and tally.bound in (None, found.bound)

        self.own = list(filter(is_own, self.all))
        # Training and evaluation often call one loss or table from different lines, each with its own dataset.
        kinds, feeds = {(t.op, t.argument, t.bound) for t in self.own}, {tally.feed for tally in self.own}
        alike = [t for t in self.all if (t.op, t.argument, t.bound) in kinds and t.feed not in feeds]
        lines = {tally.feed: tally.line for tally in alike}
        self.pooled = self.own + [tally for tally in alike if tally.line == lines[tally.feed]]
        self.passed = [tally for tally in self.pooled if not tally.failed_at]
        # Evaluation, or the loss of a language model, meets the same values at another line.
        self.failed = [tally for tally in self.all if tally.failed_at and tally.bound in (None, found.bound)]
        # Users and items each have a table, and one mistake is often made for both.
        self.other_tables = [t for t in self.all if t.failed_at and t.op == found.op and t not in self.failed]

    @property
    def calls(self) -> int:
        return sum(tally.calls for tally in self.own)

    @property
    def calls_of_one_table(self) -> int:
        """After an edit, the check's function may hold other lookups that pass for it."""
        calls = Counter[object]()
        for tally in self.own:
            calls[tally.line and (tally.line, tally.bound)] += tally.calls  # With no line, all are counted as one.
        return max(calls.values(), default=0)

    @property
    def calls_to_fault(self) -> int | None:
        """At most, over all the datasets."""
        first = min((tally for tally in self.own if tally.failed_at), key=lambda tally: tally.feed, default=None)
        if first is None:
            return None
        return sum(tally.calls for tally in self.own if tally.feed < first.feed) + (first.failed_at or 0)

    @property
    def has_come_round(self) -> bool:
        """A dataset has begun its second pass, so the evaluation that follows an epoch has run too."""
        return any(each.is_repeated for tallies in self.processes for each in tallies.passes)

    def coverage(self, has_ended: bool, seconds: float) -> Coverage:
        """Over every dataset, if the check itself is gone."""
        feeds = {tally.feed for tally in self.pooled} or {n for t in self.processes for n in range(len(t.passes))}
        passes = [(n, each) for tallies in self.processes for n, each in enumerate(tallies.passes) if n in feeds]
        lengths = dict.fromkeys(feeds) | {number: each.length for number, each in passes}
        samples, of = sum(each.samples for _, each in passes), sum(filter(None, lengths.values()))
        lengths.pop(-1, None)  # Calls before the first batch.
        if not samples or not all(lengths.values()):
            return Coverage(samples or None, None, self.calls, has_ended)
        is_whole = all(each.is_whole for _, each in passes) or samples >= of
        return Coverage(min(samples, of), of, self.calls, is_whole, None if is_whole else seconds * of / samples)

    def counts(self, coverage: Coverage) -> Counts:
        values = Counter[float]()
        for tally in self.pooled:
            values.update(dict(tally.counts))
        return Counts(
            total=sum(tally.total for tally in self.pooled),
            bad=sum(tally.bad for tally in self.pooled),
            low=min((tally.low for tally in self.pooled if tally.low is not None), default=None),
            high=max((tally.high for tally in self.pooled if tally.high is not None), default=None),
            kinds=max([len(values), *(tally.kinds for tally in self.pooled)]),
            values=values,
            coverage=coverage,
        )
