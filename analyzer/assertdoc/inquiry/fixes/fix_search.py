"""The step from a fault to its fix: one survey of the job, and then a trial of each likely change."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from assertdoc.inquiry.fixes.ideas import Idea
from assertdoc.inquiry.fixes.limit_settings import Change
from assertdoc.inquiry.fixes.patches import changed_lines, patch_of
from assertdoc.inquiry.fixes.project_code import Code
from assertdoc.inquiry.fixes.ranking import ranked_ideas
from assertdoc.inquiry.fixes.survey_facts import Case
from assertdoc.inquiry.fixes.tally_sums import Sums
from assertdoc.inquiry.fixes.trial_counts import Outcome, Passed, is_past_the_fault, judge
from assertdoc.protocol.facts import FaultFacts
from assertdoc.protocol.survey import Survey
from assertdoc.protocol.way import Way
from assertdoc.replay.fix_result import Fix, LimitSource, Place, Remedy
from assertdoc.replay.monitor import Monitor
from assertdoc.replay.result import Replay
from assertdoc.replay.session import Session
from assertdoc.replay.trial import Trial

Outcomes = dict[Change, Outcome]

_LEAST_SECONDS = 60
_TIMES_THE_FAULT = 5
_SURVEY_SHARE = 0.45
_CLEAN_UP_SECONDS = 3
_USUAL_FIXES = 3  # That are tried side by side.
_LAST_LAP_SECONDS = 4  # A job that has passed over its data gets this long to reach the code after its loop.


def prepare_fix(session: Session, replay: Replay) -> Replay:
    """The search's trials can start up while other questions are asked."""
    if isinstance(fault := replay.verdict, FaultFacts) and _is_wanted(session):
        _Search(session, replay, fault).expect_trials()
    return replay


def find_fix(session: Session, replay: Replay) -> Replay:
    if not isinstance(fault := replay.verdict, FaultFacts) or not _is_wanted(session):
        return replay
    return replace(replay, remedy=_Search(session, replay, fault).run())


def _is_wanted(session: Session) -> bool:
    return session.options.fix_seconds != 0 and not session.options.pdb and session.may_rerun and not session.must_stop


