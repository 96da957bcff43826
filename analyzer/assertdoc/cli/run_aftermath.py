"""What `assertdoc run` adds under a crash, on stderr. Nothing here may change the job's exit status."""

import contextlib
import dataclasses
import os
import shutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from assertdoc.cli.output import Format, discard, emit, show, tell, write
from assertdoc.errors import InputError
from assertdoc.protocol.facts import FaultFacts, Undecided
from assertdoc.protocol.messages import Mistake
from assertdoc.protocol.reasons import Reason
from assertdoc.protocol.recording.ending import ASSERT, UNCLEAR
from assertdoc.protocol.way import Way
from assertdoc.replay.launching import NotSealed
from assertdoc.replay.options import Options
from assertdoc.replay.recording import Recording, open_recording
from assertdoc.replay.result import Replay
from assertdoc.report.diagnosis import diagnosis_document
from assertdoc.report.document import Document
from assertdoc.report.pasting import mask_in
from assertdoc.report.replay.as_json import replay_json
from assertdoc.report.replay.recording_rows import kept_for_later, nothing_recorded
from assertdoc.report.replay.screen import replay_document
from assertdoc.run.real_job import Ending, take_off_the_node
from assertdoc.run.reporting_rank import speaking_for_all, wait_for_the_report
from assertdoc.run.single_rank import command_to_replay, is_one_rank

_WORTH_A_SIFT = (Reason.RECORDING_PARTIAL, Reason.RECORDING_UNUSED, Reason.RECORDING_CUT_SHORT)


def tell_what_happened(command: Sequence[str], ending: Ending, timeout: float | None, report: Path | None) -> None:
    """Without a `timeout` there is no replay."""
    if not ending.status and ending.diagnosis is None and ending.recording is None:
        return
    try:
        _tell_once(command, ending, None if ending.was_asked_to_stop else timeout, report)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        if os.environ.get("ASSERTDOC_DEBUG"):
            raise
        if not isinstance(error, InputError | OSError):
            Mistake(traceback.format_exc()).log()
        warn(str(error) if isinstance(error, InputError) else f"internal error ({type(error).__name__}: {error})")
        if ending.recording is not None and os.path.exists(ending.recording):
            warn(f"the recording is kept in {ending.recording}")


def warn(message: str) -> None:
    if sys.stderr is not None:  # It is None after `2>&-`.
        with _even_if_stderr_fails():
            tell(message)


def _tell_once(command: Sequence[str], ending: Ending, timeout: float | None, report: Path | None) -> None:
    if not is_one_rank():
        _tell(command, ending, timeout, report)
    elif not (ending.asserted or ending.was_asked_to_stop) and wait_for_the_report(timeout or 0):
        if ending.recording is not None:
            shutil.rmtree(ending.recording, ignore_errors=True)
    elif ending.diagnosis is not None or ending.recording is not None:
        failure = ASSERT if ending.asserted else ending.diagnosis.findings[0].pattern if ending.diagnosis else UNCLEAR
        with speaking_for_all(failure) as is_first:
            if is_first:
                _tell(command, ending, timeout, report)
            elif ending.recording is not None:
                warn(f"another rank reports this failure; this rank's batches are in {ending.recording}")


def _tell(command: Sequence[str], ending: Ending, timeout: float | None, report: Path | None) -> None:
    diagnosis, folder = ending.diagnosis, ending.recording and take_off_the_node(ending.recording)
    if diagnosis is None and folder is None:
        return
    with _even_if_stderr_fails():
        write("\n" if ending.ends_a_line else "\n\n", sys.stderr)
    if ending.recovered and ending.asserted:
        warn("the job recovered: it was started again, and finished. What follows is about the attempt that asserted.")
    if diagnosis is not None:
        _show(diagnosis_document(dataclasses.replace(diagnosis, next_step=None) if ending.asserted else diagnosis))
    if folder is None and not ending.asserted:
        return
    recording = open_recording(folder, command) if folder else None
    alone = command_to_replay(command, recording)
    _show(kept_for_later(folder, alone) if folder else nothing_recorded(alone))  # A launcher may kill us from here on.
    if not (ending.asserted or ending.aborted_unheard) or timeout is None or mask_in(alone):
        return
    try:
        result = _find(alone, recording, timeout, ending.asserted, has_all_ranks=alone == list(command))
    except NotSealed:
        warn("this system cannot seal a replay off completely, so none was started")
        return
    if not ending.asserted and not isinstance(result.verdict, FaultFacts):
        warn("the job's last words went elsewhere, and no bad value was found in its batches")
        return
    document = replay_document(result, log=diagnosis)
    _show(document)
    if report is not None:
        emit(document, replay_json(result, diagnosis), Format.json, report)


def _find(
    command: Sequence[str], recording: Recording | None, timeout: float, may_sift: bool, has_all_ranks: bool
) -> Replay:
    """In the recorded batches, and if they cannot tell, in all the data."""
    from assertdoc.cli.replay_progress import run_with_progress  # A healthy job's start does not wait for it.

    options, played = Options(timeout=timeout, only_if_sealed=True), None
    if recording is not None:
        played = run_with_progress(command, dataclasses.replace(options, recording=recording))
        if not (may_sift and isinstance(played.verdict, Undecided) and played.verdict.reason in _WORTH_A_SIFT):
            return played
        warn(f"the recording cannot tell, so the data is sifted: {played.verdict.detail}")
        options = dataclasses.replace(options, timeout=max(round(timeout - played.seconds), 0))
    sifted = run_with_progress(command, dataclasses.replace(options, way=Way.SIFT))
    if isinstance(sifted.verdict, FaultFacts):
        step = sifted.verdict.step if has_all_ranks else None  # One rank alone takes more steps than among many.
        return dataclasses.replace(sifted, verdict=dataclasses.replace(sifted.verdict, step=step))
    if played is not None:
        warn(f"the sift ended after {sifted.seconds:.0f} s without finding a bad value")
    return played or sifted


def _show(document: Document) -> None:
    if document:
        with _even_if_stderr_fails():
            show(document, sys.stderr)
            write("\n", sys.stderr)


@contextlib.contextmanager
def _even_if_stderr_fails() -> Iterator[None]:
    try:
        yield
    except OSError:
        discard(sys.stderr)
