"""What a finished replay means: the fault's cause, and how it compares with the log of the failed run."""

from __future__ import annotations

from dataclasses import replace

from assertdoc.explain.diagnosis.result_types import Diagnosis
from assertdoc.inquiry.fault_cause import ReplayCause, find_cause
from assertdoc.inquiry.same_fault import Comparison, compare, why_not_reproduced
from assertdoc.protocol.facts import FaultFacts
from assertdoc.replay.fix_result import Remedy
from assertdoc.replay.result import KernelAssert, Replay


def cause_of(replay: Replay) -> ReplayCause | None:
    if not isinstance(replay.verdict, FaultFacts):
        return None
    site, remedy = next((s for s in replay.sites if s.first == replay.verdict), None), replay.remedy or Remedy()
    cause = find_cause(replay.verdict, remedy.counts.high if remedy.counts else site.maximum if site else None)
    if cause is None or not remedy.fixes:
        return cause
    return replace(cause, id=remedy.cause or cause.id, why=remedy.why or cause.why, fix=remedy.fixes[0].summary)


def against_log(replay: Replay, log: Diagnosis | None) -> Comparison | None:
    if log is None:
        return None
    if not log.findings:
        return Comparison("unknown", "the log shows no failure to compare with")
    if isinstance(replay.verdict, FaultFacts):
        return compare(log, replay.verdict)
    if isinstance(replay.verdict, KernelAssert):
        return _compare_lines(replay.verdict, log)
    if replay.verdict is None:
        return why_not_reproduced(log)
    return Comparison("unknown", "the replay gave no verdict on the log's failure")


def _compare_lines(found: KernelAssert, log: Diagnosis) -> Comparison:
    ours, theirs = found.diagnosis.findings[0], log.findings[0]
    if not theirs.device_assert:
        return Comparison("different", "the log's failure is not a device assert")
    if theirs.kernel is None or ours.kernel is None:
        return Comparison("unknown", "there are no two kernel lines to compare")
    if (ours.kernel.file, ours.kernel.condition) == (theirs.kernel.file, theirs.kernel.condition):
        return Comparison("same", "the log has the same kernel line")
    return Comparison("different", "the log has another kernel line")
