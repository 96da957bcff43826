"""The two experiments that prove a record. Neither needs the bad sample to stay at its step.

To *mark* cells is to give each another bad number: the one that reaches the check names its cell. To *mend* records is
to make them ordinary: the job must pass with all suspects mended, and fail with all but one.
"""

import collections
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from assertdoc.common.stored_values import value_of
from assertdoc.protocol.clues import Clues, ListBadValues
from assertdoc.protocol.facts import FaultFacts, Number, Undecided
from assertdoc.protocol.reasons import Reason
from assertdoc.protocol.way import Way
from assertdoc.records.data_files import DataFile, DataFiles, Found
from assertdoc.records.model import Edit, Unreadable
from assertdoc.replay.fault_sites import Site, line_of
from assertdoc.replay.monitor import Monitor
from assertdoc.replay.result import Replay
from assertdoc.replay.session import Session
from assertdoc.replay.trial import Trial, TrialResult

Mend = Callable[[Found], Edit | None]
Edits = Sequence[tuple[Found, Edit | None]]

MOST_TRIALS = 12
_MOST_TRIALS_FOR_ALL = 40
_LATE_STEP = 50
_SLOW_SECONDS = 30
_LONG_PASS = 200  # Batches.
_STEPS_WITHOUT_A_LOADER = 1000
_GOOD_ENDS = (Reason.MAX_STEPS, Reason.SIFTED, Reason.UNJUDGED)


def is_alike(one: FaultFacts, other: FaultFacts) -> bool:
    """As the faults are that one kind of bad record causes in training and in validation."""
    ours, theirs = (
        (each.family, each.bound, each.value if isinstance(each.value, str) else (each.value or 0) < 0)
        for each in (one.violation, other.violation)
    )
    return ours == theirs


def _mended(suspects: Sequence[Found], kept: Sequence[Found], mend: Mend) -> Edits:
    kept_ids = set(map(id, kept))
    return [(found, mend(found)) for found in suspects if id(found) not in kept_ids]


def _split(suspects: Sequence[Found]) -> list[Sequence[Found]]:
    """By their kind of file and their columns, since a job may use only some. Or else in halves."""
    kinds = collections.defaultdict[object, list[Found]](list)
    for found in suspects:
        kinds[found.file.group, frozenset(column for column, _ in found.cells)].append(found)
    return [*kinds.values()] if len(kinds) > 1 else [suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]]


