"""The trial that the user is shown, a skim's checks on it, and the Replay that comes of them."""

import os
import shutil
from dataclasses import replace

from assertdoc.protocol.facts import FaultFacts, Undecided
from assertdoc.protocol.reasons import Doubt
from assertdoc.protocol.sift_messages import WaitForLoaders
from assertdoc.replay import served_request, sifting
from assertdoc.replay.kernel_assert import find_kernel_assert
from assertdoc.replay.missing_software import for_want_of
from assertdoc.replay.monitor import Monitor
from assertdoc.replay.result import ExtraRuns, KernelAssert, Replay, ScriptError
from assertdoc.replay.session import Session, Watcher
from assertdoc.replay.skim.extra_runs import check_stand_ins, needs_extra_runs
from assertdoc.replay.trial import Trial, TrialResult
from assertdoc.replay.verdict import why_it_ended

_TAIL_LINES = 10


def run_alone(session: Session, trial: Trial) -> Replay:
    return conclude(session, sift(session, trial, lambda _, monitor: show_progress(session, monitor)))


def sift(session: Session, trial: Trial, watcher: Watcher) -> TrialResult:
    """Runs the trial. If it skipped batches and left a loader unread, that may wait for a count of them."""
    result = session.run(trial, watcher)
    if result.was_ended or not _left_a_loader(result) or session.must_stop:
        return result
    session.observer.loader_unread(result.evidence.progress, sifting.BUDGET_SECONDS)
    patient = session.run(replace(trial, watch=(WaitForLoaders(),), seconds=sifting.BUDGET_SECONDS), watcher)
    is_better = bool(patient.evidence.faults) or not (patient.ending.stopped or _left_a_loader(patient))
    discard(result if is_better else patient)
    return patient if is_better else result


def _left_a_loader(result: TrialResult) -> bool:
    events = sifting.events_in(result.evidence.circumstances)
    return not result.evidence.faults and any(each.event == "uncounted" for each in events)


def conclude(session: Session, result: TrialResult) -> Replay:
    """Checks what hangs on a skim's made-up values."""
    every_fault = session.options.keep_going
    stopped_at_a_fault = bool(result.evidence.faults) and not every_fault
    session.request = served_request.keep(result)
    if stopped_at_a_fault and needs_extra_runs(result):
        session.observer.sifted(as_replay(session, result), None)
    extra_runs = check_stand_ins(session, result, every_fault)
    if stopped_at_a_fault and not (result.evidence.faults or result.evidence.undecided):
        # A stand-in had caused that fault, and a real one may lie beyond.
        first, again = result, replace(result.trial, keep_going=True)
        result = session.run(again, lambda _, monitor: show_progress(session, monitor))
        session.request = served_request.keep(result)
        discard(first)
        extra_runs = check_stand_ins(session, result, every_fault)
    return as_replay(session, result, extra_runs)


def discard(result: TrialResult) -> None:
    shutil.rmtree(os.path.dirname(result.output), ignore_errors=True)


def show_progress(session: Session, *monitors: Monitor) -> None:
    """The first is the run that has the job's ports."""
    first, observer = monitors[0], session.observer
    observer.stopped(first.job.stops)
    if first.awaits_requests:
        observer.serving(session.seconds, first.ports)
    else:
        reached = {monitor.way: monitor.evidence.progress for monitor in monitors}
        observer.running(session.seconds, reached, first.evidence.torch is not None)


def as_replay(session: Session, result: TrialResult, extra_runs: ExtraRuns | None = None) -> Replay:
    evidence, tail, options = result.evidence, result.ending.output_tail, session.options
    verdict = _verdict(result)
    doubts = sifting.doubts_in(evidence.circumstances)
    doubts += (Doubt.STAND_INS,) if extra_runs and extra_runs.unfinished else ()
    return Replay(
        command=session.command,
        options=options,
        project=os.getcwd(),
        verdict=verdict,
        progress=evidence.progress,
        seconds=session.seconds,
        exit_status=result.ending.status,
        torch=evidence.torch,
        substitutions=tuple(evidence.substitutions.values()),
        shield=result.shield,
        output=result.output,
        output_tail=tuple(line for line in tail.splitlines() if line.strip())[-_TAIL_LINES:],
        printed_traceback="Traceback (most recent call last)" in tail,
        circumstances=tuple(evidence.circumstances),
        kept=result.kept,
        unjudged=evidence.unjudged_checks(),
        sites=evidence.sites.summary() if options.keep_going else (),
        cut_short=why_it_ended(evidence, result.ending) if options.keep_going else None,
        extra_runs=extra_runs,
        way=result.trial.way,
        trial_seconds=result.seconds,
        doubts=doubts if isinstance(verdict, FaultFacts) else (),
        request=served_request.keep(result),
    )


def _verdict(result: TrialResult) -> FaultFacts | KernelAssert | ScriptError | Undecided | None:
    verdict, ending = result.verdict, result.ending
    if isinstance(verdict, ScriptError) and verdict.fault:  # A guard sees each op first, and a job may catch its error.
        return verdict.fault
    used_gpu = result.evidence.progress.ops > 0
    verdict = for_want_of(verdict, result.evidence.circumstances, ending.output_tail, used_gpu) or verdict
    if not ending.on_gpu or isinstance(verdict, FaultFacts):
        return verdict
    return find_kernel_assert(result.output, verdict) or verdict
