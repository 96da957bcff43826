"""A Replay as a Document: the answer, the evidence, the next step, and where the job's files went."""

import math
import os
import re
from pathlib import Path

from assertdoc.explain.diagnosis.result_types import Diagnosis
from assertdoc.inquiry.fault_cause import ReplayCause, show
from assertdoc.inquiry.findings import against_log, cause_of
from assertdoc.inquiry.same_fault import Comparison
from assertdoc.protocol.facts import FaultFacts, Frame, Undecided, Violation
from assertdoc.protocol.reasons import Reason
from assertdoc.protocol.serving import is_a_server
from assertdoc.protocol.way import Way
from assertdoc.replay.fix_result import Remedy
from assertdoc.replay.result import KernelAssert, Replay, ScriptError, library_frame, shown_frame, user_frame
from assertdoc.report.document import (
    Document,
    Folded,
    Headline,
    Paragraph,
    Row,
    Rows,
    Section,
    Span,
    Text,
    Verbatim,
    dim,
    plural,
    prose,
    quote,
)
from assertdoc.report.replay.fix_rows import fix_rows, measured_rows, outdone_rows, unfinished_rows
from assertdoc.report.replay.keep_going import all_faults
from assertdoc.report.replay.launch import launch_rows
from assertdoc.report.replay.libraries import library_advice
from assertdoc.report.replay.misplaced_rows import misplaced_rows
from assertdoc.report.replay.next_way import next_way
from assertdoc.report.replay.origins import frame_place, origin_rows, text_of
from assertdoc.report.replay.real_gpu import kernel_assert_answer
from assertdoc.report.replay.recording_rows import recording_advice, recording_rows, sound_recording_answer
from assertdoc.report.replay.shared_rows import folder_row, log_row, rerun_command, size_of
from assertdoc.report.replay.shield import doubt_rows, opening_advice, shield_phrase
from assertdoc.report.replay.sift import reach_rows, sift_answer
from assertdoc.report.replay.skim import skim_answer, skim_rows
from assertdoc.report.replay.wording import PROBLEMS, REASONS

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MESSAGE_LINES = 4
_NEXT_STEPS = {
    "pdb": "To look at the tensors on the failing line:",
    "keep-going": "To check all the data, and list every bad sample:",
}


def replay_document(
    replay: Replay, verbose: bool = False, log: Diagnosis | None = None, reproducer: Path | None = None
) -> Document:
    """`log` is the diagnosis of the failed run that is being replayed, if there is one."""
    comparison = against_log(replay, log)
    match replay.verdict:
        case FaultFacts() as fault:
            summary, *advice = _fault(replay, fault, verbose, comparison, reproducer)
            answer = (summary, *all_faults(replay, verbose), *advice)
        case KernelAssert() as found:
            answer = kernel_assert_answer(found, verbose, comparison)
        case Undecided(Reason.RECORDING_SOUND) if replay.recording:
            answer = sound_recording_answer(replay)
        case ScriptError() as error:
            answer = _error(replay, error, verbose)
        case Undecided(Reason.TIMEOUT | Reason.INTERRUPTED) if is_a_server(replay.circumstances, replay.progress):
            answer = _stopped_server(replay)
        case Undecided() as undecided:
            answer = _inconclusive(replay, undecided)
        case _:
            answer = _clean(replay, log_failed=bool(log and log.findings))
    answer = skim_answer(replay, verbose, log_failed=bool(log and log.findings)) or answer
    answer = sift_answer(replay, log_failed=bool(log and log.findings)) or answer
    if comparison and comparison.verdict == "not-reproduced" and replay.progress.ops and not replay.options.on_gpu:
        answer = ((*answer[0], Paragraph(prose(comparison.reason), indent=2)), *answer[1:])
    answer = (_with_rows(answer[0], _coverage(replay)), *answer[1:])
    return (*answer, (Rows(_footer(replay), indent=0),), *(_details(replay) if verbose else ()))


def opening(fault: FaultFacts, project: str) -> Section:
    """The first lines of a fault's report, which no later trial changes."""
    *head, rows = fault_summary(fault, project)
    assert isinstance(rows, Rows)
    return *head, rows._replace(rows=rows.rows[:1])


