"""Decide which of the four outcomes a finished job had."""

import os
import shlex
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field

from assertdoc.protocol.facts import FaultFacts, Frame, Undecided
from assertdoc.protocol.messages import Raised
from assertdoc.protocol.reasons import Reason
from assertdoc.protocol.settings import PORTABLE_SHIELDS, ShieldKind
from assertdoc.replay import sifting
from assertdoc.replay.evidence import Evidence, Process
from assertdoc.replay.replay_errors import (
    after_stops,
    excuse,
    excuse_in_text,
    failed_natively,
    is_aftermath,
    lost_peer,
    missed_scratch_copy,
    refused_write,
    spoiled_by,
)
from assertdoc.replay.result import ScriptError, user_frame
from assertdoc.replay.shield.stops import Stop

_SHELL_SIGNAL_BASE = 128  # A shell reports death by signal N as status 128 + N.
_FOR_WANT_OF_A_GPU = (Reason.CUDA_ONLY_EXTENSION, Reason.NOT_SIMULATED, Reason.TOO_FEW_GPUS, Reason.CPU_ONLY_ERROR)
_FATAL_SIGNALS = (4, 6, 7, 9, 11, 15)  # ILL, ABRT, BUS, KILL, SEGV, TERM.


@dataclass(frozen=True)
class Ending:
    """How the run ended, as seen from outside the job."""

    status: int | None  # The command's exit status; None if it was still running.
    stopped: Undecided | None = None  # Why the runner ended it: a timeout, Ctrl-C or an escaped process.
    shield: ShieldKind = "off"
    output_tail: str = ""
    new_names: frozenset[str] = frozenset()  # Of files and folders that exist only in the portable shield's view.
    on_gpu: bool = False
    scratch_is_full: bool = False
    stops: Mapping[Stop, int] = field(default_factory=dict)


def decide(evidence: Evidence, ending: Ending) -> FaultFacts | ScriptError | Undecided | None:
    """None is a clean run, which needs every other explanation ruled out."""
    if evidence.faults:
        return evidence.faults[0]
    problem = why_it_ended(evidence, ending)
    if problem is None and (unjudged := evidence.unjudged_checks()):
        return Undecided(Reason.UNJUDGED, "some checks depend on values that the skim skipped", unjudged[0].stack)
    return problem or (sifting.NO_FAULT if sifting.has_skipped(evidence.circumstances) else None)


def why_it_ended(evidence: Evidence, ending: Ending) -> ScriptError | Undecided | None:
    """None if the job ran to its end as it would on a GPU, whatever was found on the way."""
    why = _why_it_ended(evidence, ending)
    if ending.scratch_is_full and isinstance(why, ScriptError):  # Libraries have many words for a failed write.
        return Undecided(Reason.SCRATCH_FULL, why.summary, why.stack)
    if isinstance(why, Undecided) and why.reason != Reason.NO_TORCH:
        return why
    why = after_stops(why, ending.stops) or why
    if isinstance(why, ScriptError):
        why = failed_natively(why, ending.new_names) or why
    if isinstance(why, Undecided):
        return why
    # After catching an error of ours the job is on another path, so a later error may be ours too.
    spoilers = (_applying(spoiled_by(error, ending.shield), ending) for error in evidence.caught)
    return next(filter(None, spoilers), why and sifting.unless_from_skipping(why, evidence.circumstances))


def _why_it_ended(evidence: Evidence, ending: Ending) -> ScriptError | Undecided | None:
    if evidence.undecided:
        return evidence.undecided[0]
    if ending.stopped and ending.stopped.reason == Reason.ESCAPED:
        return ending.stopped
    errors = _errors_that_count(evidence, ending)
    first = next((error for error in errors if not is_aftermath(error)), None)
    if first is not None:  # Also before a timeout: ranks often hang once one of them has failed.
        return _own_or_excused(first, ending)
    if ending.stopped:
        return ending.stopped
    return _sudden_end(evidence, ending) or _failed_exit(evidence, errors, ending) or _nothing_seen(evidence, ending)


