"""What a replay of recorded batches may conclude. The job ran on a few batches, in passes that were cut short."""

import os
from dataclasses import replace

from assertdoc.protocol.facts import FaultFacts, Undecided
from assertdoc.protocol.reasons import Reason
from assertdoc.replay.recording import Recording
from assertdoc.replay.result import Replay, ScriptError

_STEPS_UNTIL_HEARD = 4  # A move to the GPU waits for earlier kernels, or soon has to.


def _was_survived(fault: FaultFacts, recording: Recording) -> bool:
    """Indices into a buffer that has grown since the job began, say, fail only in the playback."""
    return recording.of_moves and fault.step is not None and fault.step < recording.steps[1] - _STEPS_UNTIL_HEARD


def as_playback(replay: Replay, recording: Recording) -> Replay:
    """Only a fault is an answer: an error may come from the playback itself, and an end proves nothing."""
    verdict = replay.verdict
    if isinstance(verdict, ScriptError):
        verdict = Undecided(Reason.RECORDING_CUT_SHORT, verdict.summary, verdict.stack)
    elif verdict is None or (isinstance(verdict, Undecided) and verdict.reason == Reason.UNJUDGED):
        name = os.path.basename(recording.folder)
        verdict = Undecided(
            Reason.RECORDING_UNUSED, f"the job ended before its loaders had asked for every batch of {name}"
        )
    elif isinstance(verdict, Undecided) and verdict.reason == Reason.RECORDING_SOUND:
        if missing := recording.missing or (None if replay.progress.checks else "no check met the batches"):
            verdict = Undecided(Reason.RECORDING_PARTIAL, missing)
    elif isinstance(verdict, FaultFacts) and _was_survived(verdict, recording):
        verdict = Undecided(Reason.RECORDING_PARTIAL, "the moved tensors fit only a state that was not recorded")
    return replace(replay, verdict=verdict, recording=recording)