class _Search:
    def __init__(self, session: Session, replay: Replay, fault: FaultFacts) -> None:
        self._session, self._replay, self._fault = session, replay, fault
        self._began, self._trials, self._rejected = session.seconds, 0, 0
        self._budget = session.options.fix_seconds or max(_LEAST_SECONDS, _TIMES_THE_FAULT * replay.trial_seconds)
        found, origin = fault.violation, fault.origin
        earlier = tuple(c.before for c in origin.changes if c.before is not None and c.op == "cast") if origin else ()
        self._question = Survey(found.value, earlier, found.bound)
        self._needs_maths = found.bound is None or bool(fault.non_finite) or bool(origin and origin.layer)
        self._may_sift = not self._needs_maths
        self._way: Way = Way.SIFT if replay.way is Way.PLAYBACK else replay.way  # A recording has only a few batches.
        self._done_at: dict[Monitor, float] = {}

    @property
    def _seconds_left(self) -> float:
        return self._budget - _CLEAN_UP_SECONDS - (self._session.seconds - self._began)

    def expect_trials(self) -> None:
        self._session.expect([self._trial(keep_going=True), *[self._trial()] * _USUAL_FIXES])

    def run(self) -> Remedy:
        case = self._survey()
        remedy = Remedy() if case is None else self._try_ideas(case)
        stop, seconds = self._session.must_stop, self._session.seconds - self._began
        unfinished = stop.detail if stop else None if case else "the fault did not come back in the time allowed"
        return replace(remedy, unfinished=unfinished, trials=self._trials, rejected=self._rejected, seconds=seconds)

    def _survey(self) -> Case | None:
        fault = self._fault
        sites = [fault.origin and fault.origin.site, fault.limit and fault.limit.site]
        code = Code(self._replay.project, [*reversed(fault.stack), *(s.user for s in sites if s and s.user)])
        files = code.instrumented()
        while self._seconds_left > self._replay.trial_seconds:
            seconds = max(self._seconds_left * _SURVEY_SHARE, min(1.5 * self._replay.trial_seconds, self._seconds_left))
            trial = self._trial(files=files, keep_going=True, seconds=seconds)
            self.expect_trials()
            doing = "counting the values over all the data"
            results = list(self._session.run_together([trial], lambda: doing, self._watch_survey))  # noqa: B023
            if not results:
                break
            result, self._trials = results[0], self._trials + 1
            sums = Sums(result.evidence, fault)
            if sums.calls_to_fault is None:
                if self._way is not self._replay.way:
                    self._way, self._may_sift = self._replay.way, False
                elif files:
                    files = {}  # Some jobs read their own source.
                else:
                    break
            elif result.was_ended and self._is_too_slow(trial, sums, result.seconds):
                self._way = Way.SIFT
            else:
                return Case(self._replay, fault, code, result)
        return None

    def _trial(self, **changes: object) -> Trial:
        return self._session.trial(way=self._way, watch=(self._question,), max_steps=None, **changes)

    def _watch_survey(self, trial: Trial, monitor: Monitor) -> bool:
        sums = Sums(monitor.evidence, self._fault)
        if sums.calls_to_fault is None:
            return False
        is_done = sums.has_come_round or (self._needs_maths and sums.calls > sums.calls_to_fault + 200)
        return self._is_too_slow(trial, sums, monitor.seconds) or self._is_past(monitor, is_done)

    def _is_too_slow(self, trial: Trial, sums: Sums, seconds: float) -> bool:
        """Whether a sift should count in its place. Start-up is no guide to the pace, so this waits a little."""
        running = seconds - self._replay.trial_seconds
        if trial.way is not Way.FULL or not self._may_sift or running < _LAST_LAP_SECONDS + 1 or sums.has_come_round:
            return False
        needed = sums.coverage(False, running).seconds_needed
        return needed is not None and needed > (trial.seconds or math.inf)

    def _is_past(self, monitor: Monitor, is_done: bool) -> bool:
        return is_done and monitor.seconds > self._done_at.setdefault(monitor, monitor.seconds) + _LAST_LAP_SECONDS

    def _try_ideas(self, case: Case) -> Remedy:
        ideas, outcomes = ranked_ideas(case), Outcomes()
        while self._try_next(case, ideas, outcomes):
            pass
        self._rejected = sum(outcome is False for outcome in outcomes.values())
        standing = list(_standing(ideas, outcomes))
        passed = [(outcome, idea, change) for idea, change in standing if change and (outcome := outcomes.get(change))]
        passed.sort(key=lambda each: (not each[1].is_a_guess, each[0].unused))  # A larger table passes in any case.
        outcome, idea, change = passed[0] if passed else (None, *standing[-1])
        fixes = [_fix(case, idea, change, outcome)]
        if fixes[0] and idea.otherwise:
            fixes += [_fix(case, *other, None) for other in _standing([idea.otherwise], outcomes)]
        makers = [] if any(birth.op for birth in case.fault.non_finite) else case.makers  # The op is known already.
        made_at = (case.code.place(makers[0]), case.code.text(makers[0])) if makers else None
        limit = _limit(case, fixes[0] if outcome and change and change.raises_the_limit else None)
        return Remedy(case.counts, limit, made_at, idea.cause, idea.why, tuple(filter(None, fixes)))

    def _try_next(self, case: Case, ideas: list[Idea], outcomes: Outcomes) -> bool:
        """Tries one change of each idea that may come first, for as long as that is so. Says whether it tried any."""
        started: dict[int, tuple[Trial, Change]] = {}

        def untried() -> list[Change]:
            standing = list(_standing(ideas, outcomes))
            if any(change and outcomes.get(change) for _, change in standing[:-1]):  # Only a closer fit can beat it.
                standing = [(idea, change) for idea, change in standing if idea.is_a_guess]
            elif self._seconds_left < 2 * self._replay.trial_seconds and standing[-1][1]:  # It would be shown untried.
                standing = standing[-1:] + standing[:-1]
            return [change for _, change in standing if change and change not in outcomes]

        def trials() -> Iterator[Trial]:
            for change in untried():
                if self._seconds_left > self._replay.trial_seconds / 2 and change in untried():
                    files = {**change.contents(), **dict.fromkeys(change.stale)}
                    command = change.command or self._session.command
                    trial = self._trial(files=files, command=command, seconds=self._seconds_left)
                    started[id(trial)], self._trials = (trial, change), self._trials + 1
                    yield trial

        def watch(trial: Trial, monitor: Monitor) -> bool:
            sums = Sums(monitor.evidence, self._fault, is_edited=True)
            is_done = sums.has_come_round and is_past_the_fault(case, sums, started[id(trial)][1])
            return self._is_past(monitor, is_done)

        results = self._session.run_together(trials(), lambda: f"trying fix {len(outcomes) + 1}", watch)
        with contextlib.closing(results):
            for result in results:
                change = started[id(result.trial)][1]
                outcomes[change] = judge(case, change, result)
                if not untried():
                    break
        return bool(started)


def _standing(ideas: list[Idea], outcomes: Outcomes) -> Iterator[tuple[Idea, Change | None]]:
    """The ideas that no trial has refuted, each with its best change, up to the first that none after it can beat."""
    for idea in ideas:
        change = next((change for change in idea.changes if outcomes.get(change) is not False), None)
        outcome = outcomes.get(change) if change else None
        if change or idea.keeps_place or not idea.changes:
            yield idea, change
            if not idea.is_a_guess or (outcome and not outcome.unused):
                return


def _fix(case: Case, idea: Idea, change: Change | None, passed: Passed | None) -> Fix | None:
    if change is None:
        return Fix(idea.summary, idea.place) if idea.place else None
    changed = change.contents()
    place = Place(flag=change.flag) if change.flag else change.edits[0].place if change.edits else idea.place
    patch, shown = patch_of(changed, change.stale, case.code.project) or None, tuple(changed_lines(changed))
    fix = Fix(idea.summary, place or Place(), shown, patch, change.command)
    if passed is None:
        return fix
    return replace(fix, passed=passed.coverage, later_error=passed.later_error)


def _limit(case: Case, raised_by: Fix | None) -> LimitSource | None:
    """Where several places could set it, only a trial tells which does."""
    knobs = [knob for _, knob in case.limit.knobs]
    for knob in [*knobs, *case.limit.untraced_knobs] if raised_by else ():
        if raised_by and knob.place == raised_by.place:
            return LimitSource(knob.place, knob.text, is_proved=True, key=knob.key)
    if len(case.limit.sources) != 1:
        return None
    node = case.limit.sources[0].node
    place, text = (knobs[0].place, knobs[0].text) if knobs else (case.code.place(node), case.code.text(node))
    return LimitSource(place, text, is_proved=False, key=knobs[0].key if knobs else None)