def _errors_that_count(evidence: Evidence, ending: Ending) -> list[Raised]:
    """Launchers try things like `python -c "import apex"` and expect them to fail; those are not the job."""
    errors = [
        error
        for process, error in evidence.errors
        if _in_a_script(error.stack) or (not error.thread and _is_the_job(process))
    ]
    if ending.status and not errors:
        errors = [error for _, error in evidence.errors if not (error.thread and evidence.failed_exits)]
    return sorted(errors, key=lambda error: error.thread)


def _is_the_job(process: Process) -> bool:
    return process.used_gpu or (process.torch and not process.worker and process.argv[:1] != ("-c",))


def _in_a_script(stack: tuple[Frame, ...]) -> bool:
    return any(frame.user and not frame.file.startswith("<") for frame in stack)


def _own_or_excused(error: Raised, ending: Ending) -> ScriptError | Undecided:
    hidden = ending.status == 0
    own = ScriptError(error.type, error.message, error.stack, error.rank, hidden, error.misplaced, error.fault)
    excused = _applying(excuse(error, ending.shield), ending)
    excused = excused or missed_scratch_copy(f"{error.type}: {error.message}", error.stack, ending.new_names)
    return excused or _unless_a_stand_in(own, error.stand_in)


def _applying(excused: Undecided | None, ending: Ending) -> Undecided | None:
    """On a real GPU, an error cannot be put down to the lack of one."""
    return None if excused and ending.on_gpu and excused.reason in _FOR_WANT_OF_A_GPU else excused


def _unless_a_stand_in(error: ScriptError, read_at: tuple[Frame, ...] | None) -> ScriptError | Undecided:
    return error if read_at is None else made_up_error(error, read_at)


def made_up_error(error: ScriptError, read_at: tuple[Frame, ...]) -> Undecided:
    read = user_frame(read_at)
    where = f" (a made-up value was read at {os.path.basename(read.file)}:{read.line})" if read else ""
    return Undecided(Reason.STAND_IN, error.summary + where, error.stack)


def _sudden_end(evidence: Evidence, ending: Ending) -> Undecided | None:
    status = ending.status or 0
    chosen = any(ended.status == status for _, ended in evidence.failed_exits)
    if status < 0:
        return Undecided(Reason.KILLED, f"the job was ended by {_signal_name(-status)}")
    if status - _SHELL_SIGNAL_BASE in _FATAL_SIGNALS and not chosen:
        return Undecided(Reason.KILLED, f"the job was ended by {_signal_name(status - _SHELL_SIGNAL_BASE)}")
    if any(_in_a_script(ended.stack) for _, ended in evidence.failed_exits):
        return None  # A launcher ends the other ranks once one has exited.
    for process in evidence.vanished():
        return Undecided(Reason.KILLED, f"a process ended abruptly: {shlex.join(process.argv)}")
    return None


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _failed_exit(evidence: Evidence, errors: list[Raised], ending: Ending) -> ScriptError | Undecided | None:
    for process, ended in evidence.failed_exits:
        if process.used_gpu or (_in_a_script(ended.stack) and (ending.status or process.torch)):
            message = ended.message or f"exit status {ended.status}"
            own = ScriptError("SystemExit", message, ended.stack, hidden=ending.status == 0)
            excused = _applying(excuse_in_text(message, ending.shield), ending)
            return excused or _unless_a_stand_in(own, ended.stand_in)
    if errors:
        return lost_peer(errors[0]) or _own_or_excused(errors[0], ending)
    if ending.status:
        own = ScriptError("SystemExit", f"exit status {ending.status}")
        excused = _applying(excuse_in_text(ending.output_tail, ending.shield), ending)
        return excused or missed_scratch_copy(ending.output_tail, (), ending.new_names) or own
    return None


def _nothing_seen(evidence: Evidence, ending: Ending) -> Undecided | None:
    if ending.shield in PORTABLE_SHIELDS and (refused := refused_write(ending.output_tail, ending.shield)):
        return refused  # A shell skips a command whose redirect fails, and may still exit with 0.
    if evidence.torch is None:
        return Undecided(Reason.NO_TORCH, "the command ended without importing torch")
    return None
