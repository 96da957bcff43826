"""A Replay as JSON. `json_types.py` declares each field; only those that no result has by that name are named here."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, is_dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, get_args

from typing_extensions import is_typeddict

from assertdoc.explain.diagnosis.result_types import Diagnosis
from assertdoc.inquiry.findings import against_log, cause_of
from assertdoc.protocol.facts import DataFacts, DataPlace, FaultFacts, Frame, Site, Undecided, Violation
from assertdoc.protocol.way import Way
from assertdoc.replay.fix_result import Coverage, Fix, Remedy
from assertdoc.replay.result import ExtraRuns, KernelAssert, Replay, ScriptError, shown_frame
from assertdoc.report.replay import json_types as types
from assertdoc.report.replay.data import short_path
from assertdoc.report.replay.launch import array_task_of, ranks_of
from assertdoc.report.replay.origins import frame_place, plain_text
from assertdoc.report.replay.sift import unread_places

Json = dict[str, Any]
Fill = Callable[..., Json]  # `_filled`, for one project.


def replay_json(replay: Replay, log: Diagnosis | None = None, reproducer: Path | None = None) -> Json:
    fill, options = partial(_filled, replay.project), replay.options
    stopped = [fill(types.Stopped, stop, count=count) for stop, count in replay.shield.stopped.items()]
    return fill(
        types.Report,
        replay,
        options,
        schema_version=1,
        fault=_fault(fill, replay),
        **_ending(replay.verdict),
        skim=_skim(fill, replay) if replay.way.skims else None,
        keep_going=_keep_going(fill, replay) if options.keep_going else None,
        sift=_sift(fill, replay) if replay.way is Way.SIFT else None,
        diagnosis=asdict(replay.verdict.diagnosis) if isinstance(replay.verdict, KernelAssert) else None,
        device="cuda" if options.on_gpu else "cpu",
        log=against_log(replay, log),
        reproducer=reproducer and str(reproducer),
        seconds=round(replay.seconds, 2),
        shield=fill(types.Shield, replay.shield, stopped=stopped),
        ranks=ranks_of(replay),
        array_task=array_task_of(replay),
    )


def record_json(place: DataPlace, project: str) -> Json:
    return _filled(project, types.Record, place)


def _ending(why: object) -> Json:
    return {
        "error": why if isinstance(why, ScriptError) else None,
        "inconclusive": why if isinstance(why, Undecided) else None,
    }


def _fault(fill: Fill, replay: Replay) -> Json | None:
    fault = _as_a_fault(replay.verdict) if isinstance(replay.verdict, KernelAssert) else replay.verdict
    if not isinstance(fault, FaultFacts):
        return None
    project, cause, data = replay.project, cause_of(replay), fault.data or DataFacts()
    remedy = replay.remedy or Remedy()
    counts, limit, made = remedy.counts, remedy.limit, remedy.made_at
    return fill(
        types.Fault,
        fault,
        fault.violation,
        step=fault.step if fault.is_step_known else None,
        job_step=fault.job_step if fault.is_step_known else None,
        unconfirmed=replay.doubts,
        request=replay.request,
        sample=fault.sample_index,
        record=data.place,
        records=data.places,
        record_candidates=data.candidates,
        not_searched=[short_path(file, project) for file in data.unsearched],
        token=data.token and data.token.text,
        cause=cause and cause.id,
        why=cause and plain_text(cause.why, project),
        fix=cause and plain_text(cause.fix, project),
        fixes=[_fix(fill, fix, project) for fix in remedy.fixes],
        counts=counts and fill(types.Counts, counts, checked=_checked(counts.coverage)),
        limit_source=limit and fill(types.LimitSource, limit, limit.place, proved=limit.is_proved),
        bound_setting=fill(types.Setting, limit, limit.place) if limit and limit.key and limit.place.file else None,
        value_source=made and fill(types.ValueSource, made[0], text=made[1]),
        fix_search=fill(types.FixSearch, remedy, seconds=round(remedy.seconds, 2)),
    )


def _as_a_fault(found: KernelAssert) -> FaultFacts:
    first, traceback = found.diagnosis.findings[0], found.diagnosis.traceback
    is_true = traceback is not None and traceback.verdict != "victim"
    op = (traceback and traceback.op) if is_true else None
    violation = Violation(op or "", first.family, "", first.kernel.condition if first.kernel else "", None)
    return FaultFacts(violation, found.stack if is_true else (), rank=found.rank)


def _fix(fill: Fill, fix: Fix, project: str) -> Json:
    summary, trial = plain_text(fix.summary, project), "passed" if fix.passed else "not-tried"
    return fill(types.Fix, fix, fix.place, summary=summary, trial=trial, checked=_checked(fix.passed))


def _checked(coverage: Coverage | None) -> Coverage | None:
    return None if coverage is None or coverage.samples is None else coverage


def _skim(fill: Fill, replay: Replay) -> Json:
    unjudged = []
    for check in replay.unjudged:
        parted_at = fill(types.Place, stack=check.read_at) if check.read_at else None
        unjudged.append(fill(types.Unjudged, check, suspect=check.suspect or None, parted_at=parted_at))
    extra = replay.extra_runs or ExtraRuns(0)
    return fill(types.Skim, extra, unjudged=unjudged, extra_runs=extra.count)


def _sift(fill: Fill, replay: Replay) -> Json:
    progress = replay.progress
    ran, whole = progress.read - progress.skipped, not progress.unfinished
    return fill(types.Sift, progress, ran=ran, unread=unread_places(replay), whole=whole)


def _keep_going(fill: Fill, replay: Replay) -> Json:
    sites = [fill(types.FaultSite, s, s.first, s.first.violation, records=s.places) for s in replay.sites]
    return fill(types.KeepGoing, complete=replay.cut_short is None, sites=sites, **_ending(replay.cut_short))


def _filled(project: str, kind: Any, /, *sources: object, **given: Any) -> Json:
    """Each field of `kind` is `given`, or else taken from the first source that has its name."""

    def value_of(name: str) -> Any:
        return given[name] if name in given else next(getattr(s, name) for s in sources if hasattr(s, name))

    declared: Mapping[str, Any] = kind.__annotations__
    if "stack" in declared:
        given |= _line(shown_frame(value_of("stack")))
    if kind is types.Record:
        given["candidates"] = []  # Old readers expect it. The fault's `record_candidates` has them.
    fields = {name: _plain(project, value_of(name), declared[name]) for name in declared}
    return fields | {"file": short_path(fields["file"], project)} if fields.get("file") else fields


def _plain(project: str, value: Any, declared: Any = None) -> Any:
    if type(value) in (tuple, list):  # A NamedTuple is an object.
        return [_plain(project, item, declared) for item in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Site):
        library = value.library and frame_place(value.library, project)
        return _filled(project, types.Site, **_line(value.user), library=library)
    if not (is_dataclass(value) or isinstance(value, tuple)):
        return value
    if isinstance(value, Frame):
        return {**vars(value), "file": short_path(value.file, project)}
    if kind := _typed_dict_in(declared):
        return _filled(project, kind, value)
    return {name: _plain(project, item) for name, item in vars(value).items()}


def _typed_dict_in(declared: Any) -> Any:
    return declared if is_typeddict(declared) else next(filter(None, map(_typed_dict_in, get_args(declared))), None)


def _line(frame: Frame | None) -> Json:
    return {name: frame and getattr(frame, name) for name in types.Line.__annotations__}