def _with_rows(section: Section, rows: tuple[Row, ...]) -> Section:
    *blocks, last = section
    return (*blocks, last._replace(rows=last.rows + rows)) if isinstance(last, Rows) else (*section, Rows(rows))


def fault_summary(fault: FaultFacts, project: str, more: tuple[Row, ...] = ()) -> Section:
    violation = fault.violation
    problem = PROBLEMS.get(violation.family, "{op} got a bad {argument}")
    if violation.value == "nan":
        problem = "{op} got NaN"
    elif violation.argument.endswith("s"):
        problem = problem.replace("a bad", "bad")
    what = _words(problem.format(op=violation.op, argument=violation.argument))
    rows = [Row("value", _value(violation))]
    if not more or fault.backward or (user_frame(fault.stack) and library_frame(fault.stack)):
        rows.append(Row("op", _op(fault, project, with_shape=not more)))
    if fault.instead:
        rows.append(Row("on a GPU", _words(f"No device assert here: {fault.instead}.")))
    happens = " gives a kernel bad input: " if fault.instead else " would assert on CUDA: "
    return (
        Headline((*_where(fault.stack, project), *prose(happens), *what), _when(fault)),
        *_source(fault.stack),
        Rows((*rows, *more), label_width=len("sample")),  # The value is shown first, and the rest must line up.
    )


def cause_rows(
    fault: FaultFacts, cause: ReplayCause | None, project: str, verbose: bool = False, remedy: Remedy | None = None
) -> list[Row]:
    """From the value's origin to the fix."""
    remedy = remedy or Remedy()
    repeated = set() if verbose else outdone_rows(fault, remedy)
    rows = [row for row in origin_rows(fault, project, verbose) if row.label not in repeated]
    rows += measured_rows(fault, remedy, project)
    if cause is None:
        unknown = f"Unknown. Find where this {fault.violation.argument} is made; clamping would only hide the mistake."
        return [*rows, Row("cause", _words(unknown))]
    fixes = fix_rows(remedy, project) or [Row("fix", text_of(cause.fix, project))]
    return [*rows, Row("cause", text_of(cause.why, project)), *fixes, *unfinished_rows(remedy)]


def _fault(
    replay: Replay, fault: FaultFacts, verbose: bool, comparison: Comparison | None, reproducer: Path | None
) -> Document:
    project, cause = replay.project, cause_of(replay)
    rows = [*cause_rows(fault, cause, project, verbose, replay.remedy), *doubt_rows(replay)]
    if request := replay.request:
        what = quote(f"{request.line or 'a request'} ({size_of(request.size)}) on port {request.port}, kept in", 200)
        rows += [Row("sent", what), folder_row(request.file)]
    if comparison is not None:
        rows.append(log_row(comparison))
    if reproducer is not None:
        rows.append(Row("repro", quote(str(reproducer)), wrap=False))
    is_traced = fault.data is not None and fault.data.place is not None
    step = "keep-going" if is_traced else cause.next if cause and fault.sample else "pdb"
    counts = replay.remedy.counts if replay.remedy else None
    listed = fault.violation.bad if len(fault.samples) == 1 or not is_traced else 1
    if replay.options.keep_going or (counts and counts.coverage.is_whole and counts.bad <= listed):
        step = "pdb"  # There is no other bad sample or record to list.
    if fault.by_own_guard and not replay.options.keep_going:
        step = "keep-going"  # The guard then stands aside, and the replay finds the sample.
    next_step = Paragraph(prose(_NEXT_STEPS[step])), rerun_command(replay, f"--{step}")
    if step == "pdb" and os.name == "nt":  # It has no --pdb.
        next_step = (
            Paragraph(prose("To look at the tensors, print them above that line and replay:")),
            rerun_command(replay),
        )
    is_solved = replay.remedy is not None and any(fix.passed for fix in replay.remedy.fixes[:1])
    return fault_summary(fault, project, tuple(rows)), () if is_solved else next_step