class RecordTrials:
    def __init__(self, session: Session, replay: Replay, fault: FaultFacts, files: DataFiles) -> None:
        self._session, self._replay, self._fault, self._clues = session, replay, fault, fault.clues or Clues()
        self._files, self._left, self._needs_maths = files, MOST_TRIALS, not isinstance(fault.violation.value, int)
        is_slow = replay.trial_seconds > _SLOW_SECONDS and not self._needs_maths
        self._way = Way.SKIM if replay.way is Way.PLAYBACK or (is_slow and not replay.way.skims) else replay.way
        self.were_conclusive = True  # Every trial that was asked for ran, on the changed files, to an answer.

    def by_marking(self, holders: Sequence[Found]) -> Found | None:
        """The holders have the same number in the same column."""
        fault, old, count = self._fault, self._fault.violation, len(holders)
        value: Any = old.value
        stored: Any = holders[0].cells[0][1]
        # Beyond `count`, since ids that are ranks move by up to that much. A byte of 255 can only go down.
        sign = (
            -1 if value < 0 or (stored <= 255 < stored + 2 * count + 1 and value - 2 * count > (old.bound or 1)) else 1
        )
        marks = {sign * (count + 1 + number): found for number, found in enumerate(holders)}
        edits = [(found, {found.cells[0]: stored + mark}) for mark, found in marks.items()]
        # A mark may change a table's size, and with that the shuffle. Then the batch is asked for.
        asked = [(self._clues.batch,)] if self._clues.batch else []
        is_asked_at_once = not 0 < (fault.step or 0) <= _LATE_STEP or self._replay.way is Way.PLAYBACK
        for watch in asked if asked and is_asked_at_once else [(), *asked]:
            result = self._run(edits, watch=watch)
            new = result and self._fault_in(result)
            if not new or not isinstance(new.violation.value, int | float):
                self.were_conclusive = False
                return None
            if count == 1 or (new.violation.position == old.position and self._is_same_sample(new)):
                shift = new.violation.value - value
                return marks.get(round(shift)) if abs(shift - round(shift)) < 0.01 else None
        return None

    def all_by_marking(self, holders: Sequence[Found], offset: float) -> list[Found]:
        """Those whose marks reach the check in a run that goes on past its faults."""
        check = self._fault.violation
        if len({value for found in holders for _, value in found.cells}) > 1:
            # A job may drop or replace one value, such as -1, and a mark in its place would get past that.
            met = self._bad_values_with(())
            holders = [f for f in holders if any(value_of(float(value) + offset) in met for _, value in f.cells)]
        bad_numbers = itertools.filterfalse(check.allows, itertools.count((check.bound or 1) + 1))
        marks = dict(zip(bad_numbers, holders, strict=False))
        seen = self._bad_values_with([(f, dict.fromkeys(f.cells, mark - offset)) for mark, f in marks.items()])
        return [found for mark, found in marks.items() if mark in seen]

    def _bad_values_with(self, edits: Edits) -> set[Number]:
        sites = self._sites_with(edits, ListBadValues())
        return {value for site in sites if self._is_same_site(site.first) for value in site.bad_values}

    def by_mending(self, suspects: Sequence[Found], mend: Mend) -> Found | None:
        """One that causes the fault by itself. The likeliest is tried first, and then halves."""
        if not suspects or self._fails_with(suspects, (), mend) is not False:
            return None
        if len(suspects) == 1 and self._whole_way() is self._replay.way:
            return suspects[0]  # The first run was the trial that left it as it is.
        part, rest = suspects[:1], suspects[1:]
        while part and (fails := self._fails_with(suspects, part, mend)) is not None:
            if fails and len(part) == 1:
                return part[0]
            left = part if fails else rest
            part, rest = left[: (len(left) + 1) // 2], left[(len(left) + 1) // 2 :]
        return None

    def all_by_mending(self, suspects: Sequence[Found], mend: Mend) -> list[Found]:
        """Those that cause such faults, at this line or another, given that mending all cures them.

        A part is guilty throughout if, left in, it fails as many samples as it has records. Others are split.
        """
        self._left, guilty, parts = _MOST_TRIALS_FOR_ALL, list[Found](), [(suspects, self._replay.sites)]
        while parts:
            part, sites = parts.pop()
            ours = [site for site in sites if is_alike(site.first, self._fault)]
            failing = {(site.dataset, index) for site in ours for index in site.samples}
            if ours and len(part) in (1, len(failing)):
                guilty += part
            elif ours:
                parts += [(kept, self._sites_with(_mended(suspects, kept, mend))) for kept in _split(part)]
        return guilty

    def _sites_with(self, edits: Edits, *watch: object) -> tuple[Site, ...]:
        """Of a run that goes as far past its faults as the first did."""
        limits = {"max_steps": self._session.options.max_steps, "way": self._replay.way}
        result = self._run(edits, goes_on=True, watch=watch, **limits)
        return result.evidence.sites.summary() if result else ()

    def _whole_way(self) -> Way:
        return Way.SIFT if (self._clues.batches or 0) > _LONG_PASS and not self._needs_maths else self._way

    def _fails_with(self, suspects: Sequence[Found], kept: Sequence[Found], mend: Mend) -> bool | None:
        """None if the trial does not tell. It runs two passes beyond the fault, since a change may reorder samples."""
        way, batches = self._whole_way(), self._clues.batches
        steps = (self._fault.step or 0) + (2 * batches + 2 if batches else _STEPS_WITHOUT_A_LOADER)
        result = self._run(_mended(suspects, kept, mend), way=way, max_steps=None if way is Way.SIFT else steps)
        if result is not None and self._fault_in(result):
            return True
        problem = result and result.problem
        has_ended_well = problem is None or (isinstance(problem, Undecided) and problem.reason in _GOOD_ENDS)
        if result is not None and result.saw_the_changes and has_ended_well:
            return False
        self.were_conclusive = False
        return None

    def _run(self, edits: Edits, goes_on: bool = False, **trial: Any) -> TrialResult | None:
        session, by_file = self._session, collections.defaultdict[DataFile, dict[Any, Any]](dict)
        for (file, record, _), edit in edits:
            for number in range(record.number, (record.last_line or record.number) + 1):
                by_file[file][record.part, number] = edit
        # The job would write such a file again, over the change.
        if self._left <= 0 or session.must_stop or any(file.actual != file.read.path for file in by_file):
            return None

        def watch(_: Trial, monitor: Monitor) -> bool:
            session.observer.working(session.seconds, "trying a record")
            return not goes_on and any(map(self._is_same_site, monitor.evidence.faults))

        with tempfile.TemporaryDirectory(dir=session.folder) as folder:
            files = {file.read.path: Path(folder, str(number)) for number, file in enumerate(by_file)}
            try:
                for file, changes in by_file.items():
                    self._files.rewrite(file, changes, files[file.read.path])
            except Unreadable:
                return None
            self._left -= 1
            trial = {"way": self._way, "seconds": max(60, 4 * self._replay.trial_seconds), **trial}
            return session.run(session.trial(files=files, keep_going=True, **trial), watch)

    def _fault_in(self, result: TrialResult) -> FaultFacts | None:
        return next(filter(self._is_same_site, result.evidence.faults), None)

    def _is_same_site(self, other: FaultFacts) -> bool:
        ours, theirs = (
            (line_of(f.stack), f.module, f.violation.op, f.violation.argument) for f in (self._fault, other)
        )
        return ours == theirs

    def _is_same_sample(self, other: FaultFacts) -> bool:
        sample = self._fault.sample
        return other.sample.index == sample.index if sample and other.sample else other.step == self._fault.step