def _value(violation: Violation) -> Text:
    text = show(violation.value) if violation.value is not None else "bad"
    if violation.position:
        text += f" at {list(violation.position)}"
    text += f", allowed {violation.rule}"
    size = math.prod(violation.shape)
    if violation.bad and size > 1:
        text += f" ({violation.bad:,} of {size:,} {'is' if violation.bad == 1 else 'are'} bad"
        known = violation.minimum is not None and "nan" not in (violation.minimum, violation.maximum)
        text += f"; min {show(violation.minimum)}, max {show(violation.maximum)})" if known else ")"
    return _words(text)


def _op(fault: FaultFacts, project: str, with_shape: bool) -> Text:
    violation = fault.violation
    inner = library_frame(fault.stack) or next(reversed(fault.stack), None)
    text = violation.op + (f" in {frame_place(inner, project)}" if inner and inner != shown_frame(fault.stack) else "")
    text += f", {violation.argument} shape {list(violation.shape)}" * with_shape
    text += ", in the backward pass" * fault.backward + ", in a compiled region" * fault.compiled
    return _words(text)


def _when(fault: FaultFacts) -> Text:
    step = fault.step if fault.job_step is None else f"{fault.job_step} ({fault.step} since the checkpoint)"
    about = "about " * fault.is_step_estimated
    step = step if fault.is_step_known else None
    facts = ((f"{about}step", step), ("rank", fault.rank), ("module", fault.module or None))
    text = ", ".join(f"{name} {value}" for name, value in facts if value is not None)
    return dim(text) if text else ()


def _error(replay: Replay, error: ScriptError, verbose: bool) -> Document:
    is_bare_status = error.type == "SystemExit" and error.message.startswith("exit status")
    stack = () if is_bare_status and not user_frame(error.stack) else error.stack
    place = (*_where(stack, replay.project), *prose(" ")) if stack else prose("The job ")
    headline = Headline(
        (*place, *prose("failed with an error of its own, not a device assert")),
        () if error.rank is None else dim(f"rank {error.rank}"),
    )
    lines = [line for line in f"{error.type}: {error.message}".removesuffix(": ").splitlines() if line.strip()]
    if is_bare_status:  # Whatever explains it was printed.
        last_lines = replay.output_tail[-_MESSAGE_LINES + 1 :]
        lines = [f"It ended with {error.message}{', after printing:' if last_lines else '.'}", *last_lines]
    stray = misplaced_rows(error.misplaced, replay.project)
    shown = [_COLOUR.sub("", line) for line in (lines if verbose else lines[:_MESSAGE_LINES])]
    advice = "The command still exited with 0, so something hid this error. " * error.hidden
    advice += "Fix it and replay again; the code after it was not checked."
    if not replay.options.on_gpu:
        advice += " If the job gets past this line on a real GPU, the simulation is at fault."
    return (
        (headline, *_source(stack), *(Paragraph(quote(line), indent=2) for line in shown), *stray),
        (Paragraph(prose(advice)),),
    )


def _inconclusive(replay: Replay, undecided: Undecided) -> Document:
    reason = REASONS[undecided.reason]
    rows = [Row("why", quote(undecided.detail, 400))]
    if undecided.stack:
        rows.append(Row("at", _where(undecided.stack, replay.project)))
    if replay.progress.checks:
        rows.append(Row("so far", prose(f"no fault in {plural(replay.progress.checks, 'check')}")))
    if undecided.reason in (Reason.NO_TORCH, Reason.KILLED) and replay.output_tail:
        rows.append(Row("printed", quote(replay.output_tail[-1], 200)))
    advice = library_advice(replay, undecided) or opening_advice(replay, undecided)
    advice = advice or recording_advice(replay, undecided.reason)
    if undecided.reason == Reason.NO_GPU:
        advice = Paragraph(prose(reason.next_step)), rerun_command(replay, way=Way.FULL)
    return (
        (Headline(prose(f"Cannot tell: {reason.headline}"), tone="unsure"), Rows(tuple(rows))),
        advice or (Paragraph(prose(reason.next_step)),),
        () if advice else next_way(replay, undecided.reason),
    )


def _stopped_server(replay: Replay) -> Document:
    headline = "Cannot tell: the server was stopped, and no request so far would have asserted"
    advice = "Replay it again, and send it the request that failed once it says that it is waiting."
    if not any(substitution.id == "cuda" for substitution in replay.substitutions):
        headline = "Cannot tell: the server was stopped, and had put nothing on the GPU"
        advice = "Ops on the CPU are not checked. Set the server's device to `cuda`. " + advice
    return (Headline(prose(headline), tone="unsure"),), (Paragraph(prose(advice)),)


def _clean(replay: Replay, log_failed: bool) -> Document:
    caught = "It printed a traceback on the way, so it may have skipped some work: see its output."
    caveat = (Paragraph(prose(caught), indent=2),) if replay.printed_traceback else ()
    if not replay.progress.ops:
        advice = "If the real run used a GPU, check that this is the same command, with the same options."
        headline = Headline(prose("Nothing to check: the job ran to its end, and ran no op on the GPU"), tone="unsure")
    else:
        advice = (
            "A CPU cannot show races, corruption between GPUs, bugs in CUDA-only kernels, "
            "or a NaN that depends on GPU rounding. If the real run failed, check that this one had the same "
            "data, seed and checkpoint. If so, replay it on the GPU with `--device cuda`."
        )
        if replay.options.on_gpu:
            advice = (
                "Launches were blocking and nothing was compiled, which can hide a race or a bug in a compiled kernel. "
                "If the real run failed, check that this one had the same data, seed and checkpoint."
            )
        headline = Headline(prose("No device assert: the job ran to its end"), tone="good")
        if log_failed:
            headline = Headline(prose("The log's failure was not reproduced: the job ran to its end"), tone="unsure")
    return (headline, *caveat), (Paragraph(prose(advice)),)


def _coverage(replay: Replay) -> tuple[Row, ...]:
    """Where the replay did less than the real job."""
    return *reach_rows(replay), *skim_rows(replay), *launch_rows(replay), *recording_rows(replay)


def _footer(replay: Replay) -> tuple[Row, ...]:
    shield = replay.shield
    ran = f"{plural(replay.progress.steps, 'step')} in " * bool(replay.progress.ops) + f"{replay.seconds:.0f} s"
    ran += "" if replay.options.seed is None else f", seed {replay.options.seed}"
    files = f", and {plural(shield.files, 'file')} ({size_of(shield.size)}) in files/ beside it" * bool(shield.folder)
    return Row("ran", quote(ran + shield_phrase(shield), 700)), Row("output", quote(replay.output + files), wrap=False)


def _details(replay: Replay) -> Document:
    stack = replay.verdict.stack if replay.verdict else ()
    frames = (f"{frame_place(f, replay.project)} in {f.function}\n    {f.source}".rstrip() for f in stack)
    parts: dict[str, Section] = {
        "Stack, innermost last": tuple(Verbatim(frame) for frame in frames),
        "Downloads that are kept until `assertdoc clear-cache`": tuple(
            Paragraph(quote(f"{size_of(kept.size)} in {kept.folder}"), 2) for kept in filter(None, [replay.kept])
        ),
        "What stood in for the GPU": tuple(Paragraph(_words(f"{s.id}: {s.text}"), 2) for s in replay.substitutions),
        "Largest files that the job wrote (to the scratch copy, by the paths that it used)": tuple(
            Paragraph(quote(path), 2) for path in replay.shield.written
        ),
        "Errors in assertdoc that may have cost this report some details (please report them)": tuple(
            Verbatim(mistake.rstrip()) for mistake in replay.mistakes
        ),
    }
    return tuple((Folded(title, (section,)),) for title, section in parts.items() if section)


def _where(stack: tuple[Frame, ...], project: str) -> Text:
    frame = shown_frame(stack)
    return _words(frame_place(frame, project) if frame else "The job")


def _source(stack: tuple[Frame, ...]) -> Section:
    frame = shown_frame(stack)
    return (Verbatim(quote(frame.source, 160)[0].text, indent=4),) if frame and frame.source else ()


def _words(text: str) -> Text:
    """A sentence that holds names from the job, so no character in it is markup."""
    return (Span(" ".join(text.splitlines())),)
